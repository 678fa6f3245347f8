"""SOAP's arithmetic in torch operations, on whole stacks."""

import math

import numpy as np
import torch
from torch import Tensor

from forcefield.training.optim.soap_blocks import (
    COVARIANCE_DECAY,
    EPSILON,
    LOOK_AHEAD,
    VARIANCE_DECAY,
    Blocks,
)
from forcefield.training.runtime.cuda_graphs import CudaGraphs


class GpuSteps:
    """A step is `take`, perhaps new bases, and `update`."""

    def __init__(self, blocks: Blocks, cuda_graphs: CudaGraphs | None) -> None:
        self._blocks, places = blocks, torch.cat([each.places.flatten() for each in blocks.stacks])
        # Weights move between the two orders in runs, which is many times as fast as singly.
        self._run = math.gcd(*(each.places.shape[2] for each in blocks.stacks))
        runs = (places[:: self._run] // self._run).to(blocks.weights.device)
        self._to_blocks, self._padding = runs.clamp(min=0), (runs < 0).nonzero().view(-1)
        self._to_weights = runs.argsort()[len(self._padding) :]
        # What changes from step to step, in a form that a captured step reads anew.
        self._factors = blocks.weights.new_zeros(3)
        self._observe = cuda_graphs.of(self._observe_all) if cuda_graphs else self._observe_all
        self._update = cuda_graphs.of(self._update_all) if cuda_graphs else self._update_all

    def take(self, gradient: Tensor, is_observed: bool) -> None:
        """Put it into the blocks' `work`, and perhaps into their covariances."""
        runs = self._blocks.work.view(-1, self._run)
        torch.index_select(gradient.view(-1, self._run), 0, self._to_blocks, out=runs)
        runs.index_fill_(0, self._padding, 0)
        if is_observed:
            self._observe()

    def update(self, blend: float, kept: float, step_size: float) -> None:
        """`blend` is the gradient's share of the momentum, and `kept` what the decay leaves of a weight."""
        self._factors.copy_(torch.from_numpy(np.array([blend, kept, step_size])), non_blocking=True)
        self._update()

    def _observe_all(self) -> None:
        for each in self._blocks.stacks:
            each.left_covariance.baddbmm_(each.work, each.work.mT, beta=COVARIANCE_DECAY)
            each.right_covariance.baddbmm_(each.work.mT, each.work, beta=COVARIANCE_DECAY)

    def _update_all(self) -> None:
        blocks, work, (blend, kept, step_size) = self._blocks, self._blocks.work, self._factors
        for each in blocks.stacks:
            torch.bmm(torch.bmm(each.left.mT, each.work), each.right, out=each.work)
        blocks.momentum.lerp_(work, blend)
        blocks.variance.mul_(VARIANCE_DECAY).addcmul_(work, work, value=1 - VARIANCE_DECAY)
        work.lerp_(blocks.momentum, 1 - LOOK_AHEAD).div_(blocks.variance.sqrt().add_(EPSILON))
        for each in blocks.stacks:
            torch.bmm(torch.bmm(each.left, each.work), each.right.mT, out=each.work)
        direction = work.view(-1, self._run).index_select(0, self._to_weights).view(-1)
        blocks.weights.mul_(kept).add_(direction.mul_(step_size))
