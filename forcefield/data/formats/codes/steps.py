"""The steps of a run, and which of them become frames."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from forcefield.data.options import ReadOptions
from forcefield.data.record import Record, logger

IN_OUR_UNITS = ReadOptions(energy_unit="eV", length_unit="Angstrom", stress_unit="eV/Angstrom^3")

NOT_CONVERGED = "the SCF did not converge"
CUT_OFF = "the run is cut off or ends in an error termination"
NO_GEOMETRY = "the file does not print the geometry"
GHOSTS = "there are ghost atoms or point charges, which no model takes"

_MOST_NAMED = 20  # steps in one message


@dataclass
class Step(Record):
    """One geometry and what was computed for it, in eV and Å."""

    stored_units: ReadOptions = IN_OUR_UNITS
    fault: str | None = None  # why its results are no labels

    @property
    def has_results(self) -> bool:
        return "energy" in self.info or "forces" in self.arrays


def sound_records(path: Path, steps: Iterable[Step]) -> Iterator[Record]:
    """Name the steps with a fault, and leave them out.

    If none is left, the last comes with an energy of NaN. So it is refused as a label, may be dropped
    from among other files, and still serves as a structure.
    """
    left_out: dict[str, list[int]] = defaultdict(list)
    kept, total, spare = 0, 0, None
    for step in steps:
        if step.fault:
            left_out[step.fault].append(total)
            spare = step
        elif step.has_results:
            step.origin, kept = f"{path}, frame {kept}", kept + 1
            yield step
        else:
            spare = spare if left_out else step
            continue
        total += 1
    for fault, numbers in left_out.items():
        named = ", ".join(map(str, numbers[:_MOST_NAMED])) + ", ..." * (len(numbers) > _MOST_NAMED)
        message = "%s: no labels are taken from %d of %d step(s), as %s: step %s (counted from 0)."
        logger.warning(message, path, len(numbers), total, fault, named)
    if not kept and spare:
        spare.origin = f"{path}, frame 0"
        if spare.fault:
            info = spare.info | {key: np.nan for key in ("energy", spare.conventions.energy_key) if key}
            info.pop("stress", None)
            spare = dataclasses.replace(spare, origin=f"{spare.origin} ({spare.fault})", info=info, arrays={})
        yield spare


def state(charge: float, unpaired: float | None = None) -> dict[str, float]:
    """The keys of a cell's charge, and of its spin if the run was held to a number of unpaired electrons."""
    keys = {"charge": round(charge, 3)} if abs(charge) > 0.01 else {}  # valences are printed rounded
    return keys | ({"spin": abs(unpaired) + 1} if unpaired is not None and unpaired % 1 == 0 else {})
