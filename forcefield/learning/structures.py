"""The structures that a loop starts from: reading and checking them, and telling which are crystals."""

import hashlib
import os
from collections.abc import Iterable, Sequence

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from ase.constraints import FixCartesian

from forcefield.analysis.crystal import SITE, Crystal
from forcefield.analysis.dynamics import check_cell
from forcefield.analysis.materials import MOST_PRIMITIVE_ATOMS
from forcefield.analysis.sampling import is_crystal
from forcefield.data.frame import Frame
from forcefield.data.neighbors import find_neighbors
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_frames, sources_of
from forcefield.data.structure import STATE_ARRAYS, electronic_state, frame_of
from forcefield.errors import InputError, located
from forcefield.integrations.ase import Calculator
from forcefield.integrations.calculators import is_cheap
from forcefield.learning.reference import check_state
from forcefield.model.fitting.statistics import measure_statistics
from forcefield.model.long_range import electrostatics
from forcefield.model.settings import Architecture

Structures = Atoms | str | os.PathLike[str] | Iterable[Atoms | str | os.PathLike[str]]

_SIMPLE = 40  # atoms in a primitive cell; more may as well be a liquid or a glass


def as_structures(structures: Structures, options: ReadOptions) -> list[Atoms]:
    """Copies, with each frame of a file as one."""
    is_one = isinstance(structures, Atoms | str) or not isinstance(structures, Iterable)
    given: list[object] = [structures] if is_one else [*structures]  # type: ignore[misc]
    if not given or not all(isinstance(each, Atoms | str | os.PathLike) for each in given):
        raise InputError("structures must be ASE Atoms or a file's path, or a list of these.")
    found: list[Atoms] = []
    for each in given:
        if isinstance(each, Atoms):
            found.append(each)
        else:
            sources = sources_of(each, options.differing_from(ReadOptions()), "structures")  # type: ignore[arg-type]
            found += [_atoms(frame) for one in sources for frame in iter_frames(one, labels_used=False)]
    return [*map(_with_stated_spin, found, range(len(found)))]


def _atoms(frame: Frame) -> Atoms:
    atoms = Atoms(frame.numbers, frame.positions, cell=frame.cell, pbc=frame.pbc)
    atoms.info = {key: value for key in ("charge", "spin") if (value := getattr(frame, key))}
    atoms.arrays |= {key: frame.arrays[key] for key in (*STATE_ARRAYS, "masses") if key in frame.arrays}
    is_fixed = ~np.asarray(frame.arrays.get("move_mask", np.ones(len(atoms))), bool).reshape(len(atoms), -1)
    fixed = np.flatnonzero(is_fixed.any(axis=1))
    atoms.set_constraint([FixCartesian(at, np.resize(is_fixed[at], 3)) for at in fixed])
    return atoms


def _with_stated_spin(atoms: Atoms, number: int) -> Atoms:
    """A copy. A reference rounds even guessed moments to a molecule's spin, so the labels must say it."""
    atoms, frame = atoms.copy(), frame_of(atoms, f"structure {number}")
    atoms.arrays.pop(SITE, None)  # that of another loop
    spin = 1 + round(np.linalg.norm(atoms.get_initial_magnetic_moments().sum(axis=0)))
    is_possible = spin > 1 and spin % 2 == frame.lowest_spin % 2 and not atoms.pbc.any()
    if is_possible and electronic_state(atoms.info, frame.origin)[1] is None:
        atoms.info["spin"] = spin
    return atoms


def crystals_among(structures: Sequence[Atoms], is_asked: bool) -> dict[int, Crystal]:
    """By their numbers. Unless that `is_asked`, none with hydrogen, whose defects would break molecules."""
    found = {}
    for number, atoms in enumerate(structures):
        frame = frame_of(atoms, f"structure {number}")
        has_charges = frame.charge or atoms.get_initial_charges().any()  # which a defect would unbalance
        is_plain = not (atoms.constraints or has_charges or frame.spin_excess)
        if is_plain and is_crystal(frame) and (is_asked or 1 not in atoms.numbers):
            with located(frame.origin):
                crystal = Crystal.of(atoms)
            if len(crystal.in_primitive) <= (MOST_PRIMITIVE_ATOMS if is_asked else _SIMPLE):
                found[number] = crystal
    return found


def check(
    structures: Sequence[Atoms],
    repeated: Iterable[int],
    reference: BaseCalculator | None,
    shape: Architecture,
) -> None:
    """Whatever training would refuse is refused before the reference is called."""
    frames = [frame_of(atoms, f"structure {number}") for number, atoms in enumerate(structures)]
    for number, frame in enumerate(frames):
        with located(frame.origin):
            if not len(find_neighbors(frame.positions, frame.cell, frame.pbc, shape.cutoff).senders):
                raise InputError(f"no two atoms are within {shape.cutoff:g} Å.")
        if number not in repeated:
            check_cell(frame, shape.cutoff)
        if reference is not None:
            check_state(frame, reference)
            if is_cheap(reference):
                _try(reference, structures[number], frame)
    measure_statistics(frames, frames, shape.cutoff)
    for frame in frames if shape.electrostatics else ():
        with located(frame.origin):
            electrostatics.check(frame, shape.cutoff)


def _try(reference: BaseCalculator, atoms: Atoms, frame: Frame) -> None:
    """Before any call is counted."""
    try:
        if isinstance(reference, Calculator):
            reference.potential.check_atoms(frame)
        else:
            reference.get_forces(atoms)
    except (InputError, NotImplementedError) as error:
        reason = str(error).rstrip(".")
        raise InputError(f"The reference does not serve: {reason}. nequix-oam-1 knows 89 elements.") from None


def digest(structures: Sequence[Atoms]) -> str:
    """Stored folders depend on every byte of this."""
    found = hashlib.sha256()
    for atoms in structures:
        frame, moments = frame_of(atoms, "a structure"), atoms.get_initial_magnetic_moments()
        state = [[frame.charge, frame.spin or 0], atoms.get_initial_charges(), moments]
        parts = [frame.numbers, frame.positions, frame.cell, frame.pbc, *state]
        found.update(np.concatenate(parts, axis=None, dtype="<f8").tobytes())
    return found.hexdigest()
