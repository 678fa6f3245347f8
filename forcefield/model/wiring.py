"""The whole model as one chain of forms: from elements and edge vectors to energies and their gradient."""

import functools
import operator
from collections.abc import Iterator

from forcefield.model import baseline, radial, repulsion, spline
from forcefield.model.blueprint import Blueprint, Symbols, activation, plain
from forcefield.model.edges import Edges, describe_edges
from forcefield.model.electrostatics import HEADS
from forcefield.model.layer import Degrees, added, convolution, damped, many_body_product
from forcefield.model.settings import Architecture
from ops.forms import Buffer, Chain, Form, Index, Operand, gradient, total

_READOUT_GAIN = 0.25  # sets how fast the readout, which starts at zero, learns


class Wiring(Blueprint):
    """`chain` gives three things, all in eV and Å.

    Each atom's energy above that of a bound atom of its element [atoms, 1]; the gradient of their sum along
    each edge [edges, 3]; and each atom's part of the virial [atoms, 9]. `chain_with_features` adds the
    `features` that the readout is linear in.

    With electrostatics the gradient has to wait for the charges' energy, so `chain` gives the local energies,
    the heads [atoms, 4] and the features.
    """

    def __init__(self, architecture: Architecture, elements: int, groups: int, states: int) -> None:
        super().__init__(elements, groups, states, architecture.channels)
        self.rulers = Buffer("pairs", (spline.RULER_WIDTH,))
        self.ramps, self.repulsion = Buffer("pairs", (6,)), Buffer("pairs", (repulsion.TABLE_WIDTH,))
        self.scales = Buffer(elements, (2,))  # of the network's output, and of the binding energy
        self.knots = Buffer("knots", (radial.BASIS_FUNCTIONS + 1,))
        self.knot_splines, self.knot_zeros = Index("knots"), Index("knots")
        self.gains = [Buffer(1, (1,)) for _ in range(architecture.layers)]
        self.gathered: list[Buffer] = []
        self.kinds = Index("atoms")  # the state times the number of elements, plus the species
        self.edge_gradients = Buffer("edges", (3,))
        self.shares = Buffer("atoms", (1,))

        edges = describe_edges(self, self.rulers, architecture.max_degree)
        self.freedom = baseline.freedom(self, edges, self.ramps)
        walls = repulsion.repulsive_energies(self, edges, self.repulsion, architecture.cutoff)
        layers = self._layers(architecture, edges)
        scalars = [self.linear("readout_hidden", layers[-1], self.channels), *layers]
        learned, self.features = self._readout(scalars)

        def add_up(learned: Symbols, freedom: Symbols, walls: Symbols, scales: Symbols) -> list[Symbols]:
            return [[learned[0] * scales[0] + baseline.unbinding_energy(freedom, scales[1]) + walls[0]]]

        self._parts = learned, self.freedom, walls, self.scales
        self._adding_up = Form([plain(1), plain(2), plain(1), plain(2, 0)], [plain(1)], add_up)
        (energies,) = self._adding_up(*self._parts, indices=[self.species])
        if architecture.electrostatics:
            self.chain = self.chain_with_features = Chain([energies, self._heads(scalars), self.features])
            self.virial_chain = Chain(self._with_virials(self.edge_gradients)[1:])
        else:
            outputs = [energies, *self._with_virials(gradient(energies, self.vectors))]
            self.chain, self.chain_with_features = Chain(outputs), Chain([*outputs, self.features])

    @functools.cached_property
    def partial_chain(self) -> Chain:
        """The energies times their `shares`, and the gradient of their sum."""
        weighing = Form([plain(1)] * 2, [plain(1)], lambda energy, share: [[energy[0] * share[0]]])
        (energies,) = weighing(*self._adding_up(*self._parts, indices=[self.species]), self.shares)
        return Chain([energies, gradient(energies, self.vectors)])

    def _layers(self, architecture: Architecture, edges: Edges) -> list[Buffer]:
        """The features after each layer."""
        hidden = radial.hidden_features(self, self.knots, self.knot_splines, self.knot_zeros)
        states: list[Buffer] = []
        own: Buffer | None
        for number, (degrees, gain) in enumerate(zip(_layer_degrees(architecture), self.gains, strict=True)):
            name = f"layer{number}"
            if states:
                sent = self.linear(f"{name}_send", states[-1], self.channels)
                own = self.linear(f"{name}_own", states[-1], self.channels)
            else:
                sent, own = self._embedding()
            functions = radial.scaled(hidden, gain, self.knot_zeros)
            self.gathered.append(convolution(self, name, degrees, sent, edges, functions))
            features = damped(self.gathered[-1], states[-1] if states else None)
            state = many_body_product(self, name, degrees, features, own)
            is_inner = 0 < number < architecture.layers - 1
            states.append(added(state, states[-1]) if is_inner else state)
        return states

    def _embedding(self) -> tuple[Buffer, Buffer | None]:
        """What each atom sends to the first layer, and what it knows of itself beside its element."""
        by_element = self.weight("embedding", "elements", self.channels)
        if self.states == 1:
            return by_element, None

        def rule(element: Symbols, state: Symbols) -> list[Symbols]:
            return [[element[0] + state[0]], [state[1]]]

        by_state = self.weight("state_embedding", "states of elements", 2, self.channels)
        form = Form([Operand(1, index=0), Operand(2, index=1)], [Operand(1)] * 2, rule, self.channels)
        sent, own = form(by_element, by_state, indices=(self.species, self.kinds))
        return sent, own

    def _readout(self, parts: list[Buffer]) -> tuple[Buffer, Buffer]:
        """A sum [atoms, 1], with weights per element, and its terms' features [atoms, parts, channels]."""

        def energy(weights: Symbols, *parts: Symbols) -> list[Symbols]:
            terms = map(operator.mul, weights, _features(*parts))
            return [[total(terms) * (_READOUT_GAIN * self.channels**-0.5)]]

        weights = self.weight("readout", "elements", len(parts) * self.channels, spread=0.0)
        inputs = [Operand(part.row_shape[0]) for part in parts]
        summing = Form([Operand(len(parts), index=0), *inputs], [plain(1)], energy, self.channels)
        listing = Form(inputs, [Operand(len(parts))], lambda *parts: [_features(*parts)], self.channels)
        return summing(weights, *parts, indices=[self.species])[0], listing(*parts)[0]

    def _heads(self, parts: list[Buffer]) -> Buffer:
        """[atoms, 4], for `Electrostatics`. Each has a constant part, which is all that a lone atom keeps."""
        count = len(parts) + 1

        def rule(weights: Symbols, *parts: Symbols) -> list[Symbols]:
            terms = [*_features(*parts), 1]
            sums = (total(map(operator.mul, weights[at * count :], terms)) for at in range(len(HEADS)))
            return [[each * (pace * self.channels**-0.5) for each, pace in zip(sums, HEADS, strict=True)]]

        weights = self.weight("heads", "elements", len(HEADS) * count, self.channels, spread=0.1)
        inputs = [Operand(len(HEADS) * count, index=0), *(Operand(part.row_shape[0]) for part in parts)]
        return Form(inputs, [plain(len(HEADS))], rule, self.channels)(
            weights, *parts, indices=[self.species]
        )[0]

    def _with_virials(self, gradients: Buffer) -> list[Buffer]:
        def rule(gradient: Symbols, vector: Symbols) -> list[Symbols]:
            pairs = [(i, j) for i in range(3) for j in range(3)]
            return [gradient, [(gradient[i] * vector[j] + gradient[j] * vector[i]) * -0.5 for i, j in pairs]]

        form = Form([plain(3), plain(3)], [plain(3), plain(9, 0)], rule)
        return form(gradients, self.vectors, indices=[self.receivers], rows="atoms")


def _features(hidden: Symbols, *layers: Symbols) -> Symbols:
    """The scalars of one hidden layer on the last, and those of every layer."""
    return [activation(hidden[0]), *(layer[0] for layer in layers)]


_wirings: dict[tuple[Architecture, int, int, int], Wiring] = {}


def wiring_of(architecture: Architecture, elements: int, groups: int, states: int) -> Wiring:
    """Always the same object, also if two threads ask at once: buffers are known by identity."""
    key = (architecture, elements, groups, states)
    return _wirings.get(key) or _wirings.setdefault(key, Wiring(*key))


def _layer_degrees(architecture: Architecture) -> Iterator[Degrees]:
    edge, message = architecture.max_degree, architecture.message_degree
    for number in range(architecture.layers):
        is_first, is_last = number == 0, number == architecture.layers - 1
        yield Degrees(
            incoming=0 if is_first else message,
            gathered=edge,
            outgoing=0 if is_last else message,
        )
