"""Mixing channels, with one matrix for each block of segments.

With y standing for the output, the map comes from the trilinear form Σ y · (x @ weight). Each
derivative is the gradient of that form with respect to one of the three, so one rule gives every order.
"""

import functools
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ops.forms.cpu.linear_kernel import LinearShape, Role, linear_source, transpose_source
from ops.forms.flow import Buffer, Launch, Size, Step
from ops.kernels.compiler import Recipe


def block_linear(
    x: Buffer, weight: Buffer, blocks: Sequence[int], scale: float = 1.0, onto: Buffer | None = None
) -> Buffer:
    """Map `x` [rows, segments, inputs] to [rows, segments, outputs], times `scale`.

    `blocks[b]` consecutive segments share the matrix `weight[b]` [inputs, outputs]. The result may be added
    `onto` that of another step, before any step reads it. That is how features of unlike widths are joined.
    """
    if (
        len(weight.row_shape) != 2
        or min(*weight.row_shape, *blocks) < 1
        or weight.rows != len(blocks)
        or x.width != sum(blocks) * weight.row_shape[0]
    ):
        raise ValueError(f"{x} and the weight {weight} do not fit blocks of {list(blocks)} segments")
    inputs, outputs = weight.row_shape
    y = Buffer(x.rows, (sum(blocks), outputs))
    if onto is not None:
        if (onto.rows, onto.row_shape) != (y.rows, y.row_shape) or not onto.writers:
            raise ValueError(f"{y} can be added only onto a result of its shape, not onto {onto}")
        y = onto
    _LinearStep(LinearShape(tuple(blocks), inputs, outputs, scale), Role.Y, [y, x, weight])
    return y


@functools.cache
def _transposed(weight: Buffer) -> Buffer:
    """One buffer for all steps that need it."""
    return _TransposeStep(weight.rows, [weight], [Buffer(weight.rows, weight.row_shape[::-1])]).outputs[0]


@functools.cache
def _membership(blocks: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """[segments, blocks]: one where a segment belongs to a block."""
    return torch.eye(len(blocks), dtype=dtype).repeat_interleave(torch.tensor(blocks), dim=0).to(device)


class _TransposeStep(Step):
    def stays_in_tile(self, operand: int) -> bool:
        return True

    def can_overwrite(self, output: int) -> bool:
        return True

    def kernel(self, dtype: torch.dtype, overwrite: tuple[bool, ...]) -> Recipe:
        return Recipe(transpose_source, *self.inputs[0].row_shape, dtype)

    def launch(self, launch: Launch) -> None:
        launch.outputs[0].copy_(launch.inputs[0].mT)


class _LinearStep(Step):
    """Of `operands` (y, x, weight), writes the one in the role `result` from the other two."""

    def __init__(self, shape: LinearShape, result: Role, operands: list[Buffer]) -> None:
        first, second = sources = (*operands[:result], *operands[result + 1 :])
        inputs = (first, _transposed(second)) if result == Role.X else sources
        super().__init__(operands[Role.X].rows, inputs, [operands[result]])
        self.shape, self.result, self.operands, self.sources = shape, result, operands, sources

    def stays_in_tile(self, operand: int) -> bool:
        return operand != (2 if self.result == Role.WEIGHT else 1)

    def can_overwrite(self, output: int) -> bool:
        return self.result != Role.WEIGHT

    def kernel(self, dtype: torch.dtype, overwrite: tuple[bool, ...]) -> Recipe:
        return Recipe(linear_source, self.shape, self.result, overwrite[0], dtype)

    def launch(self, launch: Launch) -> None:
        """One batched product over the segments, which torch hands to cuBLAS."""
        (first, second), (out,), scale = launch.inputs, launch.outputs, self.shape.scale
        membership = _membership(self.shape.blocks, out.dtype, out.device)

        def by_segment(tensor: Tensor) -> Tensor:
            return tensor.view(launch.items, len(membership), -1).transpose(0, 1)

        if self.result == Role.WEIGHT:
            products = torch.bmm(by_segment(second).mT, by_segment(first))
            out.view(len(out), -1).addmm_(membership.T, products.flatten(1), alpha=scale)
        else:
            matrices = (membership @ second.flatten(1)).unflatten(1, second.shape[1:])
            by_segment(out).baddbmm_(
                by_segment(first), matrices, beta=int(not launch.overwrite[0]), alpha=scale
            )

    def vjp(self, adjoints: Mapping[Buffer, Buffer]) -> None:
        for role in Role:
            if role != self.result and self.operands[role] in adjoints:
                swapped = (role, self.result)
                operands = [
                    adjoints[each] if at in swapped else each for at, each in enumerate(self.operands)
                ]
                _LinearStep(self.shape, role, operands)

    def run_reference(
        self, inputs: Sequence[Tensor], indices: Sequence[Tensor], sizes: Mapping[Size, int]
    ) -> Sequence[Tensor]:
        x, weight = inputs
        blocks = x.reshape(len(x), sum(self.shape.blocks), self.shape.inputs).split(
            list(self.shape.blocks), 1
        )
        products = [block @ matrix for block, matrix in zip(blocks, weight * self.shape.scale, strict=True)]
        return [torch.cat(products, dim=1)]
