"""Describing a network in symbols, and running that description as fused kernels."""

import functools
import math
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self, cast

import torch
from torch import Tensor, nn

from forcefield.data.batch import Batch
from forcefield.model.base import BindingModel, Derivatives
from forcefield.model.settings import MOST_DESCRIPTORS, Backend
from ops.forms import (
    Buffer,
    Chain,
    Expression,
    Index,
    Key,
    Replay,
    Symbols,
    block_linear,
    form,
    forms,
    gradient,
    rsqrt,
)

Rows = int | Literal["descriptors", "elements", "pairs of groups", "states of elements"]


def activation(x: Expression) -> Expression:
    """Close to SiLU, scaled to keep about unit variance, and free of exponentials."""
    return x * (1 + x * rsqrt(x * x + 1)) * 0.85


@dataclass(frozen=True)
class Weight:
    buffer: Buffer
    std: float  # at the start
    rows: Rows
    shape: tuple[int, ...]  # as stored, whose last two axes are the matrices that SOAP sees


class Builder:
    """A network's inputs, weights, fixed tables and `results`, as symbols. One result is "energies".

    Weights are scaled where they are used, so one learning rate fits all. One that should learn at a
    `multiplier` times that rate is stored divided by it.
    """

    def __init__(
        self,
        describe: Callable,
        settings: Hashable,
        elements: int,
        groups: int,
        states: int,
        descriptors: int,
    ) -> None:
        self._arguments = describe, settings, elements, groups, states, descriptors
        self.elements, self.groups, self.states = elements, groups, states
        self.descriptors = descriptors  # per element; without any, each element has weights of its own alone
        self.weights: dict[str, Weight] = {}
        self.tables: dict[str, Key] = {}
        self.results: dict[str, Buffer] = {}
        self.species, self.is_owned = Buffer("atoms", (1,)), Buffer("atoms", (1,))
        self.species_in_state = Index("atoms")  # the state times the number of elements, plus the species
        self.receivers, self.senders = Index("edges", sorted_into="atoms"), Index("edges")
        self.vectors = Buffer("edges", (3,))
        self._chains: dict[tuple[str, ...], Chain] = {}
        describe(self, settings)

    def __reduce__(self) -> tuple:
        """Copies of a network share it, as buffers are known by identity."""
        return built, self._arguments

    def weight(self, name: str, rows: Rows, *row_shape: int, std: float = 1.0) -> Buffer:
        counts = {
            "elements": self.elements,
            "pairs of groups": self.groups**2,
            "states of elements": self.states * self.elements,
        }
        count = rows if isinstance(rows, int) else counts[rows]
        self.weights[name] = Weight(Buffer(count, row_shape), std, rows, (count, *row_shape))
        return self.weights[name].buffer

    def by_element(self, name: str, *row_shape: int, std: float = 1.0, own: float = 0.0) -> Buffer:
        """A row per element that is linear in its descriptors, so that like elements learn together.

        Where the descriptors are too few to tell all apart, each also has weights of its `own`, times that.
        """
        count, width = self.descriptors, math.prod(row_shape)
        if not count:
            return self.weight(name, "elements", *row_shape, std=std)
        matrix, shape = Buffer(1, (count, width)), row_shape if count < MOST_DESCRIPTORS else (width,)
        self.weights[name] = Weight(matrix, std, "descriptors", (count, *shape))
        descriptors = self.tables.setdefault("descriptors", Buffer(self.elements, (1, count)))
        shared = block_linear(cast(Buffer, descriptors), matrix, [1])
        if not own or count == self.elements:
            return shared
        private = self.weight(f"{name}_own", "elements", width, std=0.0).split(width)
        return form(lambda shared, private: [shared[0] + own * private[0]], shared=shared, private=private)

    def table(self, name: str, rows: str | int, width: int) -> Buffer:
        """Numbers that are not learned. `FusedModel.tables` gives them."""
        self.tables[name] = buffer = Buffer(rows, (width,))
        return buffer

    def index(self, name: str, rows: str | int) -> Index:
        """The same for row numbers."""
        self.tables[name] = index = Index(rows)
        return index

    def linear(self, name: str, x: Buffer, outputs: int, multiplier: float = 1.0) -> Buffer:
        """Mix the channels of `x` [rows, (degree + 1)², channels], with one matrix per degree."""
        segments, inputs = x.row_shape
        blocks = range(1, 2 * round(segments**0.5), 2)
        weight = self.weight(name, len(blocks), inputs, outputs, std=1 / multiplier)
        return block_linear(x, weight, blocks, multiplier * inputs**-0.5)

    def differentiate(self) -> None:
        """Add the gradient of the energies to the results, and that of the owned atoms' alone."""

        def with_strain(slope: Symbols, vector: Symbols) -> list[Symbols]:
            axes = [(i, j) for i in range(3) for j in range(3)]
            return [slope, [(slope[i] * vector[j] + slope[j] * vector[i]) * 0.5 for i, j in axes]]

        energies = self.results["energies"]
        self.results["slopes"] = gradient(energies, self.vectors)
        self.results["by_vectors"], self.results["by_strain"] = forms(
            with_strain,
            slope=self.results["slopes"],
            vector=self.vectors,
            into=(None, self.receivers),
        )
        owned = form(lambda energy, mask: [energy[0] * mask[0]], energy=energies, mask=self.is_owned)
        self.results |= {"owned_energies": owned, "owned_by_vectors": gradient(owned, self.vectors)}

    def chain(self, names: tuple[str, ...]) -> Chain:
        """The one that gives these results."""
        return self._chains.get(names) or self._chains.setdefault(
            names, Chain([self.results[name] for name in names])
        )


_builders: dict[tuple, Builder] = {}


def built(*arguments: Any) -> Builder:
    """Always the same `Builder` for these arguments, also if two threads ask at once."""
    return _builders.get(arguments) or _builders.setdefault(arguments, Builder(*arguments))


class FusedModel(BindingModel):
    """A network that a `Builder` describes. One chain of kernels gives its energies and their gradient."""

    heads: tuple[str, ...] = ("features",)
    backend: Backend = "auto"

    def __init__(self, builder: Builder, seed: int) -> None:
        super().__init__()
        self.builder = builder
        generator, self.weights = torch.Generator().manual_seed(seed), nn.ParameterDict()
        for name, weight in self.builder.weights.items():
            self.weights[name] = (
                torch.randn(weight.shape, generator=generator, dtype=torch.float32) * weight.std
            )
        self._tables: dict[tuple, dict[str, Tensor]] = {}
        self._frozen: Callable[[tuple[str, ...]], Callable] | None = None

    def tables(self) -> Mapping[str, Any]:
        """The values of the builder's tables. They are asked for again only after `forget_tables`."""
        raise NotImplementedError

    def forget_tables(self) -> None:
        self._tables = {}

    def forward(self, batch: Batch) -> Mapping[str, Tensor]:
        energies, features = self.run(batch, "energies", "features")
        return {"energies": energies.view(-1), "features": features}

    def unbound(self, batch: Batch) -> Tensor:
        return self.run(batch, "unbound")[0][:, 0]

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        return {"priors": self.run(batch, "priors")[0].view(-1)} if "priors" in self.builder.results else {}

    def with_gradient(self, batch: Batch, wanted: Collection[str] = ()) -> Derivatives:
        if not self.is_local:  # the gradient has to wait for what torch adds to the chain's results
            return super().with_gradient(batch, wanted)
        heads = [name for name in self.heads if name in wanted]
        if batch.owned in (None, len(batch.species)):
            energies, *found = self.run(batch, "energies", "by_vectors", "by_strain", *heads)
        else:
            energies, *found = self.run(batch, "owned_energies", "owned_by_vectors", *heads)
        outputs = {name: found.pop() for name in reversed(heads)}
        return Derivatives({"energies": energies.view(-1), **outputs}, *found)

    def frozen(self) -> Self:
        """It computes once all that depends on the weights alone."""
        twin = super().frozen()
        if self.backend != "reference":
            twin._frozen = functools.cache(lambda names: twin.builder.chain(names).frozen(twin.constants()))
        return twin

    def replay(self, names: tuple[str, ...]) -> Replay:
        """Of these results, on the CPU."""
        return self.builder.chain(names).replay(self.constants())

    def run(self, batch: Batch, *names: str) -> tuple[Tensor, ...]:
        """These of the builder's results."""
        inputs = self.inputs(batch, batch.vectors.dtype)
        if self._frozen:
            return self._frozen(names)(inputs)
        return self.builder.chain(names)(self.constants() | inputs, reference=self.backend == "reference")

    def inputs(self, batch: Batch, dtype: torch.dtype) -> dict[Key, Tensor]:
        """What a chain of its results needs of the atoms and the edges."""
        builder = self.builder
        inputs: dict[Key, Tensor] = {
            builder.species: batch.species[:, None].to(dtype),
            builder.receivers: batch.receivers,
            builder.senders: batch.senders,
            builder.vectors: batch.vectors.to(dtype),
        }
        if builder.states > 1:
            states = batch.states.clamp(min=0)[batch.frame_of_atom]
            inputs[builder.species_in_state] = states * builder.elements + batch.species
        if batch.owned is not None:
            places = torch.arange(len(batch.species), device=batch.species.device)
            inputs[builder.is_owned] = (places < batch.owned)[:, None].to(dtype)
        return inputs

    def constants(self) -> dict[Key, Tensor]:
        """The same of its weights and tables."""
        builder, weights, constants = self.builder, self.weights, dict[Key, Any]()
        for name, weight in builder.weights.items():
            own, is_folded = weights[name], weight.rows == "descriptors"
            constants[weight.buffer] = own.view(1, weight.shape[0], -1) if is_folded else own
        like = next(iter(constants.values()))
        if (key := (like.dtype, like.device)) not in self._tables:
            with torch.inference_mode(False):
                tensors = {name: torch.as_tensor(each) for name, each in self.tables().items()}
                self._tables[key] = {
                    name: each.to(like if each.is_floating_point() else like.device)
                    for name, each in tensors.items()
                }
        tables = self._tables[key]
        return constants | {each: tables[name] for name, each in builder.tables.items()}
