"""One structure after another, as in a simulation. A fused network on the CPU runs without torch."""

from collections.abc import Collection

import numpy as np
import torch

from forcefield.data.batch import Batch, Graph, split
from forcefield.data.frame import Frame
from forcefield.data.properties import UNCERTAINTIES, Prediction
from forcefield.data.verlet import VerletList
from forcefield.errors import located
from forcefield.model.estimator import Surroundings
from forcefield.model.potential import Potential
from forcefield.model.programs import Program, network_program
from ops.kernels.compiler import Recipe, Target, loaded
from ops.kernels.writer import Lanes, Writer

_SKIN = 0.5  # Å


class Evaluator:
    """It keeps its neighbour list and its memory, so it serves one thread at a time."""

    def __init__(self, potential: Potential) -> None:
        self.potential = potential.frozen()
        program = network_program(self.potential)
        self._native = _Native(self.potential, program) if program else None
        self._list = VerletList(potential.cutoff, _SKIN, potential.dtype if program else torch.float64)

    def prepare(self, frame: Frame) -> Graph:
        """Its edges hold until the next call."""
        with located(frame.origin):
            neighbors = self._list(frame.positions, frame.cell, frame.pbc)
        return self.potential.prepare(frame, neighbors)

    def __call__(self, graph: Graph, wanted: Collection[str] = ()) -> Prediction:
        """For the `graph` that was prepared last. Its arrays are NumPy's."""
        if self._native and "stresses" not in wanted:
            return self._native(graph, self._list.addresses, wanted)
        return next(split(self.potential.evaluate(Batch.of([graph]), wanted), [graph]))[1]


class _Native:
    """What `Potential.evaluate` and `forces.derive` do, for one frame."""

    def __init__(self, potential: Potential, program: Program) -> None:
        self._potential, self._replay = potential, program.replay
        self._sum = loaded(Recipe(_summing, potential.dtype))
        self._offsets, self._room = potential.atom_offsets(), (0, 0)
        self._state_energies = {
            each: potential.state_energy(each) for each in range(-1, len(potential.statistics.states))
        }
        self._order = [program.arrays[key] for key in program.replay.free]

    def __call__(self, graph: Graph, edge_addresses: list[int], wanted: Collection[str]) -> Prediction:
        atoms, edges, species = len(graph.species), len(graph.neighbors.senders), graph.species
        if atoms != self._room[0] or edges > self._room[1]:
            self._allocate(atoms, edges + edges // 16)
        self._species[:] = species
        if len(self._state_energies) > 2:  # one is a free atom's
            self._in_state[:] = species + max(graph.state, 0) * len(self._offsets)
        inputs = [*edge_addresses, *self._inputs]
        self._replay.run({"atoms": atoms, "edges": edges}, [inputs[at] for at in self._order], self._outputs)
        self._sums.fill(0)
        self._sum(edges, *edge_addresses, self._outputs[1], self._sums_address)

        energies = self._energies + self._offsets[species]
        if state_energy := self._state_energies[graph.state]:
            energies += state_energy / atoms
        found = Prediction(energy=float(energies.sum()), energies=energies, forces=self._sums[3:].copy())
        if graph.volume:
            found.stress = (self._sums[:3] + self._sums[:3].T) * (0.5 / graph.volume)
        if correction := graph.correction:
            del found.energies
            vars(found).update({name: each + getattr(correction, name) for name, each in vars(found).items()})
        if any(map(wanted.__contains__, UNCERTAINTIES)):
            near, features = graph.neighbors, self._features
            around = Surroundings(species, np.zeros(atoms, np.int64), near, found.forces, features)
            vars(found).update(vars(self._potential.estimator(around, with_features=False)))
            if found.energy_uncertainty is not None:
                found.energy_uncertainty = float(found.energy_uncertainty[0])
        return found

    def _allocate(self, atoms: int, edges: int) -> None:
        dtype, self._room = self._replay.dtype, (atoms, edges)
        self._species, self._in_state, self._sums = (
            np.empty(atoms, dtype),
            np.empty(atoms, np.int64),
            np.empty((3 + atoms, 3)),
        )
        self._energies, self._slopes = np.empty(atoms, dtype), np.empty((edges, 3), dtype)
        self._features = np.empty((atoms, self._replay.outputs[2].width), dtype)
        self._inputs = [each.ctypes.data for each in (self._species, self._in_state)]
        self._outputs = [each.ctypes.data for each in (self._energies, self._slopes, self._features)]
        self._sums_address = self._sums.ctypes.data


def _summing(dtype: torch.dtype, target: Target) -> str:
    """Adds in float64 to three rows of the gradient by a strain, and then to a row of forces for each atom.

    Takes the count of edges; their receivers, senders, vectors and the gradient by those; and the rows.
    """
    writer, given, point = Writer(), Lanes(dtype, 3), Lanes(torch.float64, 3)
    edges, (receivers, senders, vectors, slopes, rows) = (
        writer.argument(),
        [writer.argument("ptr") for _ in range(5)],
    )

    def widened(array: str, edge: str) -> str:
        value = writer.load(given, writer.offset(f"[3 x {given.element}]", array, edge))
        return value if given == point else writer.value(f"fpext {given} {value} to {point}")

    moments, forces = [writer.variable(point) for _ in range(3)], writer.offset("[3 x double]", rows, 3)
    for each in moments:
        writer.store(point, point.constant(0), each)
    with writer.loop(0, edges) as edge:
        vector, slope = widened(vectors, edge), widened(slopes, edge)
        for ends, change in ((receivers, slope), (senders, writer.value(f"fneg {point} {slope}"))):
            atom = writer.load(Lanes(torch.int64), writer.offset("i64", ends, edge))
            writer.accumulate(point, change, writer.offset("[3 x double]", forces, atom))
        for axis, each in enumerate(moments):
            factor = writer.broadcast(point, writer.value(f"extractelement {point} {vector}, i32 {axis}"))
            writer.accumulate(point, writer.multiply(point, factor, slope), each)
    for axis, each in enumerate(moments):
        writer.store(point, writer.load(point, each), writer.offset("[3 x double]", rows, axis))
    return writer.source()
