"""Filling the reports' templates, which escape every value."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from ase.data import atomic_numbers

from forcefield.analysis import breakdown, metrics
from forcefield.analysis.breakdown import Breakdown
from forcefield.analysis.materials import Comparison
from forcefield.analysis.report import figures, physics
from forcefield.analysis.report.names import FileNames
from forcefield.analysis.sampling import Examples
from forcefield.analysis.verdict import Verdict
from forcefield.data import audit
from forcefield.model.potential import Potential
from forcefield.storage.yamlfile import format_yaml
from forcefield.version import __version__

_PERIOD_ENDS = (0, 2, 10, 18, 36, 54, 86, 118)
_MOST_CALIBRATED = 4  # sets


def report_page(
    title: str,
    potential: Potential,
    sets: Mapping[str, Breakdown],
    verdict: Verdict,
    audits: Sequence[audit.Report],
    settings: Mapping[str, Any],
    findings: Sequence[audit.Finding] = (),
    curves: Mapping[str, np.ndarray] | None = None,
) -> str:
    """`findings` are those that concern several files, and `curves` the columns of a run's log.

    `title` is the path of the run or the model. The page shows each path by its last part alone.
    """
    findings = [*(finding for each in audits for finding in each.findings), *findings]
    files = [name for each in audits for name in each.files.names]
    names = FileNames([*files, title], settings)
    atoms = np.sum([each.atoms for each in sets.values()], axis=0)
    colors, examples = dict(zip(sets, itertools.cycle(figures.COLORS))), Examples()
    for each in sets.values():
        examples.include(each.examples)
    dimers = physics.dimers(potential, atoms)
    summaries = [summary for each in sets.values() for summary in each.summaries]
    crystals = physics.equations_of_state(potential, examples, summaries)
    unseen = [name for name in sets if not (curves and name in ("train", "replay"))]
    calibrations = {
        name: found
        for name in unseen[:_MOST_CALIBRATED]
        if (found := physics.calibration(potential, sets[name].with_forces))
    }
    # Differences between two levels of theory neither repel nor bind.
    is_whole = not potential.is_without_priors
    concerns = physics.concerns(dimers if is_whole else [], crystals if is_whole else [], calibrations)
    with matplotlib.style.context(["default", figures.STYLE]):
        plots = {
            "learning": [*figures.learning_curves(curves or {})],
            "parity": [*figures.parity_plots([*sets.values()])],
            "pairs": [*figures.dissociation_curves(dimers)],
            "crystals": [*figures.equations_of_state(crystals)],
            "calibration": [*figures.calibration_plots([(colors[n], c) for n, c in calibrations.items()])],
        }
    errors = {name: each.total.errors() for name, each in sets.items()}
    environment = _environment()
    environment.filters |= {"figure": metrics.figure, "short": names.shorten}
    environment.filters |= {"worst_types": _worst_types, "periodic_table": _periodic_table}
    return environment.get_template("page.html").render(
        title=names.shorten(title),
        version=__version__,
        potential=potential,
        parameters=sum(each.numel() for each in potential.parameters()),
        sets=sets,
        colors=colors,
        verdict=verdict,
        concerns=[*verdict.concerns, *concerns],
        dimers=dimers,
        cohesion=physics.cohesive_energies(potential, examples),
        crystals=crystals,
        calibrations=calibrations,
        half_width=physics.HALF_WIDTH,
        errors=errors,
        quantities={
            name: f"{metrics.TITLES[name].capitalize()}, {unit}"
            for name, unit in metrics.UNITS.items()
            if any(name in each for each in errors.values())
        },
        has_types=any(name for each in sets.values() for name in each.by_type),
        plots=plots,
        points=(breakdown.RANDOM_POINTS, breakdown.WORST_POINTS),
        audits=[(each.file, audit.format_summary(audit.summarize(each.statistics))) for each in audits],
        findings=findings,
        settings=format_yaml(names.shorten(settings)),
    )


def properties_page(title: str, comparisons: Sequence[Comparison]) -> str:
    with matplotlib.style.context(["default", figures.STYLE]):
        shown = [(each, [*figures.property_plots(each)]) for each in comparisons]
    template = _environment().get_template("properties.html")
    return template.render(title=title, version=__version__, comparisons=shown)


def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _worst_types(found: Breakdown) -> list[str]:
    """All of its types, by falling error."""

    def size(kind: str) -> list[float]:
        errors = found.by_type[kind].errors()
        return [errors.get(name, {}).get("rmse", 0) for name in ("forces", "energy_per_atom")]

    return sorted(found.by_type, key=size, reverse=True)


def _periodic_table(found: Breakdown) -> list[dict[str, Any]]:
    """A cell for each element. Its shade, from 0 to 1, follows the logarithm of the error."""
    errors = found.by_element()
    sizes = np.log(np.nan_to_num([each.mae for each in errors.values()], nan=1e9).clip(1e-3, 1e9))
    low, high = np.quantile(sizes, [0.05, 0.95]) if errors else (0, 0)
    shades = ((sizes - low) / max(high - low, 1)).clip(0, 1)
    return [
        {
            "symbol": symbol,
            "place": _place(atomic_numbers[symbol]),
            "shade": shade,
            **errors[symbol]._asdict(),
        }
        for symbol, shade in zip(errors, shades, strict=True)
    ]


def _place(number: int) -> tuple[int, int]:
    """The row and the column, from 1, with the f blocks below the rest."""
    period = int(np.searchsorted(_PERIOD_ENDS, number).clip(min=1))
    electrons, holes = number - _PERIOD_ENDS[period - 1], _PERIOD_ENDS[period] - number
    if electrons <= 2 and holes:
        return period, max(electrons, 1)
    return (period + 2, electrons) if holes >= 15 and period > 5 else (period, 18 - holes)
