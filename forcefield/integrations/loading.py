"""The arguments that all bridges share."""

import copy
import os
from typing import Literal

import torch

from forcefield.device import chosen_device
from forcefield.errors import InputError
from forcefield.modelfile import load
from forcefield.potential import Potential
from forcefield.schema import convert

ModelLike = str | os.PathLike[str] | Potential
Precision = Literal["float32", "float64"]
SKIN = 0.5  # Å, of a neighbour list that is kept between steps


def fixed_potential(model: ModelLike | None, dtype: Precision, device: str | torch.device) -> Potential:
    """The caller's own `Potential` is left as it is."""
    if not isinstance(model, str | os.PathLike | Potential):
        raise InputError(f"model must be a model file's path or a Potential, not {type(model).__name__}.")
    precision = convert(str(dtype).removeprefix("torch."), Precision, "dtype")
    potential = copy.deepcopy(model) if isinstance(model, Potential) else load(model)
    return potential.to(chosen_device(device), getattr(torch, precision)).requires_grad_(False)
