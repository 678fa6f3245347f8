"""Labels that only fill a place: one energy for many structures, and zeros for forces or stress."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from forcefield.data.audit.finding import Finding, marked
from forcefield.data.contacts import RADII
from forcefield.data.frame import Frame
from forcefield.data.neighbors import find_neighbors
from forcefield.errors import InputError

_REACH, _LONGEST_REACH = 2.0, 6.0  # of the two radii; Å
_LEAST_PULL = 1e-3  # a shift of 0.01 Å gives several times this, and rounded coordinates far less
_LEAST_CHANCE, _UNRELAXED = 0.01, 0.1  # eV/Å
_FEWEST_FRAMES = 3
_PILE, _PILE_AT_ZERO = 10, 3  # times as many frames as have the next energies: more than rounding explains
_COARSEST_ROUNDING = 0.11  # eV
_MOST_VALUES = 20
_WEIGHTS = "atom_weights"


def zeros_of(frame: Frame, forces: np.ndarray) -> tuple[int, bool, bool]:
    """Of `forces` [atoms, 3]: the first atom whose zero no symmetry explains, or -1; whether rounding or a
    relaxation may explain it; and whether no atom is within another's reach.
    """
    radii = RADII[frame.numbers]
    try:
        cutoff = min(2 * _REACH * radii.max(), _LONGEST_REACH)
        pairs = find_neighbors(frame.positions, frame.cell, frame.pbc, cutoff)
    except InputError:
        return -1, False, False  # which is a finding of its own
    # Where symmetry cancels the true force, it cancels that of any pair potential, such as this one.
    distances = np.linalg.norm(pairs.vectors, axis=1)
    reaches = np.minimum(_REACH * (radii[pairs.receivers] + radii[pairs.senders]), _LONGEST_REACH)
    strengths = (1 - distances / reaches).clip(min=0) ** 2 * (1 + frame.numbers[pairs.senders] / 100)
    pulls = np.zeros_like(frame.positions)
    np.add.at(pulls, pairs.receivers, pairs.vectors * (strengths / distances)[:, None])
    is_still = (forces == 0).all(axis=1)
    is_odd, moving = is_still & (np.linalg.norm(pulls, axis=1) > _LEAST_PULL), forces[~is_still]
    if len(moving):  # three zeros by chance, if other atoms have single ones
        is_chance = np.mean(moving == 0) ** 3 * len(forces) > _LEAST_CHANCE
    else:  # a crystal with few free coordinates may have been relaxed
        free = np.unique(np.abs(pulls).round(4))
        is_chance = frame.pbc.any() and (free > _LEAST_PULL).sum() < min(pulls.size / 2, _MOST_VALUES)
    return int(is_odd.argmax()) if is_odd.any() else -1, bool(is_chance), not strengths.any()


def placeholder_findings(rows: np.ndarray, judged: np.ndarray) -> Iterator[Finding]:
    def describe(at: int) -> str:
        energy = f"the energy of exactly {rows['energy'][at]:z.8g} eV"
        return f"{energy} is a placeholder, as quite different structures share it."

    marks = _has_placeholder_energy(rows, judged & np.isfinite(rows["energy"]))
    yield from marked("error", "placeholder_energy", marks, describe, label="energy")

    message = "the force is exactly zero, which no symmetry explains, so the zero forces are placeholders."
    # Chance does not pick the same atom in frame after frame that is far from its minimum.
    atoms, is_active = rows["still_atom"], (rows["still_atom"] >= 0) & (rows["largest_force"] > _UNRELAXED)
    traits = np.column_stack([rows["formula"][is_active], atoms[is_active]])
    _, which, times = np.unique(traits, axis=0, return_inverse=True, return_counts=True)
    is_active[is_active] = times[which.ravel()] >= _FEWEST_FRAMES
    atoms = np.where(rows["is_chance"] & ~is_active, -1, atoms)
    yield from marked("warning", "zero_forces", judged & (atoms >= 0), message, atoms, label="forces")

    message = "the stress is exactly zero, so it is a placeholder."
    marks = judged & (rows["largest_stress"] == 0) & ~rows["is_apart"]
    if _variety(rows[marks]) < _FEWEST_FRAMES:  # one cell may have been relaxed
        marks &= (rows["largest_force"] > 0) | (atoms >= 0)
    yield from marked("warning", "zero_stress", marks, message, label="stress")


def _variety(rows: np.ndarray) -> int:
    """How many of the frames differ by more than a symmetry or the last steps of a relaxation."""
    traits = [rows["formula"], rows["ratio"] / 0.002, rows["volume"] / 0.05, rows["typical_force"] / 0.02]
    return len(np.unique(np.nan_to_num(np.column_stack(traits)).round(), axis=0))


def _has_placeholder_energy(rows: np.ndarray, judged: np.ndarray) -> np.ndarray:
    energies, marks = rows["energy"], np.zeros(len(rows), dtype=bool)
    values, counts = np.unique(energies[judged], return_counts=True)
    is_near = np.diff(values) < _COARSEST_ROUNDING
    beside = np.maximum(np.append(counts[1:] * is_near, 1), np.append(1, counts[:-1] * is_near)).clip(min=1)
    is_piled = counts >= beside * np.where((values == 0) | (len(values) == 1), _PILE_AT_ZERO, _PILE)
    for value in values[is_piled][np.argsort(-counts[is_piled])][:_MOST_VALUES]:
        sharing = np.flatnonzero(judged & (energies == value))
        # Relative energies are zero once for each formula, and atoms that are far apart do share an energy.
        formulas, which, times = np.unique(rows["formula"][sharing], return_inverse=True, return_counts=True)
        is_origin = (times == 1) & np.isin(formulas, rows["formula"][judged & (energies != value)])
        telling = rows[sharing[~is_origin[which] & ~rows["is_apart"][sharing]]]
        variety = _variety(telling) if values.any() else len(np.unique(telling["fingerprint"]))
        marks[sharing] = variety >= _FEWEST_FRAMES
    return marks


def without_placeholders(frame: Frame, number: int, placeholders: Mapping[str, np.ndarray]) -> Frame:
    """`placeholders` are masks [frames] by label. Of the forces only the zeros go, by a weight."""
    for label in (label for label, marks in placeholders.items() if marks[number]):
        if label == "forces" and (moves := frame.label(label).any(axis=1)).any():
            weights = (np.transpose(frame.arrays.get(_WEIGHTS, 1.0)) * moves).T
            frame = dataclasses.replace(frame, arrays=frame.arrays | {_WEIGHTS: weights})
        else:
            frame = frame.without(label)
    return frame
