"""The plot of error against time."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import ticker
from matplotlib.figure import Figure

Curve = Sequence[Sequence[float]]  # seconds and meV/Å

_COLOURS = {"forcefield": "#0072b2", "MACE": "#d55e00", "NequIP": "#009e73"}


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
    panels[0].legend(frameon=False)
    figure.savefig(path, dpi=130)
