"""Picking uncertain and mutually different frames from a stream.

A frame stands or falls by its few most uncertain atoms. Each pick discounts the atoms that resemble its own,
down to nothing for a copy.
"""

import logging
import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from tqdm import tqdm

from forcefield.analysis.inputs import Inputs
from forcefield.data.frame import Frame
from forcefield.data.reading import Data
from forcefield.data.writing import without_labels, write_frames
from forcefield.errors import RunError
from forcefield.model.loading import ModelLike, as_potential
from forcefield.model.potential import Potential
from forcefield.storage.schema import convert

logger = logging.getLogger(__name__)

MOST_PICKS = 20_000

_ATOMS_PER_FRAME = 4
_SPARE_CANDIDATES = 2000  # held beyond twice the count, before they are thinned out
_SAME = 1e-4  # the dissimilarity below which two atoms count as copies


class _Candidate(NamedTuple):
    frame: Frame
    uncertainties: np.ndarray  # [_ATOMS_PER_FRAME] eV/Å
    species: np.ndarray  # [_ATOMS_PER_FRAME]
    features: np.ndarray  # [_ATOMS_PER_FRAME, features]


def select(
    model: ModelLike,
    data: Data,
    count: int,
    *,
    max_uncertainty: float | None = None,
    output: str | os.PathLike[str] | None = None,
    device: str = "auto",
    **options: Any,
) -> list[Atoms]:
    """Up to `count` structures that are most worth labelling, the best first. `output` gets them too.

    Each has the array `force_uncertainty` and the entry `picked_from`, and any labels get "unused_" in front.
    None has a force more uncertain than `max_uncertainty` (eV/Å). The `options` are those of `data.read`.
    """
    inputs = Inputs(select, model, data, options)
    path = None if output is None else inputs.output_for_labelling(output)
    count = convert(count, int, "count", (1, MOST_PICKS))
    limit = convert(max_uncertainty, float | None, "max_uncertainty", (0, math.inf))
    potential, most = as_potential(model, device=device), math.inf if limit is None else limit
    with tqdm(inputs.frames(), unit=" frames", delay=2, disable=None) as pool:
        picks = [*map(without_labels, select_frames(potential, pool, count, most=most))]
    if not picks:
        reason = "each has no two atoms within the cutoff, or exceeds --max-uncertainty"
        raise RunError(f"no frame was picked: {reason}.")
    if len(picks) < count:
        reason = "Any others are copies, free atoms or above --max-uncertainty."
        logger.warning("The pool gives only %d of %d frames. %s", len(picks), count, reason)
    if path:
        write_frames(path, picks)
        logger.info("Wrote %s", path)
    return [replace(each, info=each.info | {"picked_from": each.origin}).to_atoms() for each in picks]


def select_frames(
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
        marked = replace(frame, arrays=frame.arrays | {"force_uncertainty": uncertainties})
        yield _Candidate(marked, uncertainties[atoms], frame.numbers[atoms], result.whitened_features[atoms])


def _pick(candidates: list[_Candidate], count: int) -> list[_Candidate]:
    if not candidates:
        return []
    uncertainties = np.concatenate([each.uncertainties for each in candidates])
    species = np.concatenate([each.species for each in candidates])
    features = np.concatenate([each.features for each in candidates], dtype=np.float64)
    squares, dissimilarity = np.square(features).sum(axis=1) + 1e-30, np.ones(len(species))
    picks: list[_Candidate] = []
    while len(picks) < count and (worth := uncertainties * np.sqrt(dissimilarity)).any():
        best = int(worth.argmax()) // _ATOMS_PER_FRAME
        picks.append(candidates[best])
        own = slice(best * _ATOMS_PER_FRAME, (best + 1) * _ATOMS_PER_FRAME)
        # |a − b|² / (|a|² + |b|²), which is zero for copies and one at right angles
        gaps = 1 - 2 * (features[own] @ features.T) / (squares[own, None] + squares)
        dissimilarity = np.minimum(
            dissimilarity, np.where(species[own, None] == species, gaps, 1).min(axis=0)
        )
        dissimilarity[own] = dissimilarity[dissimilarity < _SAME] = 0
    return picks
