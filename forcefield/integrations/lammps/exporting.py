"""Compiling a model into the file that the native pair style runs. docs/file-formats.md describes it."""

import logging
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from ase.data import atomic_masses, chemical_symbols
from ase.formula import Formula
from tqdm import tqdm

from forcefield.data.frame import Frame
from forcefield.data.writing import refuse_overwriting
from forcefield.errors import InputError, as_path, refuse_unknown
from forcefield.model.files import EXPORT_MAGIC
from forcefield.model.loading import ModelLike, Precision, as_potential
from forcefield.model.potential import Potential
from forcefield.model.programs import ARRAYS, Program, guard_program, network_program
from forcefield.storage.files import writing
from forcefield.storage.yamlfile import format_yaml
from ops.forms import Key
from ops.forms.cpu import plan, tiling
from ops.kernels.compiler import Recipe
from ops.kernels.image import LEVELS, image_of

logger = logging.getLogger(__name__)

VERSION = 1
NOTICE = "This file holds machine code, which LAMMPS runs. Use it only if you trust its source."

_RUNTIME = [tiling.CUTTING, plan.PLACING, plan.RUNNING]  # the first kernels
_UNUSED, _ARRAY, _CONSTANT, _KERNEL = range(4)  # what a slot points to
_ALIGNMENT = 64


def export(
    model: ModelLike, output: str | os.PathLike[str], *, dtype: Precision = "float32", **unknown: Any
) -> None:
    """Write the file for `pair_style forcefield`. Unlike a model file, it holds machine code."""
    refuse_unknown(unknown, export)
    path = as_path(output, "output")
    refuse_overwriting(path, [as_path(model, "model")] if isinstance(model, str | os.PathLike) else [])
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            if file.read(len(EXPORT_MAGIC)) != EXPORT_MAGIC:
                raise InputError(f"{path} is no exported model, and is not replaced. Name another file.")
    potential = as_potential(model, dtype, "cpu")
    potential.use_backend("auto")
    if potential.dispersion or not (network := network_program(potential)):
        cause = (
            "dispersion"
            if potential.dispersion
            else "a network of your own"
            if potential.own_network
            else "electrostatics"
        )
        remedy = "`forcefield lammps` through Python, " * (potential.is_local and not potential.dispersion)
        raise InputError(f"A model with {cause} cannot be exported. Use {remedy}ASE, OpenMM or i-PI.")

    programs = _Programs()
    sections = _facts(potential) | programs.sections("network", network, False)
    sections |= programs.sections("large", network, True)
    if "force_uncertainty" in potential.properties:
        sections |= programs.sections("guard", guard_program(potential), False)
    sections["constants"] = bytes(programs.constants)
    with writing(path) as scratch:
        for level, target in tqdm(LEVELS.items(), "Compiling", delay=2, leave=False, disable=None):
            sections[f"code.{level}"], sections[f"entries.{level}"] = image_of([*programs.kernels], target)
        scratch.write_bytes(_encoded(sections))
    logger.info("Wrote %s, for the elements %s. %s", path, " ".join(potential.elements), NOTICE)


def _facts(potential: Potential) -> dict[str, Any]:
    states = potential.statistics.states.known
    return {
        "notice": f"{NOTICE}\n{format_yaml({'provenance': potential.provenance})}".encode(),
        "symbols": " ".join(chemical_symbols).encode(),
        "masses": atomic_masses,
        "numbers": potential.statistics.numbers,
        "offsets": potential.atom_offsets(),
        "cutoff": [float(potential.cutoff)],
        "tiling": [potential.dtype.itemsize, tiling.TILE_BYTES, tiling.LARGE_BYTES],
        "states": [
            (float(each.charge), each.excess, potential.state_energy(at)) for at, each in enumerate(states)
        ],
        "formulas": [*_formulas(potential)],
    }


def _formulas(potential: Potential) -> Iterator[list[int]]:
    """Each one's counts of the elements; then for each state 1 if it is known, or 2 if it is a default.

    The last row is for all others.
    """
    statistics, states = potential.statistics, potential.statistics.states
    other = f"{potential.elements[0]}{100_002}"
    for name in [*(states.by_formula if len(states) > 1 or states.known[0].excess else ()), other]:
        counts = [Formula(name).count().get(symbol, 0) for symbol in potential.elements]
        atoms = Frame(statistics.numbers.repeat(counts), np.zeros((0, 3)), np.eye(3), np.ones(3, bool))
        grades = [0] * len(states)
        for at, (charge, excess) in enumerate(states.known):
            ion = replace(atoms, charge=charge)
            for spin in (ion.lowest_spin + excess, None):
                with suppress(InputError):
                    grades[at] += states.of(replace(ion, spin=spin)) == at
        yield counts + grades


class _Programs:
    """They share their kernels and their constants."""

    def __init__(self) -> None:
        self.kernels, self.constants = {each: at for at, each in enumerate(_RUNTIME)}, bytearray()
        self._offsets: dict[Key, int] = {}

    def sections(self, name: str, program: Program, is_large: bool) -> dict[str, Any]:
        replay = program.replay
        own, tiler = replay.plans(is_large), replay.tiler
        tables, schedule = own.tables, own.schedule
        slots = np.zeros((len(tables.slots), 2), np.int64)
        for each in tables.used:
            if isinstance(each, Recipe):
                slots[tables.slots[each]] = _KERNEL, self.kernels.setdefault(each, len(self.kernels))
            elif each in program.arrays:
                slots[tables.slots[each]] = _ARRAY, program.arrays[each]
            elif each not in tables.stored:
                if each not in self._offsets:
                    self._offsets[each] = len(self.constants)
                    self.constants += _padded(replay.constant(each))
                slots[tables.slots[each]] = _CONSTANT, self._offsets[each]
        exchanges = [
            (stage, is_reverse, tables.slots[key], key.width)
            for is_reverse, by_stage in enumerate((schedule.shared, schedule.scattered))
            for stage, keys in enumerate(by_stage)
            for key in keys
        ]
        features: Any = next(key for key, at in program.arrays.items() if ARRAYS[at] == "features")
        found = {
            "sizes": np.column_stack([replay.counts, tiler.computed]),
            "facts": [
                *tiler.columns,
                len(tables.stages),
                features.width,
            ],
            "storage": tables.storage,
            "slots": slots,
            "exchanges": np.array(exchanges, np.int64),
            **{f"stage{at}": [count, *table] for at, (count, table) in enumerate(tables.stages)},
        }
        return {f"{name}.{key}": each for key, each in found.items()}


def _encoded(sections: Mapping[str, Any]) -> bytes:
    body = bytearray()
    for name, each in sections.items():
        if not isinstance(each, bytes):
            array = np.asarray(each)
            each = array.astype("<f8" if array.dtype.kind == "f" else "<i8").tobytes()
        body += struct.pack("<56sq", name.encode(), len(each)) + _padded(each)
    return _padded(struct.pack("<8sqqq", EXPORT_MAGIC, VERSION, len(body), zlib.crc32(body))) + body


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % _ALIGNMENT)
