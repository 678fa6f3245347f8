"""The one path from a file to frames."""

import dataclasses
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.data.compression import READ_FAILURES
from forcefield.data.formats import iter_records
from forcefield.data.frame import Frame
from forcefield.data.keys import label_set, resembles
from forcefield.data.labels import Labeller
from forcefield.data.options import ReadOptions, remedy
from forcefield.errors import InputError, suggest

logger = logging.getLogger(__name__)


def read(path: str | os.PathLike[str], **options: Any) -> list[Frame]:
    """Every frame of a file, in eV and Å.

    The options are energy_key, forces_key, stress_key, virial_key, energy_unit, length_unit,
    stress_unit, pressure, gradients and species. Bad input raises a subclass of ValueError.
    """
    known = [option.name for option in dataclasses.fields(ReadOptions)]
    for name in options:
        if name not in known:
            raise InputError(f"Unknown option '{name}'. {suggest(name, known)}")
    return list(iter_frames(Path(path), ReadOptions(**options)))


def iter_frames(path: Path, options: ReadOptions, labels_used: bool = True) -> Iterator[Frame]:
    """Stream a file's frames. A named key that no frame has is refused after the last one."""
    labeller = Labeller(path, options, labels_used)
    empty = True
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file in it.")
        if not path.exists():
            raise InputError(f"{path}: no such file.")
        for record in iter_records(path, options):
            empty = False
            yield labeller.frame(record)
    except READ_FAILURES as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if empty:
        raise InputError(f"{path} holds no frames.")
    labeller.finish()


def read_labelled(path: Path, options: ReadOptions) -> list[Frame]:
    """Frames to train or evaluate on. Refuses a file with no labels, or with one under a misspelt key."""
    frames = list(iter_frames(path, options))
    for frame in frames:
        _refuse_misspelt_label(frame, options)
    missing = [
        label for label in ("energy", "forces") if all(getattr(frame, label) is None for frame in frames)
    ]
    if missing:
        keys = f"Keys not read as labels: {_other_keys(frames)}."
        remedies = " or ".join(remedy(f"{label}_key", "KEY") for label in missing)
        if len(missing) == 2 and all(frame.stress is None for frame in frames):
            raise InputError(f"{path} has no energy, forces or stress. {keys} Name a label with {remedies}.")
        if not all(frame.is_isolated_atom for frame in frames):
            logger.warning("%s has no %s. %s", path, " or ".join(missing), keys)
    return frames


def _refuse_misspelt_label(frame: Frame, options: ReadOptions) -> None:
    suspects = []
    if frame.forces is None and options.forces_key is None:
        suspects += [("forces", key) for key, column in frame.arrays.items() if column.shape[1:] == (3,)]
    if frame.energy is None and options.energy_key is None:
        suspects += [("energy", key) for key, value in frame.info.items() if isinstance(value, float)]
    if frame.stress is None and frame.pbc.all() and not (options.stress_key or options.virial_key):
        for key, value in frame.info.items():
            if isinstance(value, np.ndarray) and value.size in (6, 9):
                suspects += [("stress", key), ("virial", key)]
    # The user has been told of keys that were passed over with the rest of their set.
    rival_sets = {label_set(key, "energy") for key in frame.info if frame.energy is not None}
    rival_sets |= {label_set(key, "forces") for key in frame.arrays if frame.forces is not None}
    for label, key in suspects:
        if label_set(key, label) not in rival_sets - {None} and resembles(key, label):
            sign = " and --gradients" if label == "forces" and "grad" in key.lower() else ""
            raise InputError(
                f"{frame.origin} has no {label}, but '{key}' looks like that label. "
                f"Keys not read as labels: {_other_keys([frame])}. "
                f"Use {remedy(f'{label}_key', key)}{sign}, or rename the key."
            )


def _other_keys(frames: list[Frame]) -> str:
    return ", ".join(dict.fromkeys(key for frame in frames for key in [*frame.info, *frame.arrays])) or "none"
