"""A computation as a graph of steps between symbolic buffers, and its gradient as more of the same."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from ops.kernels.compiler import Recipe

Size = str | int  # a name such as "edges" stands for a number that may change from call to call


@dataclass(frozen=True, eq=False)
class Buffer:
    """A floating-point array [rows, *row_shape]: the sum of what its writers give, or an input if none."""

    rows: Size
    row_shape: tuple[int, ...]
    writers: list[Step] = field(default_factory=list, repr=False)

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    def like(self) -> Buffer:
        return Buffer(self.rows, self.row_shape)

    def view(self) -> View:
        """A row of two axes is [segments, channels]; one of a single axis has no channels."""
        return View(self, self.row_shape[1] if len(self.row_shape) == 2 else 0)

    def split(self, channels: int) -> View:
        """Its rows, cut into segments of this many channels."""
        return View(self, channels)

    def at(self, index: Key, span: int = 1) -> View:
        return self.view().at(index, span)


@dataclass(frozen=True, eq=False)
class Index:
    """An integer input [rows] that picks a row of some buffer for each item.

    One that is `sorted_into` a size picks rows of that size and never falls. Its items can then be cut into
    tiles that have those rows to themselves.
    """

    rows: Size
    sorted_into: str | None = None


Key = Buffer | Index


class View(NamedTuple):
    """How a form reads a buffer."""

    buffer: Buffer
    channels: int  # zero for none
    index: Key | None = None  # type: ignore[assignment]
    span: int = 1

    @property
    def segments(self) -> int:
        return self.buffer.width // max(self.channels, 1)

    def view(self) -> View:
        return self

    def at(self, index: Key, span: int = 1) -> View:
        """For each item, the `span` consecutive rows that start at its `index`."""
        return self._replace(index=index, span=span)


class Launch(NamedTuple):
    """A step's dense tensors on a GPU."""

    items: int
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    indices: Sequence[Tensor]
    overwrite: tuple[bool, ...]  # which outputs to set; the others are added to
    flag: Tensor  # to set if an index is out of bounds


class Step(ABC):
    """One kernel. Making a step enters it as a writer of its outputs.

    The kernel takes a count of items; for each input and output an address, the number of the row that lies
    there and a count of rows; and each index's address. It returns nonzero if an index points elsewhere.
    A buffer of one whole number per item may serve as an index.
    """

    def __init__(
        self, items: Size, inputs: Sequence[Buffer], outputs: Sequence[Buffer], indices: Sequence[Key] = ()
    ) -> None:
        self.items, self.indices = items, tuple(indices)
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.sources = self.inputs  # what `vjp` differentiates by
        for output in dict.fromkeys(outputs):
            output.writers.append(self)

    @abstractmethod
    def stays_in_tile(self, operand: int) -> bool:
        """Whether a tile of the items touches only that tile's rows of this input or, after them, output."""

    @abstractmethod
    def can_overwrite(self, output: int) -> bool:
        """Whether the kernel can set all of this output, so that it needs no zeroing."""

    @abstractmethod
    def kernel(self, dtype: torch.dtype, overwrite: tuple[bool, ...]) -> Recipe:
        """A kernel that sets the outputs marked in `overwrite` and adds to the others."""

    @abstractmethod
    def launch(self, launch: Launch) -> None:
        """Start the same work on a GPU."""

    def vjp(self, adjoints: Mapping[Buffer, Buffer]) -> None:
        """Make the steps that add to the adjoints of the sources, from those of the outputs."""
        raise NotImplementedError

    def run_reference(
        self, inputs: Sequence[Tensor], indices: Sequence[Tensor], sizes: Mapping[Size, int]
    ) -> Sequence[Tensor]:
        """The outputs, by torch operations that autograd can follow. Steps made by `vjp` need none."""
        raise NotImplementedError

    def check_bounds(self, indices: Mapping[Key, Tensor], sizes: Mapping[Size, int]) -> None:  # noqa: B027
        """Raise an IndexError that says which of the given `indices` is out of bounds, if any is."""


def is_input(key: Key) -> bool:
    return isinstance(key, Index) or not key.writers


def steps_for(outputs: Iterable[Key]) -> list[Step]:
    """The steps that `outputs` need, each after all writers of what it reads."""
    ordered: dict[Step, None] = {}

    def visit(key: Key) -> None:
        for step in key.writers if isinstance(key, Buffer) else ():
            if step not in ordered:
                for needed in step.inputs + step.indices:
                    visit(needed)
                ordered[step] = None

    for output in outputs:
        visit(output)
    return list(ordered)


def read_by(steps: Iterable[Step]) -> list[Key]:
    return list(dict.fromkeys(key for step in steps for key in step.inputs + step.indices))


def gradients(
    cotangents: Mapping[Buffer, Buffer], wanted: Sequence[Buffer], into: Mapping[Buffer, Buffer] | None = None
) -> dict[Buffer, Buffer]:
    """The gradient of Σ cotangent · output for each `wanted` input that the outputs depend on.

    `into` may give fresh buffers to hold some of them.
    """
    steps = steps_for(cotangents)
    dependent = set(wanted)
    for step in steps:
        if not dependent.isdisjoint(step.sources):
            dependent.update(step.outputs)

    adjoints = dict(cotangents)
    for step in reversed(steps):
        if not dependent.isdisjoint(step.sources) and not adjoints.keys().isdisjoint(step.outputs):
            for buffer in step.sources:
                if buffer in dependent and buffer not in adjoints:
                    adjoints[buffer] = (into or {}).get(buffer) or buffer.like()
            step.vjp(adjoints)
    return {buffer: adjoints[buffer] for buffer in wanted if buffer in adjoints}
