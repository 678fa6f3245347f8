"""Training a peer for a fixed time, with our cutoff, batch size, schedule, and loss on energies and forces.

Its clock runs during steps only: importing, neighbour lists and evaluation are free.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import ase.io
import numpy as np
import torch
from ase import Atoms
from ase.neighborlist import neighbor_list
from torch import Tensor

_RATE = 0.02
_WARM_UP = 0.05  # of the budget
_CHECKPOINTS = (0.04, 0.08, 0.15, 0.25, 0.4, 0.6, 0.8, 1.0)  # shares of the budget


@dataclass(frozen=True)
class Scales:
    cutoff: float  # Å
    numbers: list[int]
    neighbors: float  # per atom
    force: float  # eV/Å, root mean square

    @classmethod
    def of(cls, frames: Sequence[Atoms], cutoff: float, force: float = 1.0) -> "Scales":
        numbers = sorted({int(number) for atoms in frames for number in atoms.numbers})
        sample = frames[:: max(len(frames) // 30, 1)]
        edges = sum(len(neighbor_list("i", atoms, cutoff)) for atoms in sample)
        return cls(cutoff, numbers, edges / sum(map(len, sample)), force)


class Learner(Protocol):
    model: torch.nn.Module

    def prepare(self, atoms: Atoms) -> Any: ...

    def predict(self, batch: list[Any]) -> tuple[Tensor, Tensor]:
        """Energies [frames] and forces [atoms, 3], differentiable in training mode."""


def train(
    learner_for: Callable[[Scales], Learner],
    files: dict[str, str],
    seconds: float,
    batch_size: int,
    cutoff: float,
    seed: int,
) -> dict[str, Any]:
    """The number of steps, the validation curve, and the errors on every set but `train`."""
    torch.manual_seed(seed)
    sets = {name: list(ase.io.iread(path)) for name, path in files.items()}
    # Free atoms lie several eV off the fit of the reference energies, and would shift it.
    sets["train"] = [atoms for atoms in sets["train"] if len(atoms) > 1 or atoms.pbc.any()]
    force = np.sqrt(np.mean(np.concatenate([atoms.get_forces() for atoms in sets["train"]]) ** 2))
    scales = Scales.of(sets["train"], cutoff, float(force))
    learner = learner_for(scales)
    references = _fitted(sets["train"], [atoms.get_potential_energy() for atoms in sets["train"]])
    prepared = {name: [(atoms, learner.prepare(atoms)) for atoms in frames] for name, frames in sets.items()}
    optimizer = torch.optim.Adam(learner.model.parameters(), amsgrad=True)

    def loss_of(batch: list[tuple[Atoms, Any]], progress: float) -> Tensor:
        energies, forces = learner.predict([inputs for _, inputs in batch])
        wanted = torch.tensor([atoms.get_potential_energy() - references(atoms) for atoms, _ in batch])
        roots = torch.tensor([len(atoms) ** 0.5 for atoms, _ in batch])
        misfits = forces - torch.from_numpy(np.concatenate([atoms.get_forces() for atoms, _ in batch]))
        energy_loss = (0.07 + 0.93 * progress**4) * ((energies - wanted).abs() / roots).mean()
        return (misfits.norm(dim=1).mean() + energy_loss) / scales.force

    batches = _batches(prepared["train"], batch_size, np.random.default_rng(seed))
    for _ in range(4):  # TorchScript optimises during the first calls
        loss_of(next(batches), 0).backward()
    spent, steps, curve = 0.0, 0, []
    for share in _CHECKPOINTS:
        learner.model.train()
        while (progress := spent / seconds) < share:
            began = time.perf_counter()
            optimizer.param_groups[0]["lr"] = _RATE * min(0.1 + progress / _WARM_UP, 1) * (1 - progress)
            optimizer.zero_grad()
            loss_of(next(batches), progress).backward()
            torch.nn.utils.clip_grad_norm_(learner.model.parameters(), 10.0)
            optimizer.step()
            spent, steps = spent + time.perf_counter() - began, steps + 1
        learner.model.eval()
        curve.append((spent, _errors(learner, prepared["validation"], references)["forces"]["rmse"]))

    sample = prepared["train"][:: max(len(prepared["train"]) // 100, 1)]
    left = [atoms.get_potential_energy() - energy for atoms, energy, _ in _predictions(learner, sample)]
    references = _fitted([atoms for atoms, _ in sample], left)
    errors = {name: _errors(learner, each, references) for name, each in prepared.items() if name != "train"}
    return {"steps": steps, "curve": curve, "errors": errors}


def _fitted(frames: Sequence[Atoms], energies: Sequence[float]) -> Callable[[Atoms], float]:
    """The sum of per-element energies that best gives `energies`."""
    counts = np.array([np.bincount(atoms.numbers, minlength=119) for atoms in frames])
    roots = np.sqrt(counts.sum(axis=1))
    solution = np.linalg.lstsq(counts / roots[:, None], np.array(energies) / roots, rcond=1e-9)[0]
    return lambda atoms: float(solution[atoms.numbers].sum())


def _batches(items: list[Any], size: int, rng: np.random.Generator) -> Iterator[list[Any]]:
    while True:
        order = rng.permutation(len(items))
        for start in range(0, len(order), size):
            yield [items[number] for number in order[start : start + size]]


def _predictions(
    learner: Learner, prepared: list[tuple[Atoms, Any]]
) -> Iterator[tuple[Atoms, float, np.ndarray]]:
    for start in range(0, len(prepared), 8):
        frames, inputs = zip(*prepared[start : start + 8], strict=True)
        energies, forces = (each.detach() for each in learner.predict(list(inputs)))
        for atoms, energy, own in zip(frames, energies, forces.split([*map(len, frames)]), strict=True):
            yield atoms, float(energy), own.numpy()


def _errors(
    learner: Learner, prepared: list[tuple[Atoms, Any]], references: Callable[[Atoms], float]
) -> dict[str, dict[str, float]]:
    """In meV and meV/Å, laid out like our own metrics."""
    misfits: dict[str, list[float]] = {"energy_per_atom": [], "forces": []}
    for atoms, energy, forces in _predictions(learner, prepared):
        misfits["energy_per_atom"].append(
            (energy + references(atoms) - atoms.get_potential_energy()) / len(atoms)
        )
        misfits["forces"] += (forces - atoms.get_forces()).ravel().tolist()
    return {
        name: {"mae": 1e3 * float(np.abs(each).mean()), "rmse": 1e3 * float(np.sqrt(np.square(each).mean()))}
        for name, each in misfits.items()
    }
