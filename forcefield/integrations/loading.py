"""The arguments that all bridges share."""

import os
from typing import Literal

import torch

from forcefield.device import chosen_device
from forcefield.errors import InputError
from forcefield.modelfile import load
from forcefield.potential import Potential
from forcefield.schema import convert

Precision = Literal["float32", "float64"]
SKIN = 0.5  # Å, of a neighbour list that is kept between steps


def fixed_potential(
    model: str | os.PathLike[str] | None, dtype: Precision, device: str | torch.device
) -> Potential:
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be the path of a model file, not {type(model).__name__}.")
    precision = convert(str(dtype).removeprefix("torch."), Precision, "dtype")
    return load(model).to(chosen_device(device), getattr(torch, precision)).requires_grad_(False)
