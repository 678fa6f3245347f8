"""Where data come from, and the `data` section of a config."""

import dataclasses
import glob
import itertools
import os
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from io import IOBase
from pathlib import Path
from typing import Any, Literal

from ase import Atoms
from ase.data import chemical_symbols

from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions
from forcefield.errors import InputError, located, suggest
from forcefield.storage.schema import convert, field_names, section

OnError = Literal["stop", "drop", "ignore"]
SOURCE_KEYS = ("train", "validation", "test", "replay")
DATA_KEYS = (*SOURCE_KEYS, "reference_energies", "on_error", *field_names(ReadOptions))
_VALIDATION_FRACTION = 0.05


@dataclass(frozen=True)
class Source:
    """One file, or a run of structures in memory, and how to read it."""

    path: Path | None
    options: ReadOptions
    structures: tuple[Atoms | Frame, ...] = field(default=(), compare=False, repr=False)
    title: str = "Atoms in memory"  # in place of a path
    is_of_version_1: bool = False  # of a run that began as run state 1, and so reads fewer keys

    @property
    def name(self) -> str:
        return str(self.path or self.title)

    @property
    def short_name(self) -> str:
        """Without the folder, for files that may be shared."""
        return self.path.name if self.path else self.title

    def as_mapping(self, defaults: ReadOptions) -> dict[str, Any]:
        """Where it is, and the options that differ from `defaults`."""
        place = {"path": self.name} if self.path else {"in_memory": f"{len(self.structures)} structure(s)"}
        return place | self.options.differing_from(defaults)


def gathered(data: Any) -> list[Any]:
    """One value or an iterable as a list, in which each run of structures has become one `Source`."""
    items: list[Any] = []
    for in_memory, run in itertools.groupby(data if is_many(data) else [data], _is_structure):
        if in_memory:
            from forcefield.data.formats.ase_atoms import snapshot  # slow to import

            # At once, as a generator may move the same atoms on.
            structures = tuple(each if isinstance(each, Frame) else snapshot(each) for each in run)
            items.append(Source(None, ReadOptions(), structures))
        else:
            items += run
    return items


def _is_structure(value: Any) -> bool:
    return isinstance(value, Atoms | Frame)


def is_many(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | IOBase | Atoms)


@dataclass(frozen=True)
class DataSettings:
    train: list[Source]
    validation: float | list[Source]  # a fraction of `train`, or files of its own
    test: dict[str, list[Source]]
    replay: list[Source]  # earlier data, to mix into fine-tuning
    reference_energies: dict[str, float]  # eV, by element symbol
    on_error: OnError
    options: ReadOptions  # for sources that do not say otherwise

    def as_mapping(self) -> dict[str, Any]:
        def listed(sources: list[Source]) -> list[dict[str, Any]]:
            return [source.as_mapping(self.options) for source in sources]

        return {
            "train": listed(self.train),
            "validation": listed(self.validation) if isinstance(self.validation, list) else self.validation,
            "test": {name: listed(sources) for name, sources in self.test.items()},
            "replay": listed(self.replay) or None,
            "reference_energies": self.reference_energies,
            "on_error": self.on_error,
            **dataclasses.asdict(self.options),
        }


@dataclass(frozen=True)
class Anchored:
    """A value whose paths are relative to another folder than the config's."""

    value: Any
    folder: Path


def data_settings(value: Any, folder: Path) -> DataSettings:
    """Check the section and find its files, relative to `folder`."""
    given = section(value, "data", DATA_KEYS)
    if given.get("train") is None:
        raise InputError("data.train is missing. Name the file of labelled structures to train on.")
    defaults = _options(given, ReadOptions(), "data")

    validation = given.get("validation", _VALIDATION_FRACTION)
    if isinstance(fraction := _plain(validation), int | float):
        validation = convert(fraction, float, "data.validation", (0, 0.9))
    else:
        validation = _sources(validation, folder, defaults, "data.validation")
    replay = given.get("replay")
    return DataSettings(
        train=_sources(given["train"], folder, defaults, "data.train"),
        validation=validation,
        test=_test_sets(given.get("test"), folder, defaults),
        replay=[] if _plain(replay) is None else _sources(replay, folder, defaults, "data.replay"),
        reference_energies=_reference_energies(given.get("reference_energies")),
        on_error=convert(given.get("on_error", "stop"), OnError, "data.on_error"),
        options=defaults,
    )


def resolve_path(value: Any, folder: Path, place: str) -> Path:
    if isinstance(value, Anchored):
        return resolve_path(value.value, value.folder, place)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise InputError(f"{place} must be a path, not {reprlib.repr(value)}.")
    return (folder / os.path.expanduser(value)).resolve()  # noqa: PTH111 - Path's raises on an unknown ~name


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, Anchored) else value


def _options(given: Mapping[str, Any], defaults: ReadOptions, place: str) -> ReadOptions:
    plain = {key: _plain(given[key]) for key in field_names(ReadOptions) if key in given}
    with located(place):
        return dataclasses.replace(defaults, **plain)


def _sources(value: Any, folder: Path, options: ReadOptions, place: str) -> list[Source]:
    if isinstance(value, Anchored):
        return _sources(value.value, value.folder, options, place)
    if isinstance(value, Source):
        return [dataclasses.replace(value, options=options, title=f"{place.removesuffix('.path')} in memory")]
    if (is_many(value) or _is_structure(value)) and not isinstance(value, set) and (items := gathered(value)):
        if len(items) == 1 and isinstance(items[0], Source):
            return _sources(items[0], folder, options, place)
        places = (f"{place}[{number}]" for number in itertools.count())
        return [source for item in items for source in _sources(item, folder, options, next(places))]
    if isinstance(value, Mapping):
        if "in_memory" in value:
            raise InputError(
                f"{place} was {value['in_memory']} in memory, of which the run keeps no copy. Repeat the "
                "call of forcefield.train (with resume=True to resume), or name a file with the same data."
            )
        given = section(value, place, ["path", *field_names(ReadOptions)])
        return _sources(given.get("path"), folder, _options(given, options, place), f"{place}.path")
    path = resolve_path(value, folder, place)
    if path.exists():
        return [Source(path, options)]
    # Only the user's own text is a pattern, not the folder that it is relative to.
    matches = sorted(glob.glob(os.path.expanduser(value), root_dir=folder, recursive=True))  # noqa: PTH111, PTH207
    if not matches:
        raise InputError(f"{place}: no file matches {path}.")
    return [Source((folder / match).resolve(), options) for match in matches]


def _test_sets(value: Any, folder: Path, options: ReadOptions) -> dict[str, list[Source]]:
    if isinstance(value, Anchored):
        return _test_sets(value.value, value.folder, options)
    if value is None:
        return {}
    if not isinstance(value, Mapping) or "path" in map(str.lower, map(str, value)):
        return {"test": _sources(value, folder, options, "data.test")}
    for name in ("train", "validation", "replay"):
        if name in value:
            fault = f"the name '{name}' is taken in the error table"
            raise InputError(f"data.test.{name}: {fault}. Choose another.")
    if len({*map(str, value)}) < len(value):
        raise InputError(f"data.test: two of the names {[*value]} are spelt alike.")
    return {str(name): _sources(entry, folder, options, f"data.test.{name}") for name, entry in value.items()}


def _reference_energies(value: Any) -> dict[str, float]:
    place = "data.reference_energies"
    if value is not None and not isinstance(value, Mapping):
        raise InputError(f"{place} must give an energy in eV for each element, such as {{H: -13.6}}.")
    energies, symbols = {}, chemical_symbols[1:]
    for name, energy in (value or {}).items():
        symbol = str(name).capitalize()
        if symbol not in symbols:
            advice = "Put a space after the colon." if ":" in symbol else suggest(symbol, symbols)
            raise InputError(f"{place}: '{name}' is no element. {advice}")
        if symbol in energies:
            raise InputError(f"{place} gives {symbol} twice.")
        energies[symbol] = convert(energy, float, f"{place}.{name}")
    return energies
