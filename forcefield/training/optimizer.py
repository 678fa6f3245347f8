"""From a gradient to a step: the choice of method, and guards against wild gradients."""

import logging
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from forcefield.errors import RunError
from forcefield.training.settings import TrainingSettings
from forcefield.training.soap import Soap

logger = logging.getLogger(__name__)

_CLIP_AT = 3.0  # times the recent mean of the gradient's norm
_NORM_MEMORY = 20  # steps
_SKIPS_BEFORE_STOPPING = 10


class _AdamW:
    def __init__(self, weights: Tensor, weight_decay: float) -> None:
        self._weights = weights
        self._method = torch.optim.AdamW([weights], weight_decay=weight_decay, amsgrad=True, fused=True)

    def step(self, gradient: Tensor, rate: float) -> None:
        self._weights.grad = gradient
        self._method.param_groups[0]["lr"] = rate
        self._method.step()


class Optimizer:
    """Updates the flat `weights`, which hold tensors of `shapes` one after another."""

    def __init__(
        self, settings: TrainingSettings, weights: Tensor, shapes: Sequence[torch.Size], channels: int
    ) -> None:
        self._method: Soap | _AdamW
        if settings.optimizer == "soap":
            self._method = Soap(weights, shapes, channels, settings.weight_decay or 0.0)
        else:
            self._method = _AdamW(weights, settings.weight_decay or 0.0)
        self._usual_norm = 0.0
        self._skips = 0

    def step(self, loss: float, gradient: Tensor, rate: float) -> bool:
        """Take a step and return True, or skip one whose numbers are not finite."""
        values = gradient.numpy()
        norm = math.sqrt(np.einsum("i,i", values, values))  # torch's sum would depend on its threads
        if not math.isfinite(loss + norm):
            self._skips += 1
            if self._skips == _SKIPS_BEFORE_STOPPING:
                raise RunError(
                    f"The loss or its gradient was not finite for {self._skips} steps in a row. Lower "
                    "training.learning_rate, and look for extreme labels."
                )
            if self._skips == 1:
                logger.warning("The loss or its gradient is not finite, so a step is skipped.")
            return False
        self._skips = 0
        limit = _CLIP_AT * (self._usual_norm or norm)
        if norm > limit:
            gradient, norm = gradient * (limit / norm), limit
        self._usual_norm += (norm - self._usual_norm) / (_NORM_MEMORY if self._usual_norm else 1)
        self._method.step(gradient, rate)
        return True
