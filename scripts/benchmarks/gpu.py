"""On a GPU: a training step beside the reference back end and MACE, and a call on many atoms."""

import argparse
import csv
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import sets
import torch
from ase.build import bulk
from peers import Contender

import forcefield
from forcefield.data import Frame
from forcefield.data.batch import Batch
from forcefield.model.device import chosen_device, moved

_BATCH = 5
_RUNS: dict[str, dict[str, Any]] = {
    "kernels": {},
    "kernels, CUDA graphs": {"training.cuda_graphs": True},
    "reference": {"model.backend": "reference", "training.epochs": 2},
}


def our_step(label: str, training: str, device: torch.device, arguments: argparse.Namespace) -> list[str]:
    """The epochs' validation counts as part of the steps. The memory is the whole run's peak."""
    folder = arguments.output / f"gpu {label}"
    settings = {"data.train": training, "data.test": None, "device": str(device), "output": folder}
    settings |= {"training.batch_size": _BATCH, "training.epochs": arguments.epochs}
    forcefield.train(sets.CONFIGS["acac"], settings | _RUNS[label], overwrite=True)
    with (folder / "log.csv").open() as file:
        step = sets.seconds_per_step([*csv.DictReader(file)])
    return [
        label,
        f"{1e3 * step:.2f}",
        f"{torch.cuda.max_memory_allocated(device) / 1e6:.0f}" if device.type == "cuda" else "–",
    ]


def mace_step(training: str, device: torch.device, arguments: argparse.Namespace) -> list[str]:
    job = {"path": training, "batch_size": _BATCH, "device": str(device), "steps": 3 * arguments.epochs}
    with Contender(
        "mace", arguments.environments, torch.get_num_threads(), arguments.output / "mace.log"
    ) as mace:
        return ["MACE, 128x0e+128x1o", f"{1e3 * mace.ask(job='step', settings=job):.2f}", "–"]


def seconds(call: Callable[[], object]) -> float:
    """The median of ten, after three."""
    durations = []
    for _ in range(13):
        began = time.perf_counter()
        call()
        durations.append(time.perf_counter() - began)
    return sorted(durations[3:])[5]


def large_call(device: torch.device, arguments: argparse.Namespace) -> list[list[str]]:
    model = sets.trained("silicon", arguments, "gpu silicon", {"training.epochs": 1, "device": "cpu"})
    atoms = bulk("Si", cubic=True) * arguments.cells
    atoms.rattle(0.05)
    potential, frame = (
        forcefield.load(model).to(device),
        Frame(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc),
    )
    graph = moved(Batch.of([potential.prepare(frame)]), device)
    frozen = potential.frozen()
    calculator = forcefield.Calculator(model, device=device, max_uncertainty=None, relative_energies=True)
    calls = {
        "with the edges on the device": lambda: frozen.evaluate(graph).forces.cpu(),
        "a whole calculator call": lambda: calculator.calculate(atoms),
    }
    return [
        [f"{len(atoms)} Si atoms, {title}", f"{1e3 * seconds(call):.1f}"] for title, call in calls.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--cells", type=int, nargs=3, default=[25, 25, 20], help="of eight Si atoms")
    parser.add_argument("--environments", type=Path, default=sets.ROOT / "runs" / "peers", metavar="DIR")
    parser.add_argument("--without-mace", action="store_true", help="which is installed from PyPI otherwise")
    arguments = parser.parse_args()

    device, (training, _) = chosen_device(arguments.device), sets.files_of("acac", arguments.data)
    labels = [each for each in _RUNS if device.type == "cuda" or "CUDA" not in each]
    # A process for each, so that none inherits another's memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        steps = [pool.submit(our_step, label, training, device, arguments).result() for label in labels]
    if not arguments.without_mace:
        steps.append(mace_step(training, device, arguments))
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU")
    print(sets.table([f"A step of {_BATCH} acac frames", "ms", "Peak MB"], steps), end="\n\n", flush=True)
    print(sets.table(["Energy and forces", "ms"], large_call(device, arguments)))


if __name__ == "__main__":
    main()
