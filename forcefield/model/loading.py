"""From what users give as a model to a potential that is ready for use."""

import copy
import os
from typing import Any, Literal

import torch

from forcefield.errors import InputError, as_path
from forcefield.model import files
from forcefield.model.base import Model
from forcefield.model.device import chosen_device
from forcefield.model.long_range.dispersion import check_functional
from forcefield.model.potential import Potential
from forcefield.model.pretrained import catalogue, nqx
from forcefield.model.settings import functional_name
from forcefield.storage.schema import convert

ModelLike = str | os.PathLike[str] | Potential
Precision = Literal["float32", "float64"]


def load(path: str | os.PathLike[str], network: Model | None = None) -> Potential:
    """The model in `path`, or the pretrained one of that name, as a `torch.nn.Module` in float32.

    A file never names code to run, so that of a user's own `network` needs an instance, which is copied.
    """
    if is_pretrained(path):
        if network is not None:
            raise InputError(f"{path} has a network of its own. Leave out `network`.")
        return nqx.read(catalogue.fetch(path) if catalogue.is_name(path) else as_path(path, "path"))
    contents = files.read(file := as_path(path, "path"))
    with files.FORMAT.interpreting(file):
        return Potential.of(contents, network)


def as_potential(
    model: ModelLike | None,
    dtype: Precision | None = None,
    device: str | torch.device = "auto",
    dispersion: str | None = None,
) -> Potential:
    """On that device, with weights that take no gradients. The caller's own `Potential` is left as it is.

    It includes the `dispersion` of that functional once, whether or not the model brings it.
    """
    if not isinstance(model, str | os.PathLike | Potential):
        raise InputError(f"model must be a model file's path or a Potential, not {type(model).__name__}.")
    potential = copy.deepcopy(model) if isinstance(model, Potential) else load(model)
    if dispersion is not None:
        asked, own = functional_name(dispersion, "dispersion"), potential.dispersion
        if own and own != asked:
            raise InputError(f"dispersion must be left out, as the model was trained with that of {own}.")
        potential.dispersion = asked
    if potential.dispersion:
        check_functional(potential.dispersion)
    if dtype is not None:
        potential.to(getattr(torch, convert(str(dtype).removeprefix("torch."), Precision, "dtype")))
    return potential.to(chosen_device(device)).eval().requires_grad_(False)


def is_pretrained(model: object) -> bool:
    """Whether it is the name or the file of a pretrained model."""
    return catalogue.is_name(model) or as_path(model, "path").suffix.lower() == catalogue.SUFFIX


def info(model: ModelLike) -> dict[str, Any]:
    """The header of its file, with its cutoff and its number of parameters. It needs no `network`."""
    if isinstance(model, Potential):
        header, arrays = model.contents()
        header |= {"provenance": model.provenance, "errors": model.errors}
    elif isinstance(model, str | os.PathLike) and is_pretrained(model):
        return info(load(model))
    else:
        header, arrays = files.read(as_path(model, "model"))
        if "network" not in header:
            return info(load(model)) | {"format_version": header["format_version"]}
    weights = (each.size for name, each in arrays.items() if name.startswith("weights."))
    count = header.get("network", {}).get("parameters") or sum(weights)
    return {"cutoff": header["settings"]["cutoff"], "dispersion": None, "parameters": count, **header}
