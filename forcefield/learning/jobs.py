"""Labels from elsewhere: the structures go out as files, and any code's outputs are matched to them."""

import dataclasses
import io
import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import ase.io
import numpy as np
from ase import Atoms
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
_SAME = 0.01  # Å, roughly: far above the rounding of an output, and below the effect of any rattling


def job_text(atoms: Atoms) -> str:
    """Extended XYZ with the state and the initial moments, and without constraints, which hide forces."""
    bare = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
    bare.info = {key: atoms.info[key] for key in ("charge", "spin") if key in atoms.info}
    bare.arrays |= {key: each for key, each in atoms.arrays.items() if key.startswith("initial_")}
    ase.io.write(stream := io.StringIO(), bare, "extxyz")
    return stream.getvalue()


def update_jobs(folder: Path, texts: Mapping[str, str], waiting: list[str]) -> list[Path]:
    """Only the `waiting` ones stay. A file that the user has changed is neither replaced nor removed."""
    folder.mkdir(exist_ok=True)
    paths = {name: folder / f"{name}.xyz" for name in texts}
    for name, path in paths.items():
        if name in waiting and not path.exists():
            write_text(path, texts[name])
        elif name not in waiting and path.is_file() and path.read_bytes() == texts[name].encode():
            path.unlink()
    return [paths[name] for name in waiting]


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

    def labels_in(self, folder: Path) -> Iterator[tuple[str, Frame]]:
        """With their jobs' names. What is of no use is named, but for the other files of a job's folder."""
        paths = (each for each in sorted(folder.rglob("*")) if each.is_file())
        unread, fruitful = {}, set()
        with said_once():
            for path in (each for each in paths if not each.name.startswith(".")):
                try:
                    for name, label in self._labels_of(path):
                        fruitful.add(path.parent)
                        yield name, label
                except InputError as error:
                    unread[path] = error
        for path, reason in unread.items():
            if path.parent == folder or path.parent not in fruitful:
                logger.warning("Left out: %s", reason)

    def _labels_of(self, path: Path) -> Iterator[tuple[str, Frame]]:
        """A relaxation counts with its first step."""
        faults, has_match = [], False
        for entry in iter_labelled(Source(path, self._options)):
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
        geometry = {"positions": result.positions[order], "cell": result.cell, "pbc": result.pbc}
        labels = {"energy": result.energy, "forces": result.forces[order], "stress": result.stress}
        arrays = {key: each for key, each in asked.arrays.items() if key == SITE}
        return name, dataclasses.replace(asked, **geometry, **labels, arrays=arrays)  # type: ignore[arg-type]


def _surroundings(frame: Frame) -> np.ndarray:
    """[atoms, 4]: each atom's element and sums over its neighbours, which no rigid motion changes."""
    pairs = find_neighbors(frame.positions, frame.cell, frame.pbc, _CUTOFF)
    depths = _CUTOFF - np.linalg.norm(pairs.vectors, axis=1)
    terms = depths, depths * np.cos(frame.numbers[pairs.senders]), depths**2 / 2
    sums = [np.bincount(pairs.receivers, each, len(frame.numbers)) for each in terms]
    return np.column_stack([frame.numbers, *sums])
