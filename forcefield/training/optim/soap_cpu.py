"""The same arithmetic as in `soap_gpu.py`, as kernels that take one block after another.

The blocks are so small that torch would spend most of its time between their products.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from forcefield.training.optim.soap_blocks import (
    COVARIANCE_DECAY,
    EPSILON,
    LOOK_AHEAD,
    REMEMBERED,
    VARIANCE_DECAY,
    Blocks,
)
from ops.kernels.compiler import Kernel, Recipe, Target, loaded
from ops.kernels.matrices import MatrixWriter
from ops.kernels.threads import available_threads, run_together
from ops.kernels.writer import Lanes

_ARRAYS = ("work", *REMEMBERED)
_THREAD_WEIGHTS = 4000  # fewer take about as long as waking a thread


class CpuSteps:
    """Its methods are those of `GpuSteps`."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, dtype, stacks = blocks, blocks.weights.dtype, blocks.stacks
        self._factors = np.zeros(3, f"f{dtype.itemsize}")
        self._starts = [each.places[:, :, 0].contiguous() for each in stacks]
        self._scratch = blocks.weights.new_empty(
            available_threads(), 3, max(max(each.work.shape[1:]) for each in stacks) ** 2
        )
        self._taking, self._updating = (
            [loaded(Recipe(write, *each.work.shape[1:], dtype)) for each in stacks]
            for write in (_taking, _updating)
        )
        self._calls: list[list[tuple[int, ...]]] = []  # by stack and thread
        for stack, starts in zip(stacks, self._starts, strict=True):
            count = min(len(self._scratch), len(starts), stack.work.numel() // _THREAD_WEIGHTS) or 1
            bounds = itertools.pairwise(at * len(starts) // count for at in range(count + 1))
            arrays = [each.data_ptr() for each in (starts, *(getattr(stack, name) for name in _ARRAYS))]
            own = zip(bounds, self._scratch, strict=False)
            self._calls.append([(*ends, *map(Tensor.data_ptr, scratch), *arrays) for ends, scratch in own])

    def take(self, gradient: Tensor, is_observed: bool) -> None:
        weights, gradient = self._blocks.weights, gradient.contiguous()
        assert (gradient.shape, gradient.dtype, gradient.is_cpu) == (weights.shape, weights.dtype, True)
        self._run(self._taking, gradient.data_ptr(), is_observed)

    def update(self, blend: float, kept: float, step_size: float) -> None:
        self._factors[:] = blend, kept, step_size
        self._run(self._updating, self._blocks.weights.data_ptr(), self._factors.ctypes.data)

    def _run(self, kernels: list[Kernel], *arguments: int) -> None:
        for kernel, calls in zip(kernels, self._calls, strict=True):
            run_together(kernel, [each + arguments for each in calls])


class _BlockWriter(MatrixWriter):
    """Takes a range of blocks, three scratch matrices, each row's first place, `_ARRAYS` and a flat array."""

    def __init__(self, height: int, width: int, dtype: torch.dtype, target: Target) -> None:
        super().__init__(dtype, target)
        self._height, self._width, self._bounds = height, width, (self.argument(), self.argument())
        self.scratch, self._starts = [self.argument("ptr") for _ in range(3)], self.argument("ptr")
        self._arrays, self._flat = [self.argument("ptr") for _ in _ARRAYS], self.argument("ptr")

    def blocks(self) -> Iterator[tuple[str, list[str]]]:
        """Loops over them, and yields one's number and its part of each of the `_ARRAYS`."""
        sizes = [self._height * self._width] * 3 + [self._height**2, self._width**2] * 2
        with self.loop(*self._bounds) as block:
            yield (
                block,
                [self.at(each, block, size, 0) for each, size in zip(self._arrays, sizes, strict=True)],
            )

    def vectors(self, count: int) -> Iterator[tuple[Lanes, str]]:
        """Loops over so many numbers, and yields each vector's type and place."""
        whole = count - count % self.widest.count
        for start, stop in ((0, whole), (whole, count)):
            if step := min(self.widest.count, stop - start):
                with self.loop(start, stop, step) as at:
                    yield Lanes(self.scalar.dtype, step), at

    def runs(self, block: str, matrix: str) -> Iterator[tuple[Lanes, str, str]]:
        """The same over a block less its padding. Yields addresses in `matrix` and in the flat array."""
        starts = self.offset(f"[{self._height} x i64]", self._starts, block)
        with self.loop(0, self._height) as row:
            start = self.load(Lanes(torch.int64), self.offset("i64", starts, row))
            with self.loop(self.integer("lshr", start, 63), 1):  # once or not at all
                for lanes, at in self.vectors(self._width):
                    yield lanes, self.at(matrix, row, self._width, at), self.at(self._flat, start, 1, at)

    def blended(self, lanes: Lanes, first: str, share: str, second: str) -> str:
        """`first`, moved by that `share` of the way to `second`."""
        gap = self.value(f"fsub contract {lanes} {second}, {first}")
        return self.add(lanes, first, self.multiply(lanes, share, gap))


def _taking(height: int, width: int, dtype: torch.dtype, target: Target) -> str:
    """The flat array is the gradient. A last argument is whether it is observed."""
    writer = _BlockWriter(height, width, dtype, target)
    is_observed, turned = writer.argument(), writer.scratch[0]
    for block, (work, *_, left_covariance, right_covariance) in writer.blocks():
        for lanes, own, given in writer.runs(block, work):  # the padding stays zero
            writer.store(lanes, writer.load(lanes, given), own)
        with writer.loop(0, is_observed):
            writer.transpose(turned, work, height, width)
            writer.product(left_covariance, work, turned, (height, width, height), kept=COVARIANCE_DECAY)
            writer.product(right_covariance, turned, work, (width, height, width), kept=COVARIANCE_DECAY)
    return writer.source()


def _updating(height: int, width: int, dtype: torch.dtype, target: Target) -> str:
    """The flat array is the weights. A last argument is the address of the three factors."""
    writer = _BlockWriter(height, width, dtype, target)
    factors, (first, second, third) = writer.argument("ptr"), writer.scratch

    def factor(lanes: Lanes, number: int) -> str:
        return writer.broadcast(lanes, writer.load(writer.scalar, writer.shift(factors, number)))

    for block, (work, momentum, variance, left, right, *_) in writer.blocks():
        writer.product(second, left, work, (height, height, width), is_transposed=True)
        writer.product(first, second, right, (height, width, width))
        for lanes, at in writer.vectors(height * width):
            places = [writer.shift(each, at) for each in (first, momentum, variance)]
            new, mean, square = (writer.load(lanes, each) for each in places)
            mean = writer.blended(lanes, mean, factor(lanes, 0), new)
            square = writer.blended(
                lanes, square, lanes.constant(1 - VARIANCE_DECAY), writer.multiply(lanes, new, new)
            )
            ahead = writer.blended(lanes, mean, lanes.constant(LOOK_AHEAD), new)
            size = writer.add(lanes, writer.function("sqrt", lanes, square), lanes.constant(EPSILON))
            for place, each in zip(
                places, (writer.value(f"fdiv {lanes} {ahead}, {size}"), mean, square), strict=True
            ):
                writer.store(lanes, each, place)
        writer.product(second, left, first, (height, height, width))
        writer.transpose(third, right, width, width)
        writer.product(first, second, third, (height, width, width))
        for lanes, own, weights in writer.runs(block, first):
            kept = writer.multiply(lanes, factor(lanes, 1), writer.load(lanes, weights))
            step = writer.multiply(lanes, factor(lanes, 2), writer.load(lanes, own))
            writer.store(lanes, writer.add(lanes, kept, step), weights)
    return writer.source()
