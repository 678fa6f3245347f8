"""The store: one file from which any frame can be read at once. docs/file-formats.md gives its layout."""

import json
import math
import mmap
import struct
import zlib
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

from forcefield.data.conventions.unit_keys import retire_units
from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions
from forcefield.data.structure import with_implied_state
from forcefield.data.version1 import drop_later_entries
from forcefield.errors import InputError, located
from forcefield.storage.upgrade import VERSIONS, check_version

SUFFIX = ".store"

_SIGNATURE = b"FFSTORE\n"
_HEADER = struct.Struct("<8sQQQ")  # the signature, the version, the number of frames, the index's offset
_FRAME_HEADER = struct.Struct("<III")  # the number of atoms, the flags, the length of the JSON
_BOUNDS, _CHECKSUM = struct.Struct("<QQ"), struct.Struct("<I")
_CELL, _ENERGY, _FORCES, _STRESS = 8, 16, 32, 64  # flags
_AXES = np.array([1, 2, 4])  # the flags of the periodicity
_DEFAULTS: dict[str, Any] = {"weight": 1, "charge": 0, "spin": None, "config_type": None}
_READS_BETWEEN_RELEASES = 64
_ARRAY = "__array__"


def is_store(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE or path.suffix.lower() == SUFFIX


def write_store(file: IO[bytes], frames: Iterable[Frame]) -> None:
    file.write(bytes(_HEADER.size))
    offsets = array("Q", [_HEADER.size])
    for number, frame in enumerate(frames):
        body = _encoded(frame)
        offsets.append(offsets[-1] + file.write(body + _checksum(body, number)))
    file.write(np.asarray(offsets, dtype="<u8").data)
    file.seek(0)
    file.write(_HEADER.pack(_SIGNATURE, VERSIONS["store"], len(offsets) - 1, offsets[-1]))


class Store:
    """The frames of a store. `is_of_version_1` is that of a `Source`."""

    def __init__(self, path: Path, options: ReadOptions, is_of_version_1: bool = False) -> None:
        self._path, self._reads, self._is_of_version_1 = path, 0, is_of_version_1
        options.refuse_for_settled(
            f"{path} is a store, whose keys, units and signs were settled when it was written"
        )
        with path.open("rb") as file:
            header = file.read(_HEADER.size)
            if len(header) < _HEADER.size or not header.startswith(_SIGNATURE):
                advice = "Write one with `forcefield convert`."
                raise InputError(f"{path} is not a store, or is cut off. {advice}")
            self._memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        _, version, self._count, self._index = _HEADER.unpack(header)
        with located(path):
            check_version("store", version)
        if len(self._memory) != self._index + 8 * (self._count + 1):
            raise InputError(f"{path} is cut off or damaged. Convert the data again.")

    def __len__(self) -> int:
        return int(self._count)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.__getitem__, range(self._count))

    def __getitem__(self, number: int) -> Frame:
        if not 0 <= number < self._count:
            raise IndexError(number)
        origin = f"{self._path}, frame {number}"
        start, stop = _BOUNDS.unpack_from(self._memory, self._index + 8 * number)
        stored = self._memory[start:stop] if stop <= self._index else b""
        self._release_pages()
        body = stored[: -_CHECKSUM.size]
        try:
            if stored[-_CHECKSUM.size :] != _checksum(body, number):
                raise ValueError("its checksum is wrong")
            return _decoded(body, origin, self._is_of_version_1)
        except (ValueError, TypeError, LookupError, RecursionError, struct.error) as error:
            raise InputError(f"{origin} is damaged: {error}. Convert the data again.") from error

    def _release_pages(self) -> None:
        """Pages that have been read would otherwise count as this process's memory."""
        self._reads += 1
        if self._reads % _READS_BETWEEN_RELEASES == 0 and hasattr(mmap, "MADV_DONTNEED"):
            self._memory.madvise(mmap.MADV_DONTNEED)


def _checksum(body: bytes, number: int) -> bytes:
    """It starts from the frame's number, so a whole frame in the wrong place fails too."""
    return _CHECKSUM.pack(zlib.crc32(body, number & 0xFFFFFFFF))


def _encoded(frame: Frame) -> bytes:
    parts = {_CELL: frame.cell if frame.cell.any() else None, _ENERGY: frame.energy}
    parts |= {_FORCES: frame.forces, _STRESS: frame.stress}
    present = {flag: values for flag, values in parts.items() if values is not None}
    flags = sum(present) + int(frame.pbc @ _AXES)
    extras = {name: value for name, usual in _DEFAULTS.items() if (value := getattr(frame, name)) != usual}
    extras |= {name: entries for name in ("info", "arrays") if (entries := getattr(frame, name))}
    blocks: list[bytes] = []

    def as_json(value: Any) -> Any:
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "iufbU":
            return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
        dtype = value.dtype.newbyteorder("<")
        blocks.append(value.astype(dtype).tobytes())
        return {_ARRAY: [dtype.str, value.shape]}

    text = json.dumps(extras, default=as_json, separators=(",", ":")).encode() if extras else b""
    header = _FRAME_HEADER.pack(len(frame.numbers), flags, len(text))
    reals = (np.asarray(values, dtype="<f8").tobytes() for values in (frame.positions, *present.values()))
    return b"".join([header, *reals, frame.numbers.astype(np.uint8).tobytes(), text, *blocks])


def _decoded(body: bytes, origin: str, is_of_version_1: bool) -> Frame:
    atoms, flags, text_length = _FRAME_HEADER.unpack_from(body)
    at = _FRAME_HEADER.size

    def take(dtype: str, *shape: int) -> np.ndarray:
        nonlocal at
        values = np.frombuffer(body, dtype, math.prod(shape), at)  # refuses Python objects
        at += values.nbytes
        return values.reshape(shape).copy()

    def from_json(entries: dict[str, Any]) -> Any:
        return take(entries[_ARRAY][0], *entries[_ARRAY][1]) if entries.keys() == {_ARRAY} else entries

    positions = take("<f8", atoms, 3)
    cell = take("<f8", 3, 3) if flags & _CELL else np.zeros((3, 3))
    energy = take("<f8").item() if flags & _ENERGY else None
    forces = take("<f8", atoms, 3) if flags & _FORCES else None
    stress = take("<f8", 3, 3) if flags & _STRESS else None
    numbers, pbc = take("u1", atoms).astype(np.int64), (flags & _AXES) > 0
    extras = json.loads(take("u1", text_length).tobytes(), object_hook=from_json) if text_length else {}
    frame = Frame(numbers, positions, cell, pbc, energy, forces, stress, origin=origin, **extras)
    if is_of_version_1:
        drop_later_entries(frame.info, frame.arrays)
    retire_units(frame.info)
    # A store may hold these entries unchecked. It opens all the same, and training refuses a bad weight.
    with suppress(InputError):
        frame = frame.without_placeholders()
        frame = with_implied_state(frame, frame.metadata(), frame.arrays) if frame.arrays else frame
    return frame
