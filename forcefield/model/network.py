"""The equivariant message-passing network: from elements and edge vectors to per-atom energies."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from forcefield.graph import Graph
from forcefield.model import radial, spline
from forcefield.model.blueprint import Blueprint, Symbols
from forcefield.model.domain import Domain
from forcefield.model.layer import Degrees, EdgeInputs, convolution, edge_geometry, many_body_product
from forcefield.model.settings import Architecture, Backend
from ops import gather_nd
from ops.forms import Buffer, Chain, Form, Index, Operand, total

_GATHERED_SIZE = 0.3  # the root mean square of each convolution's output at the start
_READOUT_GAIN = 0.4  # sets how fast the readout, which starts at zero, learns
_LATER_DEGREE = 2  # the highest that a convolution after the first puts out, unless messages go higher
_FEW_PAIRS = 16  # up to here, all pairs' tables cost less than finding those that a batch needs


class Network(nn.Module):
    gains: Tensor  # [layers, elements, 1] of the convolutions, set once by `normalize`
    rulers: Tensor  # [pairs, 3]
    knots: Tensor  # [pairs, points, inputs]

    def __init__(
        self, architecture: Architecture, domain: Domain, seed: int = 0, backend: Backend = "auto"
    ) -> None:
        super().__init__()
        self.architecture, self.backend = architecture, backend
        self._elements, self._force_scale = len(domain.numbers), domain.force_scale
        generator = torch.Generator().manual_seed(seed)
        self.weights = nn.ParameterDict()
        for name, weight in self._wiring.weights.items():
            shape = (int(weight.buffer.rows), *weight.buffer.row_shape)
            self.weights[name] = torch.randn(shape, generator=generator, dtype=torch.float32) * weight.spread
        self.register_buffer("gains", torch.ones(architecture.layers, self._elements, 1, dtype=torch.float32))
        for name, table in [("rulers", spline.rulers), ("knots", radial.knot_inputs)]:
            values = table(architecture.cutoff, domain.shortest_distances)
            self.register_buffer(name, torch.from_numpy(values).float(), persistent=False)

    @property
    def _wiring(self) -> "_Wiring":
        return _wiring(self.architecture, self._elements)

    def forward(self, graph: Graph) -> tuple[Tensor, Tensor]:
        """Per-atom energies [atoms] in eV, and their sum's gradient [edges, 3] in eV/Å along each edge."""
        energies, gradients = self._run(self._wiring.chain, graph)
        return energies.view(-1) * self._force_scale, gradients * self._force_scale

    @torch.no_grad()
    def normalize(self, graph: Graph) -> None:
        """Set the gains so that the layers' features have a useful size on structures like `graph`."""
        for layer, gathered in enumerate(self._wiring.gathered):
            (values,) = self._run(Chain([gathered]), graph)
            size = values.square().mean().sqrt()
            if size > 0:
                self.gains[layer] *= _GATHERED_SIZE / size

    def _run(self, chain: Chain, graph: Graph) -> tuple[Tensor, ...]:
        sizes = {"atoms": len(graph.species)}
        return chain(self._inputs(graph), sizes, reference=self.backend == "reference")

    def _inputs(self, graph: Graph) -> dict[Buffer | Index, Tensor]:
        wiring = self._wiring
        vectors, rulers = graph.vectors.to(self.rulers.dtype), gather_nd(self.rulers, graph.pairs[:, None])
        pieces = spline.pieces(torch.linalg.vector_norm(vectors.detach(), dim=1), rulers)
        if self._elements**2 <= _FEW_PAIRS:
            pairs, slots, knots = torch.arange(self._elements**2), graph.pairs, self.knots
        else:
            pairs, slots = graph.pairs.unique(return_inverse=True)
            knots = gather_nd(self.knots, pairs[:, None])
        knot_pairs = pairs.repeat_interleave(spline.POINTS)
        return {
            wiring.species: graph.species,
            wiring.receivers: graph.receivers,
            wiring.senders: graph.senders,
            wiring.sender_species: graph.pairs % self._elements,
            wiring.table_rows: torch.add(pieces.long(), slots, alpha=spline.POINTS),
            wiring.vectors: vectors,
            wiring.rulers: rulers,
            wiring.pieces: pieces[:, None],
            wiring.knots: knots.flatten(0, 1),
            wiring.knot_pairs: knot_pairs,
            wiring.knot_zeros: torch.zeros_like(knot_pairs),
            **dict(zip(wiring.gains, self.gains.unbind(), strict=True)),
            **{wiring.weights[name].buffer: weight for name, weight in self.weights.items()},
        }


class _Wiring(Blueprint):
    """The network as a chain of forms."""

    def __init__(self, architecture: Architecture, elements: int) -> None:
        super().__init__(elements, architecture.channels)
        self.vectors, self.rulers, self.pieces = (Buffer("edges", (width,)) for width in (3, 3, 1))
        self.knots = Buffer("knots", (radial.BASIS_FUNCTIONS + 1,))
        self.knot_pairs, self.knot_zeros = Index("knots"), Index("knots")
        self.gains = [Buffer(elements, (1,)) for _ in range(architecture.layers)]
        self.gathered: list[Buffer] = []

        geometry = edge_geometry(self.vectors, self.rulers, self.pieces, architecture.max_degree)
        hidden = radial.hidden_features(self, self.knots, self.knot_pairs, self.knot_zeros)
        edges = EdgeInputs(harmonics=geometry[0], spline_weights=geometry[1], radial=hidden)
        states: list[Buffer] = []
        for number, (degrees, gain) in enumerate(zip(_layer_degrees(architecture), self.gains, strict=True)):
            name = f"layer{number}"
            if states:
                sent = self.linear(f"{name}_send", states[-1], self.channels)
                own = self.linear(f"{name}_own", states[-1], self.channels)
            else:
                sent, own = self.weight("embedding", elements, self.channels), None
            self.gathered.append(convolution(self, name, degrees, sent, edges, gain))
            states.append(many_body_product(self, name, degrees, self.gathered[-1], own))
        self.chain = Chain([self._readout(states)], gradient_for=self.vectors)

    def _readout(self, states: list[Buffer]) -> Buffer:
        """[atoms, 1]: a linear function, per element, of every layer's scalars."""

        def rule(weights: Symbols, *layers: Symbols) -> list[Symbols]:
            energy = total(weight * layer[0] for weight, layer in zip(weights, layers, strict=True))
            return [[energy * (_READOUT_GAIN * self.channels**-0.5)]]

        weights = self.weight("readout", self.elements, len(states) * self.channels, spread=0.0)
        inputs = [Operand(len(states), index=0), *(Operand(state.row_shape[0]) for state in states)]
        form = Form(inputs, [Operand(1, channelled=False)], rule, self.channels)
        return form(weights, *states, indices=[self.species])[0]


_wiring = functools.cache(_Wiring)


def weight_shapes(architecture: Architecture, elements: int) -> dict[str, tuple]:
    """The shape of each entry of such a network's `state_dict`."""
    weights = _wiring(architecture, elements).weights
    shapes = {f"weights.{name}": (each.buffer.rows, *each.buffer.row_shape) for name, each in weights.items()}
    return {"gains": (architecture.layers, elements, 1), **shapes}


def _layer_degrees(architecture: Architecture) -> Iterator[Degrees]:
    edge, message = architecture.max_degree, architecture.message_degree
    for number in range(architecture.layers):
        is_first, is_last = number == 0, number == architecture.layers - 1
        yield Degrees(
            incoming=0 if is_first else message,
            edge=edge,
            gathered=edge if is_first else min(edge, max(_LATER_DEGREE, message)),
            outgoing=0 if is_last else message,
        )
