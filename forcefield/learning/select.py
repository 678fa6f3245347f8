"""Picking uncertain and mutually different frames from a stream.

A frame stands or falls by its few most uncertain atoms. Each pick discounts the atoms that resemble its own,
down to nothing for a copy.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from forcefield.data.frame import Frame
from forcefield.model.potential import Potential

MOST_PICKS = 20_000

_ATOMS_PER_FRAME = 4
_SPARE_CANDIDATES = 2000  # held beyond twice the count, before they are thinned out
_SAME = 1e-4  # the unlikeness below which two atoms count as copies


class _Candidate(NamedTuple):
    frame: Frame
    uncertainties: np.ndarray  # [_ATOMS_PER_FRAME] eV/Å
    species: np.ndarray  # [_ATOMS_PER_FRAME]
    features: np.ndarray  # [_ATOMS_PER_FRAME, features]


def select(
    potential: Potential, pool: Iterable[Frame], count: int, least: float = 0.0, most: float = math.inf
) -> list[Frame]:
    """Up to `count` frames, the best first, each with a column `force_uncertainty`.

    Only those count whose most uncertain atom lies above `least` and below `most`, in eV/Å.
    """
    held: list[_Candidate] = []
    for candidate in _candidates(potential, pool):
        if least < candidate.uncertainties[0] < most:
            held.append(candidate)
        if len(held) >= 2 * count + _SPARE_CANDIDATES:
            held = _pick(held, count)
    return [each.frame for each in _pick(held, count)]


def _candidates(potential: Potential, pool: Iterable[Frame]) -> Iterator[_Candidate]:
    potential.require_uncertainty()
    for frame, result in potential.predict(pool, uncertainty=True, relative_energies=True):
        uncertainties = result.force_uncertainty.copy()
        atoms = np.resize(np.argsort(-uncertainties), _ATOMS_PER_FRAME)
        marked = dataclasses.replace(frame, arrays=frame.arrays | {"force_uncertainty": uncertainties})
        yield _Candidate(marked, uncertainties[atoms], frame.numbers[atoms], result.whitened_features[atoms])


def _pick(candidates: list[_Candidate], count: int) -> list[_Candidate]:
    if not candidates:
        return []
    uncertainties = np.concatenate([each.uncertainties for each in candidates])
    species = np.concatenate([each.species for each in candidates])
    features = np.concatenate([each.features for each in candidates], dtype=np.float64)
    squares, unlikeness = np.square(features).sum(axis=1) + 1e-30, np.ones(len(species))
    picks: list[_Candidate] = []
    while len(picks) < count and (worth := uncertainties * np.sqrt(unlikeness)).any():
        best = int(worth.argmax()) // _ATOMS_PER_FRAME
        picks.append(candidates[best])
        own = slice(best * _ATOMS_PER_FRAME, (best + 1) * _ATOMS_PER_FRAME)
        # |a − b|² / (|a|² + |b|²), which is zero for copies and one at right angles
        gaps = 1 - 2 * (features[own] @ features.T) / (squares[own, None] + squares)
        unlikeness = np.minimum(unlikeness, np.where(species[own, None] == species, gaps, 1).min(axis=0))
        unlikeness[own] = unlikeness[unlikeness < _SAME] = 0
    return picks
