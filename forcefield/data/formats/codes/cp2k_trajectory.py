"""CP2K's PROJECT-pos-1.xyz, with the forces, the cell and the output that lie beside it.

PROJECT-1.stress is not read, as in dynamics it includes the kinetic part.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ase.units import Bohr, Hartree

from forcefield.data.formats import text
from forcefield.data.formats.codes import HEAD, cp2k, program_of, xyz
from forcefield.data.formats.codes.steps import CUT_OFF, Step, sound_records
from forcefield.data.options import ReadOptions
from forcefield.data.record import Record, logger
from forcefield.errors import InputError
from forcefield.storage.compression import format_suffix, open_text, plain_name

_COMMENT = re.compile(r"\s*i\s*=\s*(\d+),(?:\s*time\s*=\s*\S+,)?\s*E\s*=\s*(\S+)\s*")
_DECIMALS = 10  # of an energy in Hartree, by which a frame is found in the output


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    if re.search(r"(?i)(?<![a-z])(?:frc|forces?|vel|velocities)(?:-\d+)?\.\w+$", plain_name(path).name):
        raise InputError(f"{path} holds CP2K's forces or velocities. Give only the file PROJECT-pos-1.xyz.")
    return sound_records(path, _steps(path))


def _steps(path: Path) -> Iterator[Step]:
    name = re.fullmatch(r"(.*)-pos(-.*)\.xyz", plain_name(path).name)
    project, run = name.groups() if name else (plain_name(path).stem, "")
    beside = {plain_name(each).name: each for each in sorted(path.parent.iterdir(), reverse=True)}
    logged, has_moving_cell = _logged(path.parent, project)
    first = next(iter(logged.values()), None)
    cells = _cells(beside.get(f"{project}{run}.cell"))
    if not cells and (not first or has_moving_cell):
        raise InputError(
            f"{path} is a trajectory of CP2K, which does not hold the cell. Put {project}{run}.cell beside "
            "it or, if the cell is fixed, the run's output as *.out or *.log."
        )
    if not first:
        message = "%s: no output of CP2K lies beside it, so it is taken as converged, neutral and periodic."
        logger.warning(message, path)
    forces = xyz.blocks(beside[key]) if (key := f"{project}-frc{run}.xyz") in beside else iter(())
    waiting = next(forces, None)
    for block in xyz.blocks(path):
        number, energy = _title(block)
        step = Step(block.origin, block.numbers, block.vectors, np.zeros((3, 3)), np.ones(3, bool))
        if job := logged.get(round(energy, _DECIMALS)):
            step.info, step.arrays = {**job.info}, {**job.arrays}
            step.fault = None if job.fault == CUT_OFF else job.fault
        if job := job or first:
            step.cell, step.pbc = job.cell, job.pbc
            step.info |= {key: job.info[key] for key in ("charge", "spin") if key in job.info}
        step.info["energy"] = energy * Hartree
        step.info.pop("later", None)
        if known := cells.get(number) or cells.get(None):
            step.cell = known.pop(0) if len(known) > 1 else known[0]  # a restart repeats steps
        elif cells:
            step.fault = "the cell is not in the file of cells"
        while waiting and _title(waiting)[0] < number:  # the files may have different strides
            waiting = next(forces, None)
        if waiting and _title(waiting)[0] == number:
            if _title(waiting)[1] != energy or not np.array_equal(waiting.numbers, block.numbers):
                raise InputError(f"{waiting.origin} has another energy or other atoms than {block.origin}.")
            step.arrays["forces"], waiting = waiting.vectors * (Hartree / Bohr), next(forces, None)
        if len(step.arrays.get("forces", block.numbers)) != len(block.numbers):
            raise InputError(f"{block.origin} has another number of atoms than the forces in the output.")
        moves = np.asarray(step.arrays.get("forces", np.zeros((1, 3))).any(axis=1))
        if moves.any() and not moves.all():
            step.arrays["move_mask"] = moves  # CP2K zeroes the forces on fixed atoms
        yield step


def _title(block: xyz.Block) -> tuple[int, float]:
    """The step's number, and its energy in Hartree."""
    if not (match := _COMMENT.fullmatch(block.comment)):
        raise InputError(f"{block.origin}: the comment line is not CP2K's 'i = ..., E = ...'.")
    return int(match[1]), text.table([(2, [match[2]])], 1, block.origin).item()


def _cells(path: Path | None) -> dict[int | None, list[np.ndarray]]:
    """By step, and under None if the cell never changes."""
    cells: dict[int | None, list[np.ndarray]] = defaultdict(list)
    table = text.table([*text.split_lines(path)] if path else [], 12, str(path))
    if path and not len(table):
        raise InputError(f"{path} holds no cells.")
    for row in table:
        cells[row[0]].append(row[2:11].reshape(3, 3))
    if len(table) > 1 and (table[:, 2:11] == table[0, 2:11]).all():
        cells[None] = [table[0, 2:11].reshape(3, 3)]
    return cells


def _logged(folder: Path, project: str) -> tuple[dict[float, Step], bool]:
    """The steps in this project's outputs by their energy, and whether the cell moves."""
    steps: dict[float, Step] = {}
    has_moving_cell = False
    for path in sorted(folder.iterdir()):
        if format_suffix(path) not in (".out", ".log") or not path.is_file():
            continue
        with open_text(path) as stream:
            head = stream.read(HEAD)
        named = re.search(r"GLOBAL\| Project name\s+(\S+)", head)
        if program_of(head) == "cp2k" and (not named or Path(named[1]).name == project):
            log = cp2k.Log(path)
            with_energy = (step for step in log.steps() if "energy" in step.info)
            steps |= {round(step.info["energy"] / Hartree, _DECIMALS): step for step in with_energy}
            has_moving_cell |= log.has_moving_cell
    return steps, has_moving_cell
