"""SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbases of each weight matrix's gradients.

The matrices here are small and many, so those of one shape are stacked and updated together.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from forcefield.training.runtime.cuda_graphs import CudaGraphs
from forcefield.training.runtime.threads import one_thread

# By step, the momentum's memory in steps. The longer one does harm in short runs.
_MEMORY = {1000: 100, 5000: 200}
# The newest gradient's own weight in a step, as in Nesterov's method. It damps the swings of a momentum this
# long, which then speeds up the slow directions: the same error takes about a third of the steps.
_LOOK_AHEAD = 0.012
_VARIANCE_DECAY = 0.97
_COVARIANCE_DECAY = 0.98  # per observation, which is every other step
_REFRESH_STEPS = 60  # between new bases, once the gradients have settled
_EPSILON = 1e-9
_USUAL_HEIGHT = 32
_LARGEST_SIDE = 128  # larger matrices are cut up, as their bases cost the cube of the side


class Soap:
    """Updates the flat `weights`, which hold tensors of `shapes` one after another.

    A tensor's last two axes form its matrices, which are cut into blocks `block_width` wide where that
    divides them. A vector is a matrix of one row.
    """

    def __init__(
        self,
        weights: Tensor,
        shapes: Sequence[torch.Size],
        block_width: int | None,
        weight_decay: float = 0.0,
        cuda_graphs: CudaGraphs | None = None,
    ) -> None:
        self._weights, self._weight_decay = weights, weight_decay
        # The steps taken, and the fraction of the momentum that no longer stems from its start at zero.
        self._counters = np.zeros(2)
        stacks = _stacked_places(shapes, block_width or _LARGEST_SIDE)
        places = torch.cat([stack.flatten() for stack in stacks])
        # Weights move between the two orders in runs, which is many times as fast as singly.
        self._run = math.gcd(*(stack.shape[2] for stack in stacks))
        runs = (places[:: self._run] // self._run).to(weights.device)
        self._to_blocks, self._padding = runs.clamp(min=0), (runs < 0).nonzero().view(-1)
        self._to_weights = runs.argsort()[len(self._padding) :]
        # In the order of the blocks. Both moments are kept in the eigenbases.
        self._gradient, self._momentum, self._variance = buffers = weights.new_zeros(3, len(places))
        parts = buffers.split([stack.numel() for stack in stacks], dim=1)
        self._stacks = [
            _Stack(*part.unflatten(1, stack.shape)) for part, stack in zip(parts, stacks, strict=True)
        ]
        # What changes from step to step, in a form that a captured step reads anew.
        self._factors = weights.new_zeros(3)
        self._observe = cuda_graphs.of(self._observe_all) if cuda_graphs else self._observe_all
        self._update = cuda_graphs.of(self._update_all) if cuda_graphs else self._update_all

    def state(self) -> dict[str, Tensor]:
        """Views of all that it remembers."""
        arrays = {"counters": torch.from_numpy(self._counters)}
        for stack in self._stacks:
            for name in ("momentum", "variance", "left", "right", "left_covariance", "right_covariance"):
                arrays["{}x{}.{}".format(*stack.work.shape[1:], name)] = getattr(stack, name)
        return arrays

    def step(self, gradient: Tensor, rate: float) -> None:
        steps, filled, work = int(self._counters[0]) + 1, float(self._counters[1]), self._gradient
        runs = work.view(-1, self._run)
        torch.index_select(gradient.view(-1, self._run), 0, self._to_blocks, out=runs)
        runs.index_fill_(0, self._padding, 0)
        if steps < 10 or steps % 2 == 0:
            self._observe()
        if steps < 10 or steps % (_REFRESH_STEPS // 3 if steps < 500 else _REFRESH_STEPS) == 0:
            for stack in self._stacks:
                stack.refresh_bases()
        memory = float(np.interp(steps, [*_MEMORY], [*_MEMORY.values()]))
        filled += (1 - filled) / memory
        self._counters[:] = steps, filled
        unbiasing = math.sqrt(1 - _VARIANCE_DECAY**steps) / filled
        factors = np.array([1 / memory, 1 - rate * self._weight_decay, -rate * unbiasing])
        self._factors.copy_(torch.from_numpy(factors), non_blocking=True)
        self._update()

    def _observe_all(self) -> None:
        for stack in self._stacks:
            stack.observe()

    def _update_all(self) -> None:
        work = self._gradient
        # Numbers are faster on the CPU.
        blend, kept, step_size = self._factors.tolist() if work.is_cpu else self._factors
        for stack in self._stacks:
            stack.into_bases()
        self._momentum.lerp_(work, blend)
        self._variance.mul_(_VARIANCE_DECAY).addcmul_(work, work, value=1 - _VARIANCE_DECAY)
        work.lerp_(self._momentum, 1 - _LOOK_AHEAD).div_(self._variance.sqrt().add_(_EPSILON))
        for stack in self._stacks:
            stack.out_of_bases()
        if self._weight_decay:
            self._weights.mul_(kept)
        direction = work.view(-1, self._run).index_select(0, self._to_weights).view(-1)
        self._weights.add_(direction.mul_(step_size))


def _stacked_places(shapes: Sequence[torch.Size], block_width: int) -> list[Tensor]:
    """For each shape of block, the places [blocks, rows, columns] of its entries among the weights.

    Matrices with few rows are joined and padded to the usual height. A place of -1 is padding.
    """
    by_shape = defaultdict(list)
    sizes = [shape.numel() for shape in shapes]
    for places, shape in zip(torch.arange(sum(sizes)).split(sizes), shapes, strict=True):
        height, width = (1, 1, *shape)[-2:]
        if height < min(block_width, _USUAL_HEIGHT):
            height = min(block_width, _USUAL_HEIGHT)
            places = pad(places, (0, -len(places) % (height * width)), value=-1)
        columns = min(width if width % block_width else block_width, _LARGEST_SIDE)
        for rows in places.view(-1, height, width).split(_LARGEST_SIDE, dim=1):
            for blocks in rows.split(columns, dim=2):
                by_shape[blocks.shape[1:]].append(blocks)
    return [torch.cat(blocks) for blocks in by_shape.values()]


class _Stack:
    """Views [blocks, rows, columns] of the optimiser's buffers, with a left and a right basis per block."""

    def __init__(self, work: Tensor, momentum: Tensor, variance: Tensor) -> None:
        self.work, self.momentum, self.variance = work, momentum, variance
        blocks, *sides = work.shape
        self.left, self.right = (torch.eye(side).to(work).repeat(blocks, 1, 1) for side in sides)
        self.left_covariance, self.right_covariance = map(torch.zeros_like, (self.left, self.right))

    def observe(self) -> None:
        self.left_covariance.baddbmm_(self.work, self.work.mT, beta=_COVARIANCE_DECAY)
        self.right_covariance.baddbmm_(self.work.mT, self.work, beta=_COVARIANCE_DECAY)

    def refresh_bases(self) -> None:
        left, right = _eigenvectors(self.left_covariance), _eigenvectors(self.right_covariance)
        left_turn, right_turn = left.mT @ self.left, self.right.mT @ right
        self.momentum.copy_(left_turn @ self.momentum @ right_turn)
        # Without this the variances describe the old directions, and high rates do badly.
        self.variance.copy_(left_turn.square() @ self.variance @ right_turn.square())
        self.left.copy_(left)
        self.right.copy_(right)

    def into_bases(self) -> None:
        torch.bmm(torch.bmm(self.left.mT, self.work), self.right, out=self.work)

    def out_of_bases(self) -> None:
        torch.bmm(torch.bmm(self.left, self.work), self.right.mT, out=self.work)


def _eigenvectors(covariances: Tensor) -> Tensor:
    scaled = covariances / (covariances.amax(dim=(1, 2), keepdim=True) + 1e-30)
    scaled.diagonal(dim1=1, dim2=2).add_(1e-6)
    with one_thread():  # several gain nothing at this size, and would change the result
        try:
            return torch.linalg.eigh(scaled).eigenvectors.contiguous()
        except torch.linalg.LinAlgError:  # float32 now and then fails to converge on repeated eigenvalues
            return torch.linalg.eigh(scaled.double()).eigenvectors.to(scaled.dtype).contiguous()
