"""Inputs of other programs' models that none of ours takes, such as an electronic temperature."""

import numpy as np

from forcefield.data.record import Record
from forcefield.errors import InputError

CONDITION_KEYS = {"fparam", "aparam", "efield", "elec_temp", "external_field"}  # DeePMD's and MACE's


class Conditions:
    """Labels under several conditions are no function of the structure."""

    def __init__(self) -> None:
        self.values: dict[str, np.ndarray] = {}  # by key, those of the first frame that has it

    def check(self, record: Record) -> None:
        for key, stored in (record.info | record.arrays).items():
            if key.lower() not in CONDITION_KEYS or (values := np.asarray(stored)).dtype.kind not in "iuf":
                continue
            if key.lower() in ("aparam", "efield"):
                values = np.unique(values)  # they may be per atom, and frames differ in size
            first = self.values.setdefault(key, values)
            if first.shape != values.shape or not np.allclose(first, values, equal_nan=True):
                raise InputError(
                    f"{record.origin}: '{key}' differs from that of an earlier frame, and no model takes it "
                    "as an input. Keep the frames that share one value, or remove it if the labels do not "
                    "depend on it."
                )
