"""The contract between a network and everything else."""

import copy
import dataclasses
import math
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from forcefield.data.batch import Batch, Graph
from forcefield.data.frame import Frame
from forcefield.data.neighbors import find_neighbors
from forcefield.data.properties import FIELDS, PROPERTIES, UNCERTAINTIES
from forcefield.errors import InputError

# These are never heads.
_DERIVED = (
    *FIELDS,
    *UNCERTAINTIES,
    "energies",
    "stresses",
    "auto_limits",
    "too_uncertain",
    "whitened_features",
)


class Derivatives(NamedTuple):
    """A network's outputs, and the gradient of the sum of its energies, in eV and Å."""

    outputs: dict[str, Tensor]  # "energies" [atoms], and the heads
    by_vectors: Tensor  # [edges, 3]
    by_strain: Tensor | None = None  # [atoms, 9], if a fused network has summed it on the way
    by_positions: Tensor | None = None  # [atoms, 3], beyond the part through the vectors
    by_cells: Tensor | None = None  # [frames, 3, 3], likewise


class Model(nn.Module):
    """A network. A subclass sets `cutoff` and defines `forward`; all else has a default."""

    cutoff: float  # Å, up to which atoms share an edge
    receptive_field: float = math.inf  # Å, as far as an atom's energy depends on others; for parallel LAMMPS
    is_local: bool = True  # otherwise a batch also has its positions, cells and charges
    heads: tuple[str, ...] = ()  # what `forward` gives beside the energies

    def forward(self, batch: Batch) -> Tensor | Mapping[str, Tensor]:
        """Each atom's energy [atoms] in eV, above the reference energy of its element.

        With `heads`, a mapping that has these as "energies". A head is a row of `PROPERTIES`, with a value
        for each atom that is summed if the property is a frame's. Or it is "features" [atoms, ...], in which
        the energy is linear, and which give the model an uncertainty.
        """
        raise InputError(f"{type(self).__name__} must define forward(self, batch).")

    def check(self, frame: Frame) -> None:
        """Raise an `InputError` for a structure that the network cannot describe."""

    def frozen(self) -> Self:
        """The same function, for many calls during which the weights do not change."""
        return copy.deepcopy(self).eval().requires_grad_(False)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        with _Detaching():
            twin.__setstate__(copy.deepcopy(super().__getstate__(), memo))
        return twin

    def with_gradient(self, batch: Batch, wanted: Collection[str] = ()) -> Derivatives:
        """By autograd. The built-in network overrides this, and may leave out heads that are not `wanted`.

        The result can be differentiated again, which is how forces are trained.
        """
        keep = torch.is_grad_enabled() and (
            batch.vectors.requires_grad or any(each.requires_grad for each in self.parameters())
        )
        with torch.inference_mode(False), torch.enable_grad():
            given = {name: each for name, each in vars(batch).items() if isinstance(each, Tensor)}
            own: dict[str, Any] = {name: each.clone() for name, each in given.items() if each.is_inference()}
            names = [name for name in ("vectors", "positions", "cells") if name in given]
            own |= {name: _variable(own.get(name, given[name])) for name in names}
            outputs = checked_outputs(self, dataclasses.replace(batch, **own))
            energy = outputs["energies"][: batch.owned].sum()
            if not energy.requires_grad:
                raise InputError(f"{type(self).__name__} gives energies that autograd cannot differentiate.")
            by_vectors, *others = torch.autograd.grad(
                energy, [own[name] for name in names], create_graph=keep, materialize_grads=True
            )
        outputs = outputs if keep else {name: each.detach() for name, each in outputs.items()}
        return Derivatives(outputs, by_vectors, None, *others)


class BindingModel(Model):
    """A network as a potential holds it. Its energies lie above those of bound atoms, not of free ones."""

    @property
    def bindings(self) -> np.ndarray:
        """[elements] eV, of an atom with all its bonds, relative to a free one."""
        raise NotImplementedError

    def set_bindings(self, bindings: np.ndarray, is_known: np.ndarray) -> None:
        """Both [elements]. A lone atom whose energy `is_known` must then get exactly that."""
        raise NotImplementedError

    def unbound(self, batch: Batch) -> Tensor:
        """[atoms], the fraction of its binding energy that each lacks."""
        raise NotImplementedError

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """The parts [atoms] of its energies that are not learned by the network proper, by name."""
        raise NotImplementedError


class _Detaching(torch.overrides.TorchFunctionMode):
    """torch refuses to copy a tensor inside a graph, such as an activation that a module has kept."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_refused = function is Tensor.__deepcopy__ and not args[0].is_leaf
        return args[0].detach() if is_refused else function(*args, **(kwargs or {}))


def checked_outputs(network: Model, batch: Batch) -> dict[str, Tensor]:
    """What its `forward` gives, by name, once the shapes have been checked."""
    with sdpa_kernel(SDPBackend.MATH):  # the other kinds of attention have no double gradient
        found, name = network(batch), type(network).__name__
    outputs = dict(found) if isinstance(found, Mapping) else {"energies": found}
    if outputs.keys() != {*(asked := ["energies", *network.heads])}:
        raise InputError(f"{name} gives {[*outputs]}, where its heads ask for {asked}.")
    for key, value in outputs.items():
        shape = [*getattr(value, "shape", ())]
        needed = [len(batch.species), *(shape[1:] if key == "features" else PROPERTIES[key].shape)]
        if not isinstance(value, Tensor) or shape != needed:
            raise InputError(f"{name} must give {key} of shape {needed}, one row per atom, not {shape}.")
    return outputs


def probe(network: Model, numbers: np.ndarray) -> dict[str, Tensor]:
    """Its outputs for a fixed cluster of four atoms of these elements, in float32."""
    species = np.arange(4) % len(numbers)
    positions = 0.3 * network.cutoff * np.array([[0, 0, 0], [1, 0, 0], [0.3, 1.1, 0], [0.4, 0.2, 1.2]])
    frame = Frame(numbers[species], positions, np.zeros((3, 3)), np.zeros(3, bool))
    near = find_neighbors(positions, frame.cell, frame.pbc, network.cutoff)
    batch = Batch.of([Graph(frame, species, near, is_local=network.is_local)])
    return checked_outputs(network, dataclasses.replace(batch, vectors=batch.vectors.float()))


def _variable(tensor: Tensor) -> Tensor:
    """A node of its own, so that a gradient by it leaves out what else depends on the same positions."""
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()


def copy_of(network: object) -> Model:
    """A user's network, in float32 on the CPU. Theirs is left as it is."""
    if not isinstance(network, Model):
        raise InputError(
            f"network must be an instance of a subclass of forcefield.Model, not {network!r:.80}."
        )
    name, cutoff, heads = type(network).__name__, getattr(network, "cutoff", None), network.heads
    if not (isinstance(cutoff, Real) and 0 < float(cutoff) <= 20):
        raise InputError(f"{name}.cutoff must be a number of up to 20 Å, not {cutoff!r}.")
    if network.receptive_field < float(cutoff):
        raise InputError(f"{name}.receptive_field must be at least its cutoff, {cutoff} Å.")
    for key in dict(network.named_children()).keys() & vars(Model).keys():
        raise InputError(f"{name}.{key} is a layer, but forcefield.Model uses that name. Rename it.")
    if not isinstance(heads, tuple | list):
        raise InputError(f"{name}.heads must name outputs, like ('dipole',), and cannot be {heads!r:.80}.")
    for key in heads:
        if key in _DERIVED:
            raise InputError(f"{name} cannot have the head '{key}', which is derived from its energies.")
        if key != "features" and key not in PROPERTIES:
            raise InputError(f"{name} has the head '{key}'. Add its row to forcefield/data/properties.py.")
    twin = copy.deepcopy(network).to("cpu", torch.float32)
    twin.cutoff = float(cutoff)
    if any(map(nn.parameter.is_lazy, twin.parameters())):
        probe(twin.eval(), np.array([1]))  # which gives lazy layers their shapes
    return twin
