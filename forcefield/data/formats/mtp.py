"""The cfg files of MLIP, the package for moment tensor potentials. They are in eV and Å."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_numbers
from ase.stress import voigt_6_to_full_3x3_stress

from forcefield.data.conventions.units import SIZES
from forcefield.data.formats import text
from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions, remedy, switch
from forcefield.data.record import Record, logger
from forcefield.errors import InputError

START = re.compile(r"(?im)\A(?:\s*#.*\n)*\s*BEGIN_CFG\s")
# Each spelling of the stress is multiplied by the volume.
_FIELDS = {
    **{name: name for name in ("size", "supercell", "energy")},
    "atomdata:": "atomdata",
    **dict.fromkeys(("plusstress:", "stress:", "virial:"), "virial"),
}
_VOIGT = ["xx", "yy", "zz", "yz", "xz", "xy"]
_JUDGED_FRAMES = 1000


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    is_flipped = False if options.flip_virial or options.virial_key else None  # unless the user has said
    for origin, lines in text.blocks(path, "BEGIN_CFG", "END_CFG"):
        record = (block := _Block(origin, lines)).record()
        if block.has_old_stress and record.info["virial"].any():
            if is_flipped is None:
                is_flipped = _is_tension(path, options)
            record.info["virial"] *= -1 if is_flipped else 1
        yield record


def _is_tension(path: Path, options: ReadOptions) -> bool:
    """Whether the old 'Stress:' is positive under tension, as MLIP 2 takes it. Files have either sign."""
    from forcefield.data.evidence.pair_fit import PairFit, fit_pairs  # slow to import
    from forcefield.data.evidence.paths import Paths
    from forcefield.data.evidence.sample import Reservoir, sample_of

    paths, reservoir, rng = Paths(), Reservoir(), np.random.default_rng(0)
    numbers = np.array([atomic_numbers[each] for each in options.species or ()])
    length = SIZES["length_unit"][options.length_unit or "Angstrom"]
    for at, found in enumerate(itertools.islice(text.blocks(path, "BEGIN_CFG", "END_CFG"), _JUDGED_FRAMES)):
        record = (block := _Block(*found)).record()
        types, forces, cell = record.arrays["type"], record.arrays.get("forces"), record.cell * length
        if not np.isin(types, range(len(numbers))).all():
            return False  # the frame is refused for its types
        if block.has_old_stress and (volume := abs(np.linalg.det(cell))) > 0:
            stress = voigt_6_to_full_3x3_stress(record.info["virial"]) / -volume
            forces = None if forces is None else forces / (-length if options.gradients else length)
            labels = record.info.get("energy"), forces, stress
            frame = Frame(numbers[types], record.positions * length, cell, record.pbc, *labels)
            paths.add([frame])
            reservoir.add([(rng.random(), at, frame)])
    with np.errstate(all="ignore"):  # from absurd values, which the audit finds
        work, sample = paths.factor("stress"), sample_of(frame for *_, frame in reservoir.kept)
        fit = fit_pairs(sample) if sample else PairFit()
    # Forces of the wrong sign would turn the verdict round.
    factor = work.value if work else fit.stress * (fit.stiffness > 0)
    if not factor:
        raise InputError(
            f"{path}: 'Stress:' is written with either sign, and the frames do not show which. If it is "
            f"positive under tension, as MLIP 2 takes it, use {switch('flip_virial')}. If under "
            f"compression, like 'PlusStress:', use {remedy('virial_key', 'virial')}."
        )
    state = "tension" if factor < 0 else "compression"
    logger.info("%s: the other labels show that 'Stress:' is positive under %s.", path, state)
    return factor < 0


class _Block:
    """The fields of one frame. Each is a line with its name, and the lines of numbers below it."""

    def __init__(self, origin: str, lines: list[text.Line]) -> None:
        self._origin = origin
        self._fields: dict[str, list[text.Line]] = {}
        self._features: dict[str, str] = {}
        self.has_old_stress = False
        if len(lines[0][1]) > 1:
            raise self._error(lines[0], "BEGIN_CFG must stand alone on its line")
        current: list[text.Line] | None = None
        for line in lines[1:]:
            first, *rest = line[1]
            name = _FIELDS.get(first.lower())
            if name in self._fields:
                raise self._error(line, f"{first} is given twice")
            if name is not None:
                current = self._fields[name] = [(line[0], rest)]
                self.has_old_stress |= first.lower() == "stress:"
            elif first.lower() == "feature" and rest:
                earlier = [self._features[rest[0]]] if rest[0] in self._features else []
                current, self._features[rest[0]] = None, " ".join(earlier + rest[1:])
            elif current is None:
                raise self._error(line, f"{first[:60]!r} is no field of a cfg file")
            else:
                current.append(line)
        if "atomdata" not in self._fields:
            raise self._error(lines[0], "the frame has no AtomData")
        self._header, *self._atoms = self._fields["atomdata"]

    def record(self) -> Record:
        vectors = self._values("supercell", 3, counts=(1, 2, 3))
        cell, pbc = np.zeros((3, 3)), np.arange(3) < len(vectors)
        cell[pbc] = vectors
        columns = self._atom_columns()
        positions = self._triple(columns, "cartes_")
        if positions is None:
            fractions = self._triple(columns, "direct_")
            if fractions is None or not pbc.all():
                fault = "AtomData needs cartes_x to z, or direct_x to z and a whole cell"
                raise self._error(self._header, fault)
            positions = fractions @ cell
        forces = self._triple(columns, "f")
        arrays = columns | {"type": self._types(columns)}
        arrays |= {} if forces is None else {"forces": forces}
        return Record(self._origin, None, positions, cell, pbc, self._info(), arrays, first_type=0)

    def _error(self, line: text.Line, fault: str) -> InputError:
        return InputError(f"{self._origin}, line {line[0]}: {fault}.")

    def _values(self, name: str, width: int, counts: tuple[int, ...]) -> np.ndarray:
        """[rows, width] of a field without column names. Its numbers may start beside its name."""
        field = self._fields.get(name, [])
        values = text.table([line for line in field if line[1]], width, self._origin)
        if field and len(values) not in counts:
            wanted = " or ".join(map(str, counts))
            raise self._error(field[0], f"{name} must have {wanted} line(s) of numbers, not {len(values)}")
        return values

    def _named_columns(self, name: str) -> dict[str, np.ndarray]:
        header, *rows = self._fields[name]
        names = [word.lower() for word in header[1]]
        if len(set(names)) < len(names) or not names:
            raise self._error(header, "the columns must have distinct names")
        return dict(zip(names, text.table(rows, len(names), self._origin).T, strict=True))

    def _atom_columns(self) -> dict[str, np.ndarray]:
        header, rows = self._header, self._atoms
        if "size" not in self._fields:
            raise self._error(header, "the frame has no Size")
        size = self._fields["size"]
        stated = " ".join(word for _, words in size for word in words)
        count = text.atom_count(stated, f"{self._origin}, line {size[-1][0]}")
        columns = self._named_columns("atomdata")
        if count != len(rows):
            raise self._error(header, f"Size is {count}, but AtomData has {len(rows)} lines")
        if "id" in columns and (wrong := columns.pop("id") != np.arange(1, count + 1)).any():
            raise self._error(rows[wrong.argmax()], "the ids must run 1, 2, 3 and so on")
        return columns

    def _triple(self, columns: dict[str, np.ndarray], prefix: str) -> np.ndarray | None:
        """Remove the columns for x, y and z, and return them as [atoms, 3]."""
        found = [columns.pop(prefix + axis) for axis in "xyz" if prefix + axis in columns]
        if len(found) in (1, 2):
            raise self._error(self._header, f"AtomData needs all of {prefix}x to z, or none")
        return np.stack(found, axis=1) if found else None

    def _types(self, columns: dict[str, np.ndarray]) -> np.ndarray:
        if (types := columns.get("type")) is None:
            raise self._error(self._header, "AtomData needs the column 'type'")
        if not (whole := (np.abs(types) < 1e6) & (types == types.round())).all():
            raise self._error(self._atoms[whole.argmin()], "the type must be a whole number")
        return types.astype(np.int64)

    def _info(self) -> dict[str, Any]:
        labels: dict[str, Any] = {}
        if "energy" in self._fields:
            labels["energy"] = self._values("energy", 1, counts=(1,)).item()
        if "virial" in self._fields:
            columns = self._named_columns("virial")
            if sorted(columns) != sorted(_VOIGT) or len(columns["xx"]) != 1:
                fault = f"the stress must be one line of {' '.join(_VOIGT)}"
                raise self._error(self._fields["virial"][0], fault)
            labels["virial"] = np.concatenate([columns[name] for name in _VOIGT])
        # A feature is free text, which must not be taken for a label.
        return {f"feature_{key}": value for key, value in self._features.items()} | labels
