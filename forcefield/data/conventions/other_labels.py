"""The dipole and the atoms' charges, which stay among a frame's entries under their plain keys."""

import re
from typing import Any

import numpy as np

from forcefield.data.conventions.keys import other_label_set
from forcefield.data.frame import set_aside
from forcefield.data.properties import OTHER_LABELS
from forcefield.data.record import Record


def take_other_labels(record: Record, chosen: str, plain_are_predictions: bool) -> None:
    """Those of the `chosen` set, such as "ref", get the plain keys, and a unit in `entry_units` applies."""
    for row in OTHER_LABELS:
        entries: dict[str, Any] = record.arrays if row.per_atom else record.info
        plain = [key for key in entries if key.lower() in row.keys]
        own = [key for key in entries if other_label_set(key, row) == chosen] if chosen else []
        if own or plain_are_predictions:
            for key in plain:
                set_aside(entries, key, entries.pop(key))
            plain = []
        for key in own[:1] or plain[:1]:
            name = row.keys[0] if own else key
            if own:
                entries[name] = entries.pop(key)
                if f"{key}_unit" in record.info:
                    record.info[f"{row.name}_unit"] = record.info.pop(f"{key}_unit")
            if row.unit_sizes and isinstance(spelling := record.entry_units.get(key), str):
                size = row.unit_sizes.get(re.sub(r"[\W_]", "", spelling).lower())
                if size and np.asarray(entries[name]).dtype.kind in "fi":
                    entries[name] = np.asarray(entries[name], dtype=np.float64) * size
                else:  # training on this label will refuse it
                    record.info[f"{row.name}_unit"] = spelling
