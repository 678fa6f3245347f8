"""The table of all that a model can predict or learn from.

The readers, the loss, the metrics, the writer and the calculator loop over it, so a new label is one row.
"""

import keyword
import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from types import SimpleNamespace
from typing import Any

from ase import units


@dataclass(frozen=True, eq=False)
class Property:
    name: str  # ASE's, where it has one
    per_atom: bool
    shape: tuple[int, ...]  # for one atom or one frame
    unit: str  # only printed
    _: KW_ONLY
    keys: tuple[str, ...] = ()  # in a data file, in lower case. Without any, it is no label
    loss_weight: float = 0.0  # the default of `training.NAME_weight`
    scales_with_forces: bool = False  # the loss measures its error in the data's typical force
    per_volume: bool = False  # the loss multiplies its error by the cell's volume
    periodic: bool | None = None  # if only frames with, or only frames without, a periodic volume have it
    unit_sizes: Mapping[str, float] = field(default_factory=dict)  # by spelling, for a key `NAME_unit`
    sums_to: str | None = None  # a field of the frame, which a label must add up to
    is_written: bool = True  # by `predict`

    def __post_init__(self) -> None:
        if not re.fullmatch("[a-z][a-z0-9_]*", self.name):
            raise ValueError(f"The property {self.name!r} needs a name of small letters, digits and _.")
        if keyword.iskeyword(self.name) or self.name == "features":
            raise ValueError(f"The name '{self.name}' is reserved. Give the property another.")
        if isinstance(self.keys, str) or any(key != key.lower() for key in self.keys):
            raise ValueError(f"The keys of the property '{self.name}' must be a tuple, in lower case.")

    def exists_at(self, volume: float) -> bool:
        return self.periodic in (None, volume > 0)


_DIPOLE_UNITS = {
    **dict.fromkeys(("ea", "eå", "eang", "eangstrom"), 1.0),
    **dict.fromkeys(("d", "debye"), units.Debye),
    **dict.fromkeys(("au", "ebohr", "ea0", "elementarychargebohr"), units.Bohr),
}
_STRESS: Any = {"scales_with_forces": True, "per_volume": True, "periodic": True}
_ROWS = [
    Property("energy", False, (), "eV", keys=("energy",), loss_weight=1.0, scales_with_forces=True),
    Property("energies", True, (), "eV", is_written=False),
    Property("energy_uncertainty", False, (), "eV"),
    Property("forces", True, (3,), "eV/Å", keys=("forces",), loss_weight=1.0, scales_with_forces=True),
    Property("force_uncertainty", True, (), "eV/Å"),
    Property("auto_limits", True, (), "eV/Å", is_written=False),  # of that, beyond which the guard stops
    Property("too_uncertain", False, (), ""),  # whether it would, which `predict` notes
    Property("whitened_features", True, (-1,), "", is_written=False),  # what the uncertainty comes from
    Property("stress", False, (3, 3), "eV/Å³", keys=("stress",), loss_weight=0.05, **_STRESS),
    Property("stresses", True, (3, 3), "eV/Å³", periodic=True, is_written=False),
    Property("dipole", False, (3,), "e Å", keys=("dipole",), periodic=False, unit_sizes=_DIPOLE_UNITS),
    Property("charges", True, (), "e", keys=("charges", "charge"), sums_to="charge"),
    Property("charge_excess", True, (), "e", is_written=False),  # beyond a neutral total; training shrinks it
]
PROPERTIES = {row.name: row for row in _ROWS}
LABELS = {row.name: row for row in _ROWS if row.keys}
FIELDS = ("energy", "forces", "stress")  # the labels that are fields of a frame
UNCERTAINTIES = ("force_uncertainty", "energy_uncertainty")
OTHER_LABELS = [row for name, row in LABELS.items() if name not in FIELDS]  # in its `info` or `arrays`


class Prediction(SimpleNamespace):
    """An attribute for each row of `PROPERTIES`, which is None if the model or the structure lacks it.

    For a batch they are tensors with a first axis of frames or atoms. For one frame they are NumPy arrays.
    """

    def __getattr__(self, name: str) -> Any:
        if name not in PROPERTIES:
            raise AttributeError(name)
