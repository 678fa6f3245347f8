"""The derivatives of products within groups, of every order and without a division.

Dividing a product by one factor fails on zeros, infinities and underflow. Here each entry gets the product
of those before it times the product of those after it.

Higher derivatives come from the same computation on numbers x + ε₁t₁ + … + εₖtₖ with each ε² = 0: the
coefficient of ε₁…εₖ is the derivative along the directions t. That derivative is symmetric in the
directions and in the entry left out, so its own derivatives are of the same kind.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ops.core.primitive import Primitive, batch_first


class _ProductOfOthers:
    """`jet` [1 + k, entries, width] holds the factors, then k directions. `groups` is [entries].

    The result [entries, width] is the product of the other factors in each entry's group, differentiated
    along all the directions.
    """

    schema = "product_of_others(Tensor groups, Tensor jet) -> Tensor"

    @staticmethod
    def compute(groups: Tensor, jet: Tensor) -> Tensor:
        groups, order = groups.sort(stable=True)
        # One coefficient per set of the εs, numbered by its bits.
        numbers = jet.new_zeros((2 ** (len(jet) - 1), *jet.shape[1:]))
        numbers[[0, *(2**direction for direction in range(len(jet) - 1))]] = jet[:, order]
        before = _products_before(groups, numbers)
        after = _products_before(groups.flip(0), numbers.flip(1)).flip(1)
        return jet.new_empty(jet.shape[1:]).index_copy_(
            0, order, _coefficient(before, after, len(numbers) - 1)
        )

    @staticmethod
    def describe(groups: Tensor, jet: Tensor) -> Tensor:
        return jet.new_empty(jet.shape[1:])

    @staticmethod
    def batch(size: int, axes: Sequence[Any], groups: Tensor, jet: Tensor) -> Tensor:
        groups = batch_first(groups, axes[0], size) * size + torch.arange(size, device=groups.device)[:, None]
        jet = batch_first(jet, axes[1], size).transpose(0, 1)
        return product_of_others(groups.flatten(), jet.flatten(1, 2)).reshape(jet.shape[1:])

    @staticmethod
    def keep(result: Tensor, groups: Tensor, jet: Tensor) -> tuple:
        return (groups, jet), ()

    @staticmethod
    def backward(gradient: Tensor, wanted: Sequence[bool], kept: Sequence[Tensor]) -> tuple:
        groups, jet = kept
        parts = [_varied(groups, jet, part, gradient.conj()) for part in range(jet.shape[0])]
        return None, torch.stack(parts).conj()

    @staticmethod
    def push_forward(tangents: Sequence[Tensor], kept: Sequence[Tensor]) -> Tensor:
        groups, jet = kept
        parts = [_varied(groups, jet, part, tangents[1][part]) for part in range(jet.shape[0])]
        return torch.stack(parts).sum(dim=0)


product_of_others = Primitive(_ProductOfOthers)


def _varied(groups: Tensor, jet: Tensor, part: int, change: Tensor) -> Tensor:
    """A `change` of the factors adds a direction; a `change` of a direction takes its place."""
    pieces = [jet, change[None]] if part == 0 else [jet[:part], change[None], jet[part + 1 :]]
    return product_of_others(groups, torch.cat(pieces))


def _products_before(groups: Tensor, numbers: Tensor) -> Tensor:
    """The product of each entry's predecessors in its group, by doubling. Groups are consecutive."""
    products = torch.zeros_like(numbers)
    products[0] = 1
    entries, reach = (groups[1:] == groups[:-1]).nonzero()[:, 0] + 1, 1
    products[:, entries] = numbers[:, entries - 1]
    while len(entries):
        earlier, own = products[:, entries - reach], products[:, entries]
        products[:, entries] = torch.stack([_coefficient(earlier, own, bits) for bits in range(len(numbers))])
        reach *= 2
        entries = entries[(entries >= reach) & (groups[(entries - reach).clamp(min=0)] == groups[entries])]
    return products


def _coefficient(left: Tensor, right: Tensor, bits: int) -> Tensor:
    """One coefficient of the product of two such numbers."""
    if bits == 0:
        return left[0] * right[0]
    total = torch.zeros_like(left[0])
    for part in range(bits + 1):
        if part & bits == part:
            first, second = left[part], right[bits - part]
            # A direction that is zero contributes nothing, even beside an infinite factor.
            absent = ((first == 0) & (part > 0)) | ((second == 0) & (part < bits))
            total += torch.where(absent, 0, first * second)
    return total
