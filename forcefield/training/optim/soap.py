"""SOAP (Vyas et al., arXiv:2409.11321): Adam in the eigenbases of each weight matrix's gradients."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from forcefield.training.optim.soap_blocks import REMEMBERED, VARIANCE_DECAY, Blocks
from forcefield.training.optim.soap_cpu import CpuSteps
from forcefield.training.optim.soap_gpu import GpuSteps
from forcefield.training.runtime.cuda_graphs import CudaGraphs

# The momentum's memory in steps. It doubles between those two steps, as the longer does harm in short runs.
_MEMORY, _GROWTH = 100, (1000, 5000)
_REFRESH_STEPS = 60  # between new bases, once the gradients have settled


class Soap:
    """Updates the flat `weights`. For their `shapes` and the `block_width`, see `Blocks`."""

    def __init__(
        self,
        weights: Tensor,
        shapes: Sequence[torch.Size],
        block_width: int | None,
        weight_decay: float = 0.0,
        cuda_graphs: CudaGraphs | None = None,
    ) -> None:
        blocks, self._weight_decay = Blocks(weights, shapes, block_width), weight_decay
        self._stacks = blocks.stacks
        self._steps = CpuSteps(blocks) if weights.is_cpu else GpuSteps(blocks, cuda_graphs)
        # The steps taken, and the fraction of the momentum that no longer stems from its start at zero.
        self._counters = np.zeros(2)

    def state(self) -> dict[str, Tensor]:
        """Views of all that it remembers."""
        arrays = {"counters": torch.from_numpy(self._counters)}
        for stack in self._stacks:
            for name in REMEMBERED:
                arrays["{}x{}.{}".format(*stack.work.shape[1:], name)] = getattr(stack, name)
        return arrays

    def step(self, gradient: Tensor, rate: float) -> None:
        steps, filled = int(self._counters[0]) + 1, float(self._counters[1])
        self._steps.take(gradient, is_observed=steps < 10 or steps % 2 == 0)
        if steps < 10 or steps % (_REFRESH_STEPS // 3 if steps < 500 else _REFRESH_STEPS) == 0:
            for stack in self._stacks:
                stack.refresh_bases()
        memory = _MEMORY * (1 + min(max(steps - _GROWTH[0], 0) / (_GROWTH[1] - _GROWTH[0]), 1))
        filled += (1 - filled) / memory
        self._counters[:] = steps, filled
        unbiasing = math.sqrt(1 - VARIANCE_DECAY**steps) / filled
        self._steps.update(1 / memory, 1 - rate * self._weight_decay, -rate * unbiasing)
