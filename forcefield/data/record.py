"""What a format hands over: one frame as stored, before keys and units are settled."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from forcefield.data.options import ReadOptions

# Of all readers. Each message has its file as its first argument, so that `said_once` can merge them.
logger = logging.getLogger("forcefield.data.reading")

NO_OPTIONS = ReadOptions()
MAX_ATOMS = 10_000_000  # in one frame


@dataclass
class Record:
    """N atoms in the file's own units. Labels are still among `info` and `arrays`."""

    origin: str
    numbers: np.ndarray | None  # [N]; None if the file has only the type numbers in arrays["type"]
    positions: np.ndarray  # [N, 3]
    cell: np.ndarray  # [3, 3], one lattice vector a row
    pbc: np.ndarray  # [3]
    info: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    conventions: ReadOptions = NO_OPTIONS  # the format's keys and units, which the user may overrule
    stored_units: ReadOptions = NO_OPTIONS  # units known for certain, which the user may not
    entry_units: Mapping[str, object] = field(default_factory=dict)  # by key, as the file spells them
    first_type: int = 1  # the type number of the first element in the option `species`
    comment_line: str | None = None  # of extended XYZ, as stored
