"""What a set holds, as numbers and as a few lines."""

import functools
import textwrap
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from forcefield.data.audit.statistics import FileStatistics
from forcefield.data.conventions.units import SIZES

_RANGES = {  # the title, the unit shown and its size
    "energy_per_atom": ("Energy", "eV per atom", 1.0),
    "largest_force": ("Largest force", "eV/Å", 1.0),
    "largest_stress": ("Largest stress", "GPa", SIZES["stress_unit"]["GPa"]),
}
_PAIRS_SHOWN = 28


def summarize(statistics: FileStatistics) -> dict[str, Any]:
    """In eV and Å. Ranges are over the frames, apart from isolated atoms."""
    rows, amounts, shortest = statistics.rows, statistics.amounts, statistics.contacts.shortest
    bound = (rows["atoms"] > 0) & ~rows["is_isolated"]
    values = {"atoms": rows["atoms"], "energy_per_atom": rows["energy"] / rows["atoms"].clip(min=1)}
    values |= {name: rows[name] for name in ("largest_force", "largest_stress", "charge")}
    known = ((name, each[bound & np.isfinite(each)]) for name, each in values.items())
    atoms = amounts.sum(axis=0)
    return {
        "frames": len(rows),
        "periodic": int(rows["is_periodic"].sum()),
        "isolated_atoms": int(rows["is_isolated"].sum()),
        "elements": {chemical_symbols[at]: int(atoms[at]) for at in np.flatnonzero(atoms)},
        "labels": {
            "energy": int(np.isfinite(rows["energy"]).sum()),
            "forces": int(rows["has_forces"].sum()),
            "stress": int((~np.isnan(rows["largest_stress"])).sum()),
        },
        "ranges": {name: [each.min().item(), each.max().item()] for name, each in known if len(each)},
        "shortest_distances": {
            f"{chemical_symbols[first]}-{chemical_symbols[second]}": float(shortest[first, second])
            for first, second in np.argwhere(np.triu(np.isfinite(shortest)))
        },
    }


def format_summary(summary: dict[str, Any]) -> str:
    def span(name: str, size: float = 1.0, digits: int = 6) -> str:
        return " to ".join(dict.fromkeys(f"{each / size:z.{digits}g}" for each in summary["ranges"][name]))

    distances = [f"{pair}\0{distance:.2f}" for pair, distance in summary["shortest_distances"].items()]
    distances[_PAIRS_SHOWN:] = ["… (--json has all)"] * (len(distances) > _PAIRS_SHOWN)
    labels = [f"{label} on {count}" for label, count in summary["labels"].items() if count]
    lines = {
        "Frames": "{frames} ({periodic} periodic, {isolated_atoms} isolated atoms)".format(**summary),
        "Atoms": span("atoms", digits=9) if "atoms" in summary["ranges"] else "",
        "Elements": ", ".join(f"{symbol}\0{count}" for symbol, count in summary["elements"].items()),
        "Labels": ", ".join(labels) or "none",
        "Charge": span("charge") if any(summary["ranges"].get("charge", [])) else "",
        **{
            title: f"{span(name, size, 6 if name == 'energy_per_atom' else 3)} {unit}"
            for name, (title, unit, size) in _RANGES.items()
            if name in summary["ranges"]
        },
        "Shortest, Å": ", ".join(distances),
    }
    fill = functools.partial(textwrap.fill, width=100, subsequent_indent=" " * 18, break_on_hyphens=False)
    filled = (fill(text, initial_indent=f"  {title:<16}") for title, text in lines.items() if text)
    return "\n".join(filled).replace("\0", " ")  # it kept a name and its number on one line
