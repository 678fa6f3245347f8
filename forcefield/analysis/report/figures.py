"""The report's plots. No text from a user's files enters one: the page holds the legend of the sets."""

import base64
import io
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from forcefield.analysis.breakdown import PLOTTED, Breakdown
from forcefield.analysis.materials import Comparison
from forcefield.analysis.metrics import MILLI, TITLES, UNITS
from forcefield.analysis.report.physics import Calibration, Dimer, EquationOfState

# Okabe and Ito's, which the colour-blind can tell apart.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555")
STYLE = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}

_PAIRS_PER_PLOT = 6
_TAIL, _REACH = 0.04, 4.0  # a value is wild if it lies so many times the range within the tails beyond it
_FEWEST_POINTS = 8  # among which one can be told to be wild
_ROUNDING = 1e-3  # of a plotted unit; a narrower range is that of labels that vanish by symmetry
_WIDTH, _DPI = 3.7, 170  # inches


class Plot(NamedTuple):
    title: str
    source: str  # a data URL
    remark: str


def learning_curves(curves: Mapping[str, np.ndarray]) -> Iterator[Plot]:
    """`curves` are the columns of a run's log."""
    plots = {"Loss": {"train_loss": "train", "validation_loss": "validation"}}
    for name in PLOTTED:
        plots[f"{TITLES[name].capitalize()} RMSE, {UNITS[name]}"] = {f"validation_{name}_rmse": "validation"}
    for title, columns in plots.items():
        shown = {name: curves[name] for name in columns if name in curves and _positive(curves[name]).size}
        if not shown:
            continue
        figure, (axes,) = _figure(2.7, [0.17, 0.79])
        for name, values in shown.items():
            color, marker = COLORS[columns[name] != "train"], "." if len(values) < 30 else ""
            axes.plot(curves["steps"], values, color=color, lw=1, marker=marker, label=columns[name])
        _set_logarithmic(axes, _positive(np.concatenate([*shown.values()])))
        axes.set_xlabel("Steps")
        if len(shown) > 1:
            axes.legend(loc="upper right")
        yield _plot(title, figure)


def parity_plots(sets: Sequence[Breakdown]) -> Iterator[Plot]:
    for name in PLOTTED:
        shown = [
            (color, *each.points[name].kept())
            for color, each in zip(itertools.cycle(COLORS), sets)
            if name in each.points
        ]
        if not shown:
            continue
        figure, (parity, residuals) = _figure(4.4, [0.40, 0.57], [0.11, 0.24])
        residuals.sharex(parity)
        scale, unit = (1, "eV/Å") if name == "forces" else (MILLI, UNITS[name])
        points = [np.array([scale * x, scale * y, MILLI * (y - x)]) for _, x, y in shown]
        limits = np.array([_limits(rows) for rows in zip(*points, strict=True)])  # [3, 2]
        # Both axes hold the labels' range, so that a model that predicts too little looks flat.
        limits[1] = min(limits[:2, 0]), max(limits[:2, 1])
        beyond = 0
        for (color, *_), own in zip(shown, points, strict=True):
            placed = own.clip(*limits.T[:, :, None])
            # A set with small errors lies on top, where the others cannot hide it.
            style = {"color": color, "zorder": 2 + 1 / (1 + np.median(np.abs(own[2])))}
            size, is_cut = 2.5 if own.shape[1] > 300 else 4.5, placed != own
            for axes, row in ((parity, 1), (residuals, 2)):
                cut = is_cut[0] | is_cut[row]
                axes.plot(*placed[[0, row]][:, ~cut], "o", ms=size, mew=0, alpha=0.6, **style)
                axes.plot(*placed[[0, row]][:, cut], "x", ms=4, mew=0.9, **style)
            beyond += is_cut.any(axis=0).sum()
        middle = limits[0].mean()
        parity.axline((middle, middle), slope=1, color="#999999", lw=0.7, zorder=1)
        parity.update_datalim(limits[:2].T)
        residuals.axhline(0, color="#999999", lw=0.7, zorder=1)
        parity.set_ylabel(f"Model, {unit}")
        parity.tick_params(labelbottom=False)
        residuals.set(xlabel=f"Label, {unit}", ylabel=f"Error, {UNITS[name]}")
        yield _plot(TITLES[name].capitalize(), figure, f"{beyond} off the scale (×)" if beyond else "")


def dissociation_curves(dimers: Sequence[Dimer]) -> Iterator[Plot]:
    for numbers in np.array_split(np.arange(len(dimers)), math.ceil(len(dimers) / _PAIRS_PER_PLOT)):
        part, (figure, (axes,)) = [dimers[at] for at in numbers], _figure(2.9, [0.16, 0.80])
        for color, (name, distances, energies, shortest, _) in zip(COLORS, part, strict=False):
            known = int(distances.searchsorted(shortest))
            axes.plot(distances[: known + 1], energies[: known + 1], color=color, lw=1.3, ls=":")
            axes.plot(distances[known:], energies[known:], color=color, lw=1.3, label=name)
        depths = np.nan_to_num([-each.energies.min() for each in part], posinf=0, neginf=0).clip(min=0.1)
        depth = min(depths.max(), _REACH * max(np.median(depths), 1))
        axes.axhline(0, color="#999999", lw=0.7, zorder=1)
        axes.set(xlabel="Distance, Å", ylabel="Energy, eV", ylim=(-1.1 * depth, 1.1 * depth))
        axes.legend(loc="upper right", ncols=2, columnspacing=1, handlelength=1.2)
        names = [each.name for each in part]
        yield _plot(", ".join(names) if len(names) < 4 else f"{names[0]} to {names[-1]}", figure)


def equations_of_state(crystals: Sequence[EquationOfState]) -> Iterator[Plot]:
    if not crystals:
        return
    figure, (axes,) = _figure(2.9, [0.16, 0.80])
    for color, each in zip(COLORS, crystals, strict=False):
        lowest, (volumes, energies) = each.energies.min(), each.labels.T
        near = (each.volumes[0] <= volumes) & (volumes <= each.volumes[-1])
        axes.plot(volumes[near], energies[near] - lowest, "o", color=color, ms=3, mew=0, alpha=0.5)
        axes.plot(each.volumes, each.energies - lowest, color=color, lw=1.3, label=each.formula)
    top = 1.2 * max(np.median([np.ptp(each.energies) for each in crystals]), 1e-3)
    axes.set(xlabel="Volume, Å³/atom", ylabel="Energy, eV/atom", ylim=(-0.1 * top, top))
    axes.legend(loc="upper right", handlelength=1.2, frameon=True, edgecolor="none")
    yield _plot("Energy against volume", figure)


def property_plots(comparison: Comparison) -> Iterator[Plot]:
    sides = [("reference", comparison.reference, "#999999", 2.2), ("model", comparison.model, COLORS[0], 0.9)]
    (energy, (volumes,)), (phonons, (bands,)) = (_figure(2.9, [0.16, 0.80]) for _ in range(2))
    places, marks, names = comparison.path
    for name, side, color, width in sides:
        if side.equation_of_state is not None:
            volumes.plot(*side.equation_of_state, color=color, lw=width, marker=".", label=name)
        if side.phonons is not None:
            bands.plot(places, side.phonons, color=color, lw=0.7 * width)
    if volumes.lines:
        volumes.set(xlabel="Volume, Å³/atom", ylabel="Energy, eV/atom")
        volumes.legend(loc="upper center")
        yield _plot("Equation of state", energy)
    if bands.lines:
        joined: dict[float, str] = {}  # a path jumps between two points at one place
        for mark, name in zip(marks.round(6), (each.replace("G", "Γ") for each in names), strict=True):
            joined[mark] = f"{joined[mark]}|{name}" if mark in joined else name
        bands.set_xticks([*joined], [*joined.values()], fontsize=7)
        bands.set(ylabel="Frequency, THz", xlim=(places[0], places[-1]))
        bands.grid(axis="x", color="#eeeeee")
        yield _plot("Phonons", phonons)


def calibration_plots(sets: Sequence[tuple[str, Calibration]]) -> Iterator[Plot]:
    """Each set comes with its colour."""
    if not sets:
        return
    figure, (axes,) = _figure(2.9, [0.16, 0.80])
    # Logarithms on plain axes, as matplotlib's own take several times as long to draw.
    points = [
        np.log10(MILLI * np.array([each.uncertainties, each.sizes]).clip(1e-9, 1e9)) for _, each in sets
    ]
    low, high = np.quantile(np.hstack(points), [0.002, 0.998]) + np.array([-0.2, 0.2])
    low = max(low, np.quantile(np.hstack(points)[0], 0.01) - 1)  # symmetry makes some errors zero
    high = max(high, low + 1)
    for (color, _), own in zip(sets, points, strict=True):
        few = own[:, :: 1 + own.shape[1] // 1000].clip(low, high)
        axes.plot(*few, "o", clip_on=False, color=color, ms=2.5, mew=0, alpha=0.4)
    axes.plot([low, high], [low, high], color="#555555", lw=0.8)
    marks = np.log10([1] if high - low > 2.5 else [1, 3] if high - low > 1.2 else [1, 2, 5])
    ticks = np.add.outer(np.arange(math.floor(low), high, 1 + (high - low) // 6), marks).ravel()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ticks, [f"{10**each:g}" for each in ticks])
    axes.set(xlabel="Uncertainty, meV/Å", ylabel="Error, meV/Å", xlim=(low, high), ylim=(low, high))
    yield _plot("Each atom's force", figure)


def _limits(sets: Iterable[np.ndarray]) -> tuple[float, float]:
    """They hold all values of each set, but those that would squeeze the rest into a corner."""
    kept = [np.zeros(0)]
    for values in (np.sort(each[np.isfinite(each)]) for each in sets):
        if len(values) >= _FEWEST_POINTS:
            low, high = values[[(tail := math.ceil(_TAIL * len(values))), -1 - tail]]
            reach = _REACH * (high - low) if high - low > _ROUNDING else np.inf
            values = values[(low - reach <= values) & (values <= high + reach)]
        kept.append(values)
    whole = np.concatenate(kept)
    return (whole.min(), whole.max()) if len(whole) else (0.0, 0.0)


def _positive(values: np.ndarray) -> np.ndarray:
    return values[np.isfinite(values) & (values > 0)]


def _set_logarithmic(axes: Axes, values: np.ndarray) -> None:
    """A spike must not flatten the rest."""
    low, high = values.min() / 1.2, 1.2 * min(values.max(), 300 * np.median(values))
    axes.set(yscale="log", ylim=(low, high))
    marks = (1.0,) if high > 300 * low else (1.0, 2.0, 5.0)
    axes.yaxis.set_major_locator(LogLocator(subs=marks) if high > 6 * low else MaxNLocator(5))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.grid(axis="y", color="#eeeeee")


def _figure(height: float, *rows: Sequence[float]) -> tuple[Figure, list[Axes]]:
    """Each row is a bottom and a height, as fractions. Fixed margins halve the time to draw."""
    figure = Figure(figsize=(_WIDTH, height), dpi=_DPI)
    panels = [figure.add_axes((0.19, bottom, 0.77, size)) for bottom, size in rows]
    for axes in panels:
        axes.locator_params(nbins=5)
    return figure, panels


def _plot(title: str, figure: Figure, remark: str = "") -> Plot:
    content = io.BytesIO()
    figure.savefig(content, format="png", metadata={"Software": None})
    return Plot(title, f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}", remark)
