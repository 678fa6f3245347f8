"""MACE, with the defaults of its training command apart from the number of channels."""

import time
from collections.abc import Sequence
from typing import Any

import ase.io
import mace  # noqa: F401 - goes before e3nn, whose import it mends
import numpy as np
import torch
from ase import Atoms
from e3nn import o3
from mace import data, modules, tools
from mace.calculators import MACECalculator
from torch import Tensor

from contenders import TIMED_CUTOFF
from contenders.training import Scales

_TRAINED_CHANNELS = 32  # 128 would finish too few steps in minutes


def network(scales: Scales, channels: int) -> torch.nn.Module:
    return modules.ScaleShiftMACE(
        r_max=scales.cutoff,
        num_bessel=8,
        num_polynomial_cutoff=5,
        max_ell=3,
        interaction_cls_first=modules.RealAgnosticInteractionBlock,
        interaction_cls=modules.RealAgnosticResidualInteractionBlock,
        num_interactions=2,
        num_elements=len(scales.numbers),
        hidden_irreps=o3.Irreps(f"{channels}x0e+{channels}x1o"),
        MLP_irreps=o3.Irreps("16x0e"),
        atomic_energies=np.zeros(len(scales.numbers)),
        avg_num_neighbors=scales.neighbors,
        atomic_numbers=scales.numbers,
        correlation=3,
        gate=torch.nn.functional.silu,
        radial_MLP=[64, 64, 64],
        atomic_inter_scale=scales.force,
        atomic_inter_shift=0.0,
    )


def build(frames: Sequence[Atoms], size: str) -> Any:
    return MACECalculator(models=network(Scales.of(frames, TIMED_CUTOFF), int(size)), default_dtype="float32")


class Learner:
    def __init__(self, scales: Scales, channels: int = _TRAINED_CHANNELS) -> None:
        self.model = network(scales, channels)
        self._elements, self._cutoff = tools.AtomicNumberTable(scales.numbers), scales.cutoff

    def prepare(self, atoms: Atoms) -> Any:
        return data.AtomicData.from_config(data.config_from_atoms(atoms), self._elements, self._cutoff)

    def predict(self, batch: list[Any]) -> tuple[Tensor, Tensor]:
        inputs = (
            tools.torch_geometric.Batch.from_data_list(batch)
            .to(next(self.model.parameters()).device)
            .to_dict()
        )
        outputs = self.model(inputs, training=self.model.training)
        return outputs["energy"], outputs["forces"]


def step_seconds(path: str, batch_size: int, device: str, steps: int) -> float:
    """The median for 128 channels, leaving out the first third. Neighbour lists are not counted."""
    frames = [atoms for atoms in ase.io.iread(path) if len(atoms) > 1]
    learner, durations = Learner(Scales.of(frames, TIMED_CUTOFF), 128), []
    optimizer = torch.optim.Adam(learner.model.to(device).parameters(), amsgrad=True)
    for picks in np.random.default_rng(0).integers(len(frames), size=(steps, batch_size)):
        batch, began = [learner.prepare(frames[at]) for at in picks], time.perf_counter()
        optimizer.zero_grad()
        energies, forces = learner.predict(batch)
        labels = torch.from_numpy(np.concatenate([frames[at].get_forces() for at in picks])).to(forces)
        (loss := (forces - labels).norm(dim=1).mean() + 0.01 * energies.abs().mean()).backward()
        optimizer.step()
        loss.item()  # waits for the GPU
        durations.append(time.perf_counter() - began)
    return float(np.median(durations[steps // 3 :]))
