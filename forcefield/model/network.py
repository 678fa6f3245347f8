"""The weights of the equivariant message-passing network, and the tables that go with them."""

import numpy as np
import torch
from torch import Tensor, nn

from forcefield.model import radial, spline
from forcefield.model.domain import Domain
from forcefield.model.settings import Architecture
from forcefield.model.wiring import Wiring, wiring_of
from ops.forms import Key


class Network(nn.Module):
    gains: Tensor  # [layers] of the convolutions, set once before training

    def __init__(self, architecture: Architecture, domain: Domain, seed: int = 0) -> None:
        super().__init__()
        self.architecture, self._counts = architecture, _counts(domain)
        generator = torch.Generator().manual_seed(seed)
        self.weights = nn.ParameterDict()
        for name, weight in self.wiring.weights.items():
            shape = (int(weight.buffer.rows), *weight.buffer.row_shape)
            self.weights[name] = torch.randn(shape, generator=generator, dtype=torch.float32) * weight.spread
        self.register_buffer("gains", torch.ones(architecture.layers, dtype=torch.float32))
        self._rulers = spline.rulers(architecture.cutoff, domain)
        self._knots = np.concatenate(radial.knot_inputs(architecture.cutoff, domain))

    @property
    def wiring(self) -> Wiring:
        return wiring_of(self.architecture, *self._counts)

    def inputs(self) -> dict[Key, Tensor]:
        """Its part of what the wiring's chain takes."""
        wiring, splines = (
            self.wiring,
            torch.arange(len(self._knots), device=self.gains.device) // spline.POINTS,
        )
        return {
            wiring.rulers: torch.from_numpy(self._rulers).to(self.gains),
            wiring.knots: torch.from_numpy(self._knots).to(self.gains),
            wiring.knot_splines: splines,
            wiring.knot_zeros: torch.zeros_like(splines),
            **dict(zip(wiring.gains, self.gains.view(-1, 1, 1).unbind(), strict=True)),
            **{wiring.weights[name].buffer: weight for name, weight in self.weights.items()},
        }


def _counts(domain: Domain) -> tuple[int, int, int]:
    return len(domain.numbers), domain.group_count, len(domain.states)


def weight_shapes(architecture: Architecture, domain: Domain) -> dict[str, tuple]:
    """The shape of each entry of such a network's `state_dict`."""
    weights = wiring_of(architecture, *_counts(domain)).weights
    shapes = {f"weights.{name}": (each.buffer.rows, *each.buffer.row_shape) for name, each in weights.items()}
    return {"gains": (architecture.layers,), **shapes}
