"""A computation as a graph of steps between symbolic buffers, and its gradient as more of the same."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ops.kernels.compiler import Kernel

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


@dataclass(frozen=True, eq=False)
class Index:
    """An integer input [rows] that picks a row of some buffer for each item."""

    rows: Size


class Step(ABC):
    """One kernel call. Making a step enters it as a writer of its outputs.

    Its kernel takes the item count, each input's and output's address and row count, each index's
    address, and the address of `scratch` spare numbers. It returns nonzero if an index is out of bounds.
    """

    scratch = 0

    def __init__(
        self, items: Size, inputs: Sequence[Buffer], outputs: Sequence[Buffer], indices: Sequence[Index] = ()
    ) -> None:
        self.items, self.inputs, self.outputs, self.indices = (
            items,
            tuple(inputs),
            tuple(outputs),
            tuple(indices),
        )
        for output in dict.fromkeys(outputs):
            output.writers.append(self)

    @abstractmethod
    def can_overwrite(self, output: int) -> bool:
        """Whether the kernel can set all of this output, so that it needs no zeroing."""

    @abstractmethod
    def kernel(self, dtype: torch.dtype, overwrite: tuple[bool, ...]) -> Kernel:
        """A kernel that sets the outputs marked in `overwrite` and adds to the others."""

    @abstractmethod
    def pull_back(self, adjoints: Mapping[Buffer, Buffer]) -> None:
        """Make the steps that add to the adjoints of the inputs, from those of the outputs."""

    @abstractmethod
    def run_reference(
        self, inputs: Sequence[Tensor], indices: Sequence[Tensor], sizes: Mapping[Size, int]
    ) -> Sequence[Tensor]:
        """The outputs, by torch operations that autograd can follow."""

    @abstractmethod
    def check_bounds(self, indices: Sequence[Tensor], sizes: Mapping[Size, int]) -> None:
        """Raise an IndexError that says which index is out of bounds, if any is."""


def steps_for(outputs: Iterable[Buffer]) -> list[Step]:
    """The steps that `outputs` need, each after all writers of its inputs."""
    ordered: dict[Step, None] = {}

    def visit(buffer: Buffer) -> None:
        for step in buffer.writers:
            if step not in ordered:
                for needed in step.inputs:
                    visit(needed)
                ordered[step] = None

    for output in outputs:
        visit(output)
    return list(ordered)


def gradients(cotangents: Mapping[Buffer, Buffer], wanted: Sequence[Buffer]) -> dict[Buffer, Buffer]:
    """The gradient of Σ cotangent · output for each `wanted` input that the outputs depend on."""
    steps = steps_for(cotangents)
    dependent = set(wanted)
    for step in steps:
        if not dependent.isdisjoint(step.inputs):
            dependent.update(step.outputs)

    adjoints = dict(cotangents)
    for step in reversed(steps):
        if not dependent.isdisjoint(step.inputs) and not adjoints.keys().isdisjoint(step.outputs):
            for buffer in step.inputs:
                if buffer in dependent and buffer not in adjoints:
                    adjoints[buffer] = buffer.like()
            step.pull_back(adjoints)
    return {buffer: adjoints[buffer] for buffer in wanted if buffer in adjoints}
