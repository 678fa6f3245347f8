"""CP2K's PROJECT-pos-1.xyz, with the forces, the cell and the output that lie beside it.

PROJECT-1.stress is not read, as in dynamics it includes the kinetic part.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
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
_DIGIT = 1e-10  # Hartree; the last of a frame's energy, by which it is found in the output
_RESTART_CELL = re.compile(r"&CELL *\n *A (.*)\n *B (.*)\n *C (.*)\n([^&]*)&")


def iter_records(path: Path, options: ReadOptions) -> Iterator[Record]:
    if re.search(r"(?i)(?<![a-z])(?:frc|forces?|vel|velocities)(?:-\d+)?\.\w+$", plain_name(path).name):
        raise InputError(f"{path} holds CP2K's forces or velocities. Give only the file PROJECT-pos-1.xyz.")
    return sound_records(path, _steps(path))


def _steps(path: Path) -> Iterator[Step]:
    name = re.fullmatch(r"(.*)-pos(-.*)\.(?i:xyz)", plain_name(path).name)
    project, run = name.groups() if name else (plain_name(path).stem, "")
    files = sorted(path.parent.iterdir(), reverse=True)
    beside = {plain_name(each).stem + format_suffix(each): each for each in files}
    logged, has_moving_cell = _logged(path.parent, project)
    first = next(iter(logged.values()), None)
    cells = _cells(beside.get(f"{project}{run}.cell"))
    if first and not first.cell.any() and (restart := beside.get(f"{project}{run}.restart")):
        _take_cell(restart, logged.values())  # PRINT_LEVEL LOW does not print it
    if not cells and (not first or has_moving_cell or not first.cell.any()):
        raise InputError(
            f"{path} is a trajectory of CP2K, which does not hold the cell. Put {project}{run}.cell beside "
            f"it or, if the cell is fixed, the run's output as *.out or *.log, with {project}{run}.restart "
            "if PRINT_LEVEL was LOW."
        )
    if not first:
        message = "%s: no output of CP2K lies beside it, so it is taken as converged, neutral and periodic."
        logger.warning(message, path)
    forces = xyz.blocks(beside[key]) if (key := f"{project}-frc{run}.xyz") in beside else iter(())
    waiting, unlogged = next(forces, None), 0
    for block in xyz.blocks(path):
        number, energy = _title(block)
        step = Step(block.origin, block.numbers, block.vectors, np.zeros((3, 3)), np.ones(3, bool))
        digits = np.round(energy / _DIGIT)  # the output has more, which may round the other way
        job = logged.get(digits) or logged.get(digits - 1) or logged.get(digits + 1)
        unlogged += not job
        if job:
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
    if first and unlogged:
        logger.warning("%s: %d frame(s) are in no output beside it, and count as converged.", path, unlogged)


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


def _take_cell(restart: Path, steps: Iterable[Step]) -> None:
    """From the input that CP2K writes for a restart. ASE's reader lacks PERIODIC, and hangs at a cut."""
    with open_text(restart) as stream:
        content = stream.read()
    if not (match := _RESTART_CELL.search(content)):
        raise InputError(f"{restart} is cut off or damaged before the end of its &CELL.")
    line = content.count("\n", 0, match.start(1)) + 1
    cell = text.table([*enumerate(map(str.split, match.groups()[:3]), line)], 3, str(restart))
    axes = stated[1] if (stated := re.search(r"PERIODIC +(\w+)", match[4])) else "XYZ"
    for step in steps:
        step.cell, step.pbc = cell, np.array([axis in axes for axis in "XYZ"])


def _logged(folder: Path, project: str) -> tuple[dict[float, Step], bool]:
    """The steps in this project's outputs by their energy in `_DIGIT`, and whether the cell moves."""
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
            steps |= {np.round(step.info["energy"] / Hartree / _DIGIT): step for step in with_energy}
            has_moving_cell |= log.has_moving_cell
    return steps, has_moving_cell
