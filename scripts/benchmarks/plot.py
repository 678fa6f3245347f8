"""The plots of error against training time, and against the cost of a step."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import ticker
from matplotlib.figure import Figure

Curve = Sequence[Sequence[float]]  # seconds and meV/Å

_COLOURS = {"forcefield": "#0072b2", "MACE": "#d55e00", "NequIP": "#009e73", "DPA4": "#cc79a7"}


def plot_curves(curves: Mapping[str, Mapping[str, Curve]], path: Path) -> None:
    """One panel per set, and one line per contender."""
    figure = Figure(figsize=(3.3 * len(curves) + 0.4, 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves), squeeze=False)[0]
    for panel, (name, lines) in zip(panels, curves.items(), strict=True):
        for contender, curve in lines.items():
            panel.plot(*zip(*curve, strict=True), color=_COLOURS[contender], label=contender)
        panel.set(title=name, xlabel="Seconds", yscale="log", xlim=(0, None))
        panel.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        panel.yaxis.set_major_formatter("{x:g}")
        panel.yaxis.set_minor_formatter(ticker.NullFormatter())
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Validation force RMSE, meV/Å")
    figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=len(_COLOURS), frameon=False)
    figure.savefig(path, dpi=130)


def plot_frontier(points: Mapping[str, Mapping[str, tuple]], ours: Sequence[str], path: Path) -> None:
    """One panel per set. A point is a cost and an error, or a line where the error is None."""
    figure = Figure(figsize=(4.2 * len(points) + 0.4, 3.4), layout="constrained")
    panels = figure.subplots(1, len(points), squeeze=False)[0]
    for panel, (name, found) in zip(panels, points.items(), strict=True):
        panel.plot(
            *zip(*(found[each] for each in ours if each in found), strict=True), color=_COLOURS["forcefield"]
        )
        for title, (cost, error) in found.items():
            colour = _COLOURS["forcefield" if title in ours else "MACE"]
            if error is None:
                panel.axvline(cost, color="#777777", linestyle=":")
                place = {"xycoords": ("data", "axes fraction"), "rotation": 90, "ha": "right"}
                panel.annotate(title, (cost, 0.02), color="#555555", fontsize=8, **place)
            else:
                panel.plot(cost, error, "o", color=colour)
                panel.annotate(
                    title, (cost, error), (0, 6), textcoords="offset points", color=colour, ha="center"
                )
        panel.set(title=name, xlabel="µs per atom and step, on one core", xscale="log")
        panel.margins(0.15)
        panel.set_ylim(bottom=0)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.xaxis.set_minor_formatter(ticker.NullFormatter())
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Test force MAE, meV/Å")
    figure.savefig(path, dpi=130)
