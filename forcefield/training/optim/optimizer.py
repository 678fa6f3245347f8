"""From a gradient to a step: the choice of method, and clipping."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from forcefield.training.optim.soap import Soap
from forcefield.training.runtime.cuda_graphs import CudaGraphs
from forcefield.training.settings import TrainingSettings

_CLIP_AT = 3.0  # times the recent mean of the gradient's norm
_NORM_MEMORY = 20  # steps
_ADAMW: Any = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": True, "fused": True, "maximize": False}


class _AdamW:
    def __init__(self, weights: Tensor, weight_decay: float) -> None:
        self._weights, self._weight_decay = weights, weight_decay
        self._state = {name: torch.zeros_like(weights) for name in ("momentum", "variance", "top_variance")}
        self._state["steps"] = weights.new_zeros((), dtype=torch.float32)

    def state(self) -> dict[str, Tensor]:
        return {name: each.view(-1) for name, each in self._state.items()}

    def step(self, gradient: Tensor, rate: float) -> None:
        tensors: Any = ([each] for each in (self._weights, gradient, *self._state.values()))
        adamw(*tensors, lr=rate, weight_decay=self._weight_decay, **_ADAMW)


def _norm(vector: Tensor) -> float:
    if not vector.is_cpu:
        return float(torch.linalg.vector_norm(vector))
    return math.sqrt(np.einsum("i,i", vector.numpy(), vector.numpy()))  # torch's would depend on its threads


class Optimizer:
    """Updates the flat `weights`, which hold tensors of `shapes`. `width` is that of SOAP's blocks."""

    def __init__(
        self,
        settings: TrainingSettings,
        weights: Tensor,
        shapes: Sequence[torch.Size],
        width: int | None,
        cuda_graphs: CudaGraphs | None = None,
    ) -> None:
        is_soap, decay = settings.optimizer == "soap", settings.weight_decay or 0.0
        self._method = Soap(weights, shapes, width, decay, cuda_graphs) if is_soap else _AdamW(weights, decay)
        self._usual_norm = np.zeros(1)

    def state(self) -> dict[str, Tensor]:
        """Views of all that it remembers. Writing to them restores it."""
        return {"usual_norm": torch.from_numpy(self._usual_norm), **self._method.state()}

    def step(self, gradient: Tensor, rate: float) -> bool:
        """Take a step and return True, unless the gradient is not finite."""
        norm, usual = _norm(gradient), float(self._usual_norm[0])
        if not math.isfinite(norm):
            return False
        limit = _CLIP_AT * (usual or norm)
        if norm > limit:
            gradient, norm = gradient * (limit / norm), limit
        self._usual_norm += (norm - usual) / (_NORM_MEMORY if usual else 1)
        self._method.step(gradient, rate)
        return True
