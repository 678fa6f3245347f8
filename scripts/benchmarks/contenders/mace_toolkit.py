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

from contenders import TIMED_CUTOFF
from contenders.scales import Scales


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
        atomic_inter_scale=1.0,
        atomic_inter_shift=0.0,
    )


def build(frames: Sequence[Atoms], size: str) -> Any:
    return MACECalculator(models=network(Scales.of(frames, TIMED_CUTOFF), int(size)), default_dtype="float32")


def step_seconds(path: str, batch_size: int, device: str, steps: int) -> float:
    """The median for 128 channels, leaving out the first third. Neighbour lists are not counted."""
    frames = [atoms for atoms in ase.io.iread(path) if len(atoms) > 1]
    scales, durations = Scales.of(frames, TIMED_CUTOFF), []
    model, elements = network(scales, 128).to(device), tools.AtomicNumberTable(scales.numbers)
    optimizer = torch.optim.Adam(model.parameters(), amsgrad=True)
    for picks in np.random.default_rng(0).integers(len(frames), size=(steps, batch_size)):
        configs = [data.config_from_atoms(frames[at]) for at in picks]
        batch = [data.AtomicData.from_config(each, elements, scales.cutoff) for each in configs]
        began = time.perf_counter()
        optimizer.zero_grad()
        outputs = model(tools.torch_geometric.Batch.from_data_list(batch).to(device).to_dict(), training=True)
        energies, forces = outputs["energy"], outputs["forces"]
        labels = torch.from_numpy(np.concatenate([frames[at].get_forces() for at in picks])).to(forces)
        (loss := (forces - labels).norm(dim=1).mean() + 0.01 * energies.abs().mean()).backward()
        optimizer.step()
        loss.item()  # waits for the GPU
        durations.append(time.perf_counter() - began)
    return float(np.median(durations[steps // 3 :]))
