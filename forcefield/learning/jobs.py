"""Labels from elsewhere: the structures go out as files, and any code's outputs are matched to them."""

import dataclasses
import io
import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import ase.io
import numpy as np
from ase import Atoms
from ase.geometry import find_mic
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from forcefield.analysis.crystal import SITE
from forcefield.data.frame import Frame
from forcefield.data.neighbors import find_neighbors
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_labelled, said_once
from forcefield.data.settings import Source
from forcefield.errors import InputError
from forcefield.storage.files import write_text

logger = logging.getLogger(__name__)

_CUTOFF = 4.0  # Å
_DIGITS = {"energy": 1e-4, "forces": 1e-4, "stress": 1e-5}  # in eV and Å
_SAME = 0.01  # Å, roughly: far above the rounding of an output, and below the effect of any rattling


def _job_text(atoms: Atoms) -> str:
    """Extended XYZ with the state and the initial moments, and without constraints, which hide forces."""
    bare = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
    bare.info = {key: atoms.info[key] for key in ("charge", "spin") if key in atoms.info}
    bare.arrays |= {key: each for key, each in atoms.arrays.items() if key.startswith("initial_")}
    ase.io.write(stream := io.StringIO(), bare, "extxyz")
    return stream.getvalue()


def update_job(path: Path, atoms: Atoms, is_waiting: bool, is_done: bool) -> None:
    """A job's file stays until it has a label. One that the user has changed stays for good."""
    if is_waiting and not path.exists():
        path.parent.mkdir(exist_ok=True)
        write_text(path, _job_text(atoms))
    elif is_done and path.is_file() and path.read_text(errors="replace") == _job_text(atoms):
        path.unlink()


def is_same(first: Frame, second: Frame) -> bool:
    """Whether two labels of one job differ by no more than the digits of two outputs do."""
    pairs = [(first.label(name), second.label(name), limit) for name, limit in _DIGITS.items()]
    return all(a is b if a is None or b is None else np.abs(a - b).max() < limit for a, b, limit in pairs)


class _Job(NamedTuple):
    name: str
    frame: Frame
    surroundings: np.ndarray


class Matcher:
    """A code may reorder, wrap, shift and turn the atoms, and put a molecule into a box."""

    def __init__(self, jobs: Mapping[str, Frame], options: ReadOptions) -> None:
        self._options = options
        self._jobs: dict[bytes, list[_Job]] = defaultdict(list)
        for name, frame in jobs.items():
            self._jobs[np.sort(frame.numbers).tobytes()].append(_Job(name, frame, _surroundings(frame)))

    def labels_in(self, folder: Path) -> dict[str, Frame]:
        """By their jobs' names. What is of no use is named, but for the other files in one job's folder."""
        walk = os.walk(folder, followlinks=True)
        paths = [Path(root, name) for root, _, names in walk for name in sorted(names) if name[0] != "."]
        found, unread, jobs_in = dict[str, Frame](), {}, defaultdict(set)
        with said_once():
            for path in sorted(filter(Path.is_file, paths), key=lambda each: each.stat().st_mtime):
                try:
                    for name, label in self._labels_of(path):
                        if name in found and not is_same(found[name], label):
                            logger.warning("Left out: %s, as %s is newer.", found[name].origin, label.origin)
                        found[name] = label
                        jobs_in[path.parent].add(name)
                except InputError as error:
                    unread[path] = error
        for path, reason in unread.items():
            if path.parent == folder or len(jobs_in[path.parent]) != 1:
                logger.warning("Left out: %s", reason)
        return found

    def _labels_of(self, path: Path) -> Iterator[tuple[str, Frame]]:
        """A relaxation counts with its first step."""
        faults, has_match = [], False
        for entry in iter_labelled(Source(path, self._options), needs_labels=False):
            if isinstance(entry, Frame) and entry.energy is None and entry.forces is None and not has_match:
                raise InputError(f"{path} holds a structure, but no energy or forces.")
            found = self._match(entry) if isinstance(entry, Frame) else str(entry)
            if isinstance(found, tuple):
                has_match = True
                yield found
            elif found:
                faults.append(found)
        for fault in faults:
            logger.warning("Left out: %s", fault)
        if not (has_match or faults):
            logger.warning("Left out: %s is not of a structure that was asked for.", path)

    def _match(self, result: Frame) -> tuple[str, Frame] | str | None:
        """A job's name and its label, or why this result of a job is of no use, or None if it is of none."""
        if not (candidates := self._jobs.get(np.sort(result.numbers).tobytes())):
            return None
        own = _surroundings(result)
        is_near = np.abs(np.array([each.surroundings.mean() for each in candidates]) - own.mean()) < _SAME
        fits = []
        for job in (each for each, near in zip(candidates, is_near, strict=True) if near):
            gaps = cdist(job.surroundings, own, "chebyshev")
            rows, order = linear_sum_assignment(gaps)
            fits.append((gaps[rows, order].max(), job, order))
        if not fits or (best := min(fits, key=lambda each: each[0]))[0] > _SAME:
            return None
        _, (name, asked, _), order = best
        if result.energy is None or result.forces is None:
            return f"{result.origin} lacks the energy or the forces."
        if result.charge != asked.charge:
            return f"{result.origin} has charge {result.charge:g}, but {name} has {asked.charge:g}."
        if not asked.pbc.any() and result.spin_excess != asked.spin_excess:
            return f"{result.origin} has another spin than {name}."
        if not result.force_weights.all():
            return f"{result.origin} lacks the forces on its fixed atoms."
        arrays = {key: each for key, each in asked.arrays.items() if key == SITE}
        label = dataclasses.replace(asked, energy=result.energy, arrays=arrays, origin=result.origin)
        label = dataclasses.replace(label, positions=result.positions[order], forces=result.forces[order])
        if (result.pbc == asked.pbc).all():
            return name, dataclasses.replace(label, cell=result.cell, stress=result.stress)
        moves = label.positions - asked.positions  # in a box, whose stress is no label
        if find_mic(moves - moves[0], result.cell, result.pbc)[1].max() > _SAME:
            return f"{result.origin} is both turned and otherwise periodic than {name}."
        return name, dataclasses.replace(label, positions=asked.positions)


def _surroundings(frame: Frame) -> np.ndarray:
    """[atoms, 4]: each atom's element and sums over its neighbours, which no rigid motion changes."""
    pairs = find_neighbors(frame.positions, frame.cell, frame.pbc, _CUTOFF)
    depths = _CUTOFF - np.linalg.norm(pairs.vectors, axis=1)
    terms = depths, depths * np.cos(frame.numbers[pairs.senders]), depths**2 / 2
    sums = [np.bincount(pairs.receivers, each, len(frame.numbers)) for each in terms]
    return np.column_stack([frame.numbers, *sums])
