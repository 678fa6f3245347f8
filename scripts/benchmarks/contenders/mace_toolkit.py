"""MACE, with the defaults of its training command apart from the number of channels."""

from collections.abc import Sequence
from typing import Any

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


def _model(scales: Scales, channels: int) -> torch.nn.Module:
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
    return MACECalculator(models=_model(Scales.of(frames, TIMED_CUTOFF), int(size)), default_dtype="float32")


class Learner:
    def __init__(self, scales: Scales) -> None:
        self.model = _model(scales, _TRAINED_CHANNELS)
        self._elements, self._cutoff = tools.AtomicNumberTable(scales.numbers), scales.cutoff

    def prepare(self, atoms: Atoms) -> Any:
        return data.AtomicData.from_config(data.config_from_atoms(atoms), self._elements, self._cutoff)

    def predict(self, batch: list[Any]) -> tuple[Tensor, Tensor]:
        inputs = tools.torch_geometric.Batch.from_data_list(batch).to_dict()
        outputs = self.model(inputs, training=self.model.training)
        return outputs["energy"], outputs["forces"]
