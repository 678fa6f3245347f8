"""Filling the report's template, which escapes every value."""

import importlib.resources
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import matplotlib.style
import numpy as np

from forcefield.analysis import breakdown, metrics
from forcefield.analysis.breakdown import Breakdown
from forcefield.analysis.report import figures
from forcefield.analysis.report.names import FileNames
from forcefield.data import audit
from forcefield.model.potential import Potential
from forcefield.storage.yamlfile import format_yaml
from forcefield.version import __version__


def report_page(
    title: str,
    potential: Potential,
    sets: Mapping[str, Breakdown],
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
    with matplotlib.style.context(["default", figures.STYLE]):
        plots = {
            "learning": [*figures.learning_curves(curves or {})],
            "parity": [*figures.parity_plots([*sets.values()])],
            "pairs": [*figures.pair_curves(potential, atoms)],
        }
    errors = {name: each.total.errors() for name, each in sets.items()}
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"figure": _figure, "short": names.shorten}
    template = importlib.resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=names.shorten(title),
        version=__version__,
        potential=potential,
        parameters=sum(each.numel() for each in potential.parameters()),
        sets=sets,
        colors=dict(zip(sets, itertools.cycle(figures.COLORS))),
        errors=errors,
        quantities={
            name: f"{metrics.TITLES[name].capitalize()}, {unit}"
            for name, unit in metrics.UNITS.items()
            if any(name in each for each in errors.values())
        },
        has_types=any(name for each in sets.values() for name in each.by_type),
        plots=plots,
        points=(breakdown.RANDOM_POINTS, breakdown.WORST_POINTS),
        most_pairs=figures.MOST_PAIRS,
        audits=[(each.file, audit.format_summary(audit.summarize(each.statistics))) for each in audits],
        findings=findings,
        settings=format_yaml(names.shorten(settings)),
    )


def _figure(value: float | None) -> str:
    """Three significant digits, with no exponent for any usual error."""
    if value is None:
        return "–"
    if not 1e-4 <= abs(value) < 1e7:
        return f"{value:.2g}"
    return f"{value:.{max(2 - math.floor(math.log10(abs(value))), 0)}f}".replace("-", "−")
