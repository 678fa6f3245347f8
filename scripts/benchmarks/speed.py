"""On one core: calls and training steps beside an earlier commit's, and the presets' share of the peak."""

import argparse
import csv
import functools
import io
import logging
import os
import subprocess
import sys
import tarfile
import timeit
from pathlib import Path

import ase.io
import sets
import torch
from ase import Atoms
from ase.build import bulk
from contenders.forcefield_toolkit import barely_trained
from peers import Contender
from scaling import call_seconds

import forcefield
from forcefield.data.neighbors import find_neighbors
from forcefield.model.programs import network_program
from forcefield.model.settings import PRESETS
from ops.forms.cpu.linear_kernel import LinearShape
from ops.forms.cpu.schedule import Number
from ops.forms.expression import Expression, Kind
from ops.forms.program import Program
from ops.kernels.compiler import Kernel, Recipe, host
from ops.kernels.writer import Lanes, Writer

_EPOCHS = {"acac": 6, "silicon": 3, "aspirin": 1}
_PEAK_TURNS = 5_000_000


def silicon(cells: int) -> Atoms:
    atoms = bulk("Si", cubic=True) * cells
    atoms.rattle(0.05)
    return atoms


def step_seconds(source: Path, name: str, data: Path, folder: Path) -> float:
    settings = {
        "data.train": sets.files_of(name, data)[0],
        "data.test": None,
        "training.epochs": _EPOCHS[name],
    }
    command = [sys.executable, *sets.train_command(name, folder, settings), "--overwrite"]
    environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}
    subprocess.run(command, cwd=source, env=environment, check=True, capture_output=True)
    with (folder / "log.csv").open() as file:
        return sets.seconds_per_step(log) if len(log := [*csv.DictReader(file)]) > 1 else 0.0


def release(arguments: argparse.Namespace) -> None:
    folder, sources = arguments.output, {"old": arguments.output / arguments.commit, "new": sets.ROOT}
    archive = subprocess.check_output(["git", "archive", arguments.commit], cwd=sets.ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(sources["old"], filter="data")

    def steps(name: str) -> list[sets.Timer]:
        runs = ((source, name, arguments.data, folder / f"{name}-{age}") for age, source in sources.items())
        return [functools.partial(step_seconds, *each) for each in runs]

    print(sets.table(["With `default`, ms", arguments.commit, "Now", "Ratio"], []), flush=True)
    for name in ("acac", "silicon"):
        old_steps, new_steps = steps(name)
        print(
            sets.table_row(sets.compared(f"Training step on {name}", 1e-3, old_steps, new_steps, 3)),
            flush=True,
        )
    for train in steps("aspirin"):
        train()
    aspirin = forcefield.data.read(sets.files_of("aspirin", arguments.data)[0])[0].to_atoms()
    cases = {"216 Si atoms": (silicon(3), "silicon"), "8 Si atoms": (silicon(1), "silicon")}
    start = functools.partial(Contender, "forcefield", folder, 1, folder / "contenders.log")
    with start(sources["old"]) as old, start(sources["new"]) as new:
        for title, (atoms, name) in (cases | {"aspirin": (aspirin, "aspirin")}).items():
            ase.io.write(path := folder / f"{len(atoms)}.xyz", atoms)
            job = {"job": "time", "structure": str(path), "seconds": 0.2}
            first, second = (
                functools.partial(each.ask, **job, size=str(folder / f"{name}-{age}" / "model.safetensors"))
                for age, each in (("old", old), ("new", new))
            )
            print(sets.table_row(sets.compared(f"Call on {title}", 1e-3, first, second, 15)), flush=True)


def operations(part: object) -> int:
    """The sums and products of one item of a kernel. A guarded form skips most items, and counts for none."""
    if isinstance(part, LinearShape):
        return 2 * sum(part.blocks) * part.inputs * part.outputs
    if not isinstance(part, Program) or part.guard is not None:
        return 0
    is_wide, count = dict[Expression, bool](), 0
    for node in part.order(range(len(part.outputs))):
        is_load = node.kind == Kind.LOAD
        is_wide[node] = (
            part.inputs[node.data[0]].channelled if is_load else any(map(is_wide.get, node.arguments))
        )
        count += (node.kind in (Kind.ADD, Kind.MULTIPLY)) * (part.channels if is_wide[node] else 1)
    summed = (
        each
        for output, own in zip(part.outputs, part.formulas, strict=True)
        for each in own
        if output.index is not None
    )
    return count + sum(part.channels if is_wide[each] else 1 for each in summed)


def peak() -> float:
    """Operations per second in float32, of nothing but fused multiply-adds on the widest vectors."""
    writer, lanes = Writer(), Lanes.widest(torch.float32, host())
    sums, numbers = (
        [writer.variable(lanes) for _ in range(12)],
        writer.argument("ptr"),
    )  # so many that none waits
    factor = writer.load(lanes, numbers)
    for at, each in enumerate(sums):
        writer.store(lanes, lanes.constant(at), each)
    with writer.loop(0, _PEAK_TURNS):
        for each in sums:
            writer.accumulate(lanes, writer.multiply(lanes, writer.load(lanes, each), factor), each)
    for each in sums:
        writer.store(lanes, writer.load(lanes, each), numbers, is_volatile=True)
    kernel, zeros = Kernel(writer.source()), torch.zeros(lanes.count)
    seconds = min(timeit.repeat(lambda: kernel(zeros.zero_().data_ptr()), number=1, repeat=10))
    return 2 * lanes.count * len(sums) * _PEAK_TURNS / seconds


def arithmetic(arguments: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    atoms, rows = silicon(3), []
    for preset in PRESETS:
        potential = forcefield.load(
            barely_trained([atoms], arguments.output / preset, {"model.preset": preset})
        )
        edges = len(find_neighbors(atoms.positions, atoms.cell.array, atoms.pbc, potential.cutoff).senders)
        program, sizes, count = network_program(potential.frozen()), {"atoms": len(atoms), "edges": edges}, 0
        assert program is not None
        for kernel, items, *_ in (
            call for stage in program.replay.plans(False).schedule.stages for call in stage
        ):
            if isinstance(kernel, Recipe) and isinstance(items, Number):
                count += sizes.get(str(items.size), 0) * operations(kernel.arguments[0])
        calculator = forcefield.Calculator(potential, max_uncertainty=None, relative_energies=True)
        rate, most = count / min(call_seconds(calculator, atoms, 1) for _ in range(5)), peak()
        cells = count / len(atoms) / 1e3, rate / 1e9, most / 1e9
        rows.append([f"`{preset}`", *(f"{each:.0f}" for each in cells), f"{rate / most:.0%}"])
    print(sets.table(["Preset", "kFLOP per atom", "GFLOP/s", "Peak", "Share"], rows))


def main() -> None:
    parts = {"release": release, "arithmetic": arithmetic}
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--commit", default="494f37b", help="release 0.1.0 by default")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # of made-up labels
    arguments.output = arguments.output.resolve() / "speed"
    arguments.output.mkdir(parents=True, exist_ok=True)
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
