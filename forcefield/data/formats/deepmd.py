"""DeePMD's folders, of raw text or of sets of npy files. They are in eV and Å."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.data.formats import text
from forcefield.data.formats.entries import split_entries
from forcefield.data.options import ReadOptions, remedy
from forcefield.data.record import MAX_ATOMS, Record, logger
from forcefield.errors import InputError
from forcefield.storage.compression import format_suffix, plain_name, uncompressed

_CONVENTIONS = ReadOptions(energy_key="energy", forces_key="force", virial_key="virial")


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    """`path` is one system, or has systems anywhere below it."""
    if not (folders := [*_systems(path, set())]):
        raise InputError(f"{path} is a folder with no type.raw, so not DeePMD data. Name a file in it.")
    frames = itertools.count()
    for folder in folders:
        system = _System(folder, has_species=options.species is not None)
        for part, rows in system.parts():
            inside = "" if part == path else f" (in {part.relative_to(path)})"
            for row in rows:
                yield system.record(row, f"{path}, frame {next(frames)}{inside}")


def _systems(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Systems are often gathered by symbolic links, which may also lead in a circle."""
    if folder.resolve() not in seen:
        seen.add(folder.resolve())
        if _has(folder, "type.raw"):
            yield folder
        for each in sorted(filter(Path.is_dir, folder.iterdir())):
            yield from _systems(each, seen)


def _has(folder: Path, name: str) -> bool:
    return any(plain_name(each).name == name for each in folder.glob(f"{name}*"))


class _System:
    """Frames with one number of atoms."""

    def __init__(self, folder: Path, has_species: bool) -> None:
        self._folder, self._raw = folder, _files(folder, ".raw")
        self._types = _read_types(self._raw.pop("type"))
        type_map = self._raw.pop("type_map", None)
        self._elements = _read_elements(type_map, has_species) if type_map else None
        self._is_periodic = not _has(folder, "nopbc")
        atoms = len(self._types)
        self._widths = {"coord": 3 * atoms, "force": 3 * atoms, "real_atom_types": atoms}
        self._widths |= {"box": 9, "virial": 9, "energy": 1}

    def parts(self) -> Iterator[tuple[Path, Iterator[dict[str, np.ndarray]]]]:
        """Each set, or the folder of raw files, with its frames' flat rows by name."""
        sets = sorted(each for each in self._folder.glob("set.*") if each.is_dir())
        if sets and self._raw:
            logger.info("%s: reading the set folders, and not the raw files beside them.", self._folder)
        for part in sets or [self._folder]:
            files = _files(part, ".npy") if sets else self._raw
            for name in ("coord", "box") if self._is_periodic else ("coord",):
                if name not in files:
                    advice = " For molecules, put an empty file named nopbc beside type.raw."
                    missing = f"{name}.{'npy' if sets else 'raw'}"
                    raise InputError(f"{part} has no {missing}.{advice * (name == 'box')}")
            yield part, (_npy_rows if sets else _raw_rows)(files, self._widths)

    def record(self, row: dict[str, np.ndarray], origin: str) -> Record:
        atoms = len(self._types)
        positions, cell = row.pop("coord").reshape(atoms, 3), row.pop("box", np.zeros(9)).reshape(3, 3)
        types = row.pop("real_atom_types", self._types).astype(np.int64)
        info, arrays = split_entries(row, atoms)
        for key in sorted(info.keys() & {"numb_copy", "prob"})[:1]:  # how many times a frame counts
            info.setdefault("weight", info[key])
        is_real = types != -1  # sets of mixed compositions are padded
        arrays = {key: column[is_real] for key, column in arrays.items()}
        types, numbers = types[is_real], None
        if self._elements is None:
            arrays["type"] = types
        elif (unknown := (types < 0) | (types >= len(self._elements))).any():
            raise InputError(
                f"{origin}, atom {unknown.argmax()}: its type is {types[unknown.argmax()]}, "
                f"but type_map.raw names types 0 to {len(self._elements) - 1}."
            )
        else:
            numbers = self._elements[types]
        positions, pbc = positions[is_real], np.full(3, self._is_periodic)
        return Record(origin, numbers, positions, cell, pbc, info, arrays, _CONVENTIONS, first_type=0)


def _files(folder: Path, suffix: str) -> dict[str, Path]:
    """By name without the suffix. Hidden files are the litter of editors and file managers."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if format_suffix(path) == suffix and not path.name.startswith("."):
            other = files.setdefault(plain_name(path).stem.lower(), path)
            if other != path:
                raise InputError(f"{other} and {path.name} stand for the same. Keep one.")
    return files


def _words(path: Path) -> list[tuple[int, str]]:
    words = ((number, word) for number, words in text.split_lines(path) for word in words)
    found = list(itertools.islice(words, MAX_ATOMS + 1))
    if not 0 < len(found) <= MAX_ATOMS:
        raise InputError(f"{path} must have from 1 to {MAX_ATOMS:,} entries.")
    return found


def _read_types(path: Path) -> np.ndarray:
    lines = [(number, [word]) for number, word in _words(path)]
    types = text.table(lines, 1, str(path))[:, 0]
    if not (whole := (types >= 0) & (types < 1e6) & (types == types.round())).all():
        raise InputError(f"{path}, line {lines[whole.argmin()][0]}: a type must be a whole number from 0 up.")
    return types.astype(np.int64)


def _read_elements(path: Path, has_species: bool) -> np.ndarray | None:
    """None if the names are not all elements, and the user has given those."""
    words = _words(path)
    try:
        return text.numbers_of_symbols([word for _, word in words], lambda at: f"{path}, line {words[at][0]}")
    except InputError as error:
        if has_species:
            return None
        raise InputError(f"{error} Name each type's element, as in {remedy('species', 'O,H')}.") from None


def _npy_rows(files: dict[str, Path], widths: dict[str, int]) -> Iterator[dict[str, np.ndarray]]:
    with ExitStack() as stack:
        arrays = {name: _mapped(stack.enter_context(uncompressed(at)), at) for name, at in files.items()}
        frames = arrays["coord"].size // widths["coord"]
        for name, array in arrays.items():
            width = widths.get(name, array.size // max(frames, 1))
            if array.size != frames * width or (array.ndim > 1 and name in widths and len(array) != frames):
                raise InputError(
                    f"{files[name]} has the shape {list(array.shape)}, but type.raw and coord.npy call for "
                    f"{frames} frames of {width} numbers."
                )
            arrays[name] = array.reshape(frames, width)
        for frame in range(frames):
            yield {name: np.array(array[frame]) for name, array in arrays.items()}


def _mapped(plain: Path, path: Path) -> np.ndarray:
    try:
        array: Any = np.lib.format.open_memmap(plain, mode="r")
    except Exception as error:  # NumPy's parser of the header raises every kind
        raise InputError(f"{path} is cut off, damaged or a pickle: {error}") from error
    if array.dtype.kind not in "iufb":
        raise InputError(f"{path} must hold numbers, not {array.dtype}.")
    return np.asarray(array)


def _raw_rows(files: dict[str, Path], widths: dict[str, int]) -> Iterator[dict[str, np.ndarray]]:
    for frame, lines in enumerate(itertools.zip_longest(*map(text.split_lines, files.values()))):
        row = {}
        for (name, path), line in zip(files.items(), lines, strict=True):
            if line is None:
                raise InputError(f"{path} ends after {frame} frames, but the files beside it go on.")
            row[name] = text.table([line], widths.get(name, len(line[1])), f"{path}, frame {frame}")[0]
        yield row
    for path in files.values():
        for number, last in text.numbered_lines(path):
            if not last[-1].isspace():
                text.warn_of_no_newline(f"{path}, line {number}")
