"""NequIP with three layers of 32 features up to degree two, not compiled."""

from collections.abc import Sequence
from typing import Any

import torch
from ase import Atoms
from ase.data import chemical_symbols
from nequip.data import AtomicDataDict, from_ase
from nequip.integrations.ase import NequIPCalculator
from nequip.integrations.utils import basic_transforms
from nequip.model import NequIPGNNModel
from nequip.utils.global_state import set_global_state
from torch import Tensor

from contenders import TIMED_CUTOFF
from contenders.training import Scales


class Learner:
    def __init__(self, scales: Scales, features: int = 32) -> None:
        set_global_state()
        symbols = [chemical_symbols[number] for number in scales.numbers]
        self.transforms = basic_transforms({}, scales.cutoff, symbols, {symbol: symbol for symbol in symbols})
        self.model: torch.nn.Module = NequIPGNNModel(
            seed=0,
            model_dtype="float32",
            type_names=symbols,
            r_max=scales.cutoff,
            num_layers=3,
            l_max=2,
            parity=False,
            num_features=features,
            radial_mlp_depth=2,
            radial_mlp_width=64,
            avg_num_neighbors=scales.neighbors,
            per_type_energy_scales=scales.force,
            per_type_energy_shifts=0.0,
        )

    def prepare(self, atoms: Atoms) -> Any:
        inputs = from_ase(Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc))
        for transform in self.transforms:
            inputs = transform(inputs)
        return inputs

    def predict(self, batch: list[Any]) -> tuple[Tensor, Tensor]:
        outputs = self.model(AtomicDataDict.batched_from_list([dict(each) for each in batch]))
        return outputs["total_energy"].view(-1), outputs["forces"]


def build(frames: Sequence[Atoms], size: str) -> Any:
    learner = Learner(Scales.of(frames, TIMED_CUTOFF), int(size))
    return NequIPCalculator(learner.model.eval(), "cpu", transforms=learner.transforms)
