"""The report's plots. No text from a user's files enters one: the page holds the legend of the sets."""

import base64
import io
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from forcefield.analysis.breakdown import PLOTTED, Breakdown
from forcefield.analysis.metrics import MILLI, TITLES, UNITS
from forcefield.model.dimers import scan_dimers
from forcefield.model.potential import Potential

# Okabe and Ito's, which the colour-blind can tell apart.
COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#555555")
STYLE = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}
MOST_PAIRS = 18

_PAIRS_PER_PLOT = 6
_WIDTH, _DPI = 3.7, 170  # inches


class Plot(NamedTuple):
    title: str
    source: str  # a data URL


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
        for color, labels, predictions in shown:
            # A set with small errors lies on top, where the others cannot hide it.
            order = 2 + 1 / (1 + np.std(predictions - labels))
            size = 2.5 if len(labels) > 300 else 4.5
            for axes, values in ((parity, scale * predictions), (residuals, MILLI * (predictions - labels))):
                axes.plot(scale * labels, values, "o", color=color, ms=size, mew=0, alpha=0.6, zorder=order)
        middle = scale * shown[0][1][0]
        parity.axline((middle, middle), slope=1, color="#999999", lw=0.7, zorder=1)
        residuals.axhline(0, color="#999999", lw=0.7, zorder=1)
        parity.set_ylabel(f"Model, {unit}")
        parity.tick_params(labelbottom=False)
        residuals.set(xlabel=f"Label, {unit}", ylabel=f"Error, {UNITS[name]}")
        yield _plot(TITLES[name].capitalize(), figure)


def pair_curves(potential: Potential, atoms: np.ndarray) -> Iterator[Plot]:
    """For the pairs that are commonest, going by the counts of `atoms` [atomic numbers]."""
    counts, symbols = atoms[potential.statistics.numbers] + 1.0, potential.elements
    pairs = np.argwhere(np.tri(len(counts)).T)
    pairs = pairs[np.sort(np.argsort(-counts[pairs].prod(axis=1), kind="stable")[:MOST_PAIRS])]
    shortest = potential.statistics.shortest_distances[*pairs.T]
    distances = np.linspace(0.6 * shortest, potential.cutoff, 200, axis=1)
    energies, _ = scan_dimers(potential, pairs, distances)
    for part in np.array_split(np.arange(len(pairs)), math.ceil(len(pairs) / _PAIRS_PER_PLOT)):
        figure, (axes,) = _figure(2.9, [0.16, 0.80])
        names = [f"{symbols[first]}–{symbols[second]}" for first, second in pairs[part]]
        for color, name, at in zip(COLORS, names, part, strict=False):
            known = int(distances[at].searchsorted(shortest[at]))
            axes.plot(distances[at, : known + 1], energies[at, : known + 1], color=color, lw=1, ls=":")
            axes.plot(distances[at, known:], energies[at, known:], color=color, lw=1.3, label=name)
        depth = max(-energies[part].min(), 1.0)
        highest = energies[part][distances[part] >= shortest[part, None]].max()
        axes.set(xlabel="Distance, Å", ylabel="Energy, eV", ylim=(-1.1 * depth, depth + max(highest, 0)))
        axes.legend(loc="upper right", ncols=2, columnspacing=1, handlelength=1.2)
        yield _plot(", ".join(names), figure)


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


def _plot(title: str, figure: Figure) -> Plot:
    content = io.BytesIO()
    figure.savefig(content, format="png", metadata={"Software": None})
    return Plot(title, f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}")
