"""NequIP with three layers of 32 features up to degree two, not compiled."""

from collections.abc import Sequence
from typing import Any

from ase import Atoms
from ase.data import chemical_symbols
from nequip.integrations.ase import NequIPCalculator
from nequip.integrations.utils import basic_transforms
from nequip.model import NequIPGNNModel
from nequip.utils.global_state import set_global_state

from contenders import TIMED_CUTOFF
from contenders.scales import Scales


def build(frames: Sequence[Atoms], size: str) -> Any:
    set_global_state()
    scales = Scales.of(frames, TIMED_CUTOFF)
    symbols = [chemical_symbols[number] for number in scales.numbers]
    transforms = basic_transforms({}, scales.cutoff, symbols, {symbol: symbol for symbol in symbols})
    model = NequIPGNNModel(
        seed=0,
        model_dtype="float32",
        type_names=symbols,
        r_max=scales.cutoff,
        num_layers=3,
        l_max=2,
        parity=False,
        num_features=int(size),
        radial_mlp_depth=2,
        radial_mlp_width=64,
        avg_num_neighbors=scales.neighbors,
        per_type_energy_scales=1.0,
        per_type_energy_shifts=0.0,
    )
    return NequIPCalculator(model.eval(), "cpu", transforms=transforms)
