"""Writing predictions and converted data. A file appears whole or not at all."""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from forcefield.data import store
from forcefield.data.conventions.keys import could_be
from forcefield.data.formats import extxyz
from forcefield.data.formats.xyz_text import frame_text
from forcefield.data.frame import Frame, set_aside
from forcefield.data.properties import FIELDS, PROPERTIES, Prediction, Property
from forcefield.data.structure import describes
from forcefield.data.weights import keys_of
from forcefield.errors import InputError
from forcefield.storage.compression import format_suffix, open_file
from forcefield.storage.files import real_path, writing

_XYZ_NAMES = "End the name in .xyz or .extxyz, and add .gz, .xz or .bz2 to compress it."


def refuse_overwriting(output: Path, inputs: Sequence[Path]) -> None:
    """However either is spelt. An input that is a folder stands for files of DeePMD's kinds."""
    target = real_path(output)
    if not target.exists():
        return
    is_deepmd = format_suffix(target) in (".raw", ".npy") or target.name == "nopbc"
    if any(path.exists() and (target.samefile(path) or (is_deepmd and path.is_dir())) for path in inputs):
        raise InputError(f"The output {output} is also an input. Name another file.")


def check_xyz_output(path: Path, inputs: Sequence[Path]) -> None:
    """Before the work whose result goes there."""
    refuse_overwriting(path, inputs)
    if real_path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if format_suffix(path) not in extxyz.SUFFIXES:
        raise InputError(f"{path}: the frames are written as extended XYZ. {_XYZ_NAMES}")


def without_labels(frame: Frame) -> Frame:
    """Its labels and their weights are kept under names that no reader takes for those of new labels."""
    frame = functools.reduce(Frame.without, FIELDS, frame)
    info, arrays = dict(frame.info), dict(frame.arrays)
    keys = [key for label in (*FIELDS, "virial") for key in keys_of(label, info)]
    if not frame.weight:
        keys += [key for key in info if "weight" in describes(key)]
    for entries, names in ((info, keys), (arrays, keys_of("atoms", arrays))):
        for key in names:
            set_aside(entries, key, entries.pop(key))
    return dataclasses.replace(frame, info=info, arrays=arrays, weight=frame.weight or 1.0)


def write_predictions(path: Path | None, frames_and_results: Iterable[tuple[Frame, Prediction]]) -> None:
    """Stream them to `path`, or to standard output.

    The frames' own labels become REF_energy, REF_forces and so on.
    """
    texts = itertools.starmap(_prediction_text, frames_and_results)
    if path is None:
        sys.stdout.writelines(texts)
    else:
        check_xyz_output(path, ())
        _write_texts(path, texts)


def _prediction_text(frame: Frame, result: Prediction) -> str:
    entries: list[dict[str, Any]] = [dict(frame.info), dict(frame.arrays)]
    ours: list[dict[str, Any]] = [{}, {}]
    for row in (each for each in PROPERTIES.values() if each.is_written):
        ours[row.per_atom][row.name] = getattr(result, row.name)
        if row.name not in FIELDS:
            entries[row.per_atom] = _as_references(entries[row.per_atom], row)
    for name in FIELDS:
        ours[PROPERTIES[name].per_atom][f"REF_{name}"] = frame.label(name)
    return frame_text(dataclasses.replace(frame, info=entries[0], arrays=entries[1]), *ours)


def _as_references(entries: dict[str, Any], row: Property) -> dict[str, Any]:
    """Of those under the row's keys, the first gets REF_ in front, and any others "input_"."""
    renamed: dict[str, Any] = {}
    for key, value in entries.items():
        name = f"REF_{row.name}" if key.lower() in row.keys else key
        while name in renamed or (name != key and name in entries):
            name = f"input_{name}"
        renamed[name] = value
    return renamed


def write_frames(path: Path, frames: Iterable[Frame]) -> int:
    """Stream `frames` to extended XYZ or a store, which reads back with no option. Returns their number."""
    count = 0

    def plain() -> Iterator[Frame]:
        nonlocal count
        for frame in frames:
            count += 1
            info, arrays = map(_without_label_keys, (frame.info, frame.arrays))
            yield dataclasses.replace(frame, info=info, arrays=arrays)
        if not count:
            raise InputError(f"No frame is left to write to {path}.")

    if path.suffix.lower() == store.SUFFIX:
        with writing(path) as scratch, scratch.open("wb") as file:
            store.write_store(file, plain())
    elif format_suffix(path) in extxyz.SUFFIXES:
        labelled = ((each, {"energy": each.energy, "stress": each.stress}) for each in plain())
        _write_texts(path, (frame_text(each, labels, {"forces": each.forces}) for each, labels in labelled))
    else:
        advice = f"{_XYZ_NAMES} For a store, end it in {store.SUFFIX}."
        raise InputError(f"{path}: the name tells no format. {advice}")
    return count


def _without_label_keys(entries: dict[str, Any]) -> dict[str, Any]:
    """Entries that could be taken for labels get "unused_" in front. They keep the units of their source."""

    def free(name: str) -> str:
        return free(f"unused_{name}") if name in entries else name

    return {free(key) if could_be(key) else key: value for key, value in entries.items()}


def _write_texts(path: Path, texts: Iterable[str]) -> None:
    with writing(path) as scratch, open_file(scratch, "wt", encoding="utf-8") as stream:
        stream.writelines(texts)
