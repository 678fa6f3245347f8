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
    if len(_distinct(rows[marks])) < _FEWEST_FRAMES:  # one cell may have been relaxed
        marks &= (rows["largest_force"] > 0) | (atoms >= 0)
    yield from marked("warning", "zero_stress", marks, message, label="stress")


def _distinct(rows: np.ndarray) -> np.ndarray:
    """Those that differ by more than a symmetry or the last steps of a relaxation."""
    traits = [rows["formula"], rows["ratio"] / 0.002, rows["volume"] / 0.05, rows["typical_force"] / 0.02]
    return rows[np.unique(np.nan_to_num(np.column_stack(traits)).round(), axis=0, return_index=True)[1]]


def _has_placeholder_energy(rows: np.ndarray, judged: np.ndarray) -> np.ndarray:
    energies, marks = rows["energy"], np.zeros(len(rows), dtype=bool)
    values, counts = np.unique(energies[judged], return_counts=True)
    is_near = np.diff(values) < _COARSEST_ROUNDING
    beside = np.maximum(np.append(counts[1:] * is_near, 1), np.append(1, counts[:-1] * is_near)).clip(min=1)
    is_piled = counts >= beside * np.where((values == 0) | (len(values) == 1), _PILE_AT_ZERO, _PILE)
    for value in values[is_piled][np.argsort(-counts[is_piled])][:_MOST_VALUES]:
        own = rows[sharing := judged & (energies == value)]
        own = _distinct(own) if values.any() else own[np.unique(own["fingerprint"], return_index=True)[1]]
        # Relative energies are zero once for each formula, as are formation energies of relaxed elements.
        _, which, times = np.unique(own["formula"], return_inverse=True, return_counts=True)
        is_origin = own["is_pure"] & ~(own["largest_force"] > _UNRELAXED) & (value == 0) & values.any()
        is_origin |= np.isin(own["formula"], rows["formula"][judged & ~sharing])
        is_telling = ~(is_origin & (times[which] == 1)) & ~own["is_apart"]  # far atoms do share an energy
        marks[sharing] = is_telling.sum() >= _FEWEST_FRAMES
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
