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
        self._potential, self._program, self._replay = potential, program, program.replay
        self._sum = loaded(Recipe(_summing, potential.dtype))
        self._offsets, self._room = potential.atom_offsets(), (0, 0)
        self._state_energies = {
            each: potential.state_energy(each) for each in range(-1, len(potential.statistics.states))
        }
        self._edge_addresses: list[int] = []

    def __call__(self, graph: Graph, edge_addresses: list[int], wanted: Collection[str]) -> Prediction:
        atoms, edges, species = len(graph.species), len(graph.neighbors.senders), graph.species
        if atoms != self._room[0] or edges > self._room[1]:
            self._allocate(atoms, edges + edges // 16)
        if edge_addresses != self._edge_addresses:
            self._locate(edge_addresses)
        self._species[:] = species
        if len(self._state_energies) > 2:  # one is a free atom's
            self._in_state[:] = species + max(graph.state, 0) * len(self._offsets)
        self._run({"atoms": atoms, "edges": edges})
        self._sum(atoms, edges, *self._summed)

        found = Prediction(
            energy=self._totals.item(9), energies=self._energies.copy(), forces=self._forces.copy()
        )
        if state_energy := self._state_energies[graph.state]:
            found.energy, found.energies = found.energy + state_energy, found.energies + state_energy / atoms
        if graph.volume:
            by_strain = self._totals[:9].reshape(3, 3)
            found.stress = (by_strain + by_strain.T) * (0.5 / graph.volume)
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
        dtype, self._room, self._edge_addresses = self._replay.dtype, (atoms, edges), []
        self._species, self._in_state = np.empty(atoms, dtype), np.empty(atoms, np.int64)
        self._learned, self._slopes = np.empty(atoms, dtype), np.empty((edges, 3), dtype)
        self._features = np.empty((atoms, self._replay.outputs[2].width), dtype)
        self._energies, self._forces, self._totals = np.empty(atoms), np.empty((atoms, 3)), np.empty(10)

    def _locate(self, edge_addresses: list[int]) -> None:
        def addresses(*arrays: np.ndarray) -> list[int]:
            return [each.ctypes.data for each in arrays]

        self._edge_addresses = edge_addresses
        arrays = edge_addresses + addresses(self._species, self._in_state)  # in the order of `ARRAYS`
        inputs = [arrays[self._program.arrays[key]] for key in self._replay.free]
        self._run = self._replay.at(inputs, addresses(self._learned, self._slopes, self._features))
        given = addresses(self._slopes, self._species, self._learned, self._offsets)
        self._summed = edge_addresses + given + addresses(self._energies, self._forces, self._totals)


def _summing(dtype: torch.dtype, target: Target) -> str:
    """Gives in float64 the atoms' energies, their forces, and totals: the gradient by strain, and the energy.

    Before those three, it takes the counts of atoms and edges; the edges' receivers, senders, vectors and the
    gradient by those; the atoms' species and the network's energies; and the elements' offsets.
    """
    writer, real, point = Writer(), Lanes(torch.float64), Lanes(torch.float64, 3)
    atoms, edges = writer.argument(), writer.argument()
    receivers, senders, vectors, slopes, species, learned, offsets, energies, forces, totals = (
        writer.argument("ptr") for _ in range(10)
    )

    def widened(lanes: Lanes, array: str, row: str) -> str:
        given = Lanes(dtype, lanes.count)
        value = writer.load(given, writer.offset(f"[{lanes.count} x {given.element}]", array, row))
        return value if given == lanes else writer.value(f"fpext {given} {value} to {lanes}")

    sums = [(lanes, writer.variable(lanes)) for lanes in (point, point, point, real)]
    for lanes, each in sums:
        writer.store(lanes, lanes.constant(0), each)
    with writer.loop(0, atoms) as atom:
        offset = writer.offset("double", offsets, writer.to_integer(real, widened(real, species, atom)))
        energy = writer.add(real, widened(real, learned, atom), writer.load(real, offset))
        writer.store(real, energy, writer.offset("double", energies, atom))
        writer.accumulate(real, energy, sums[3][1])
        writer.store(point, point.constant(0), writer.offset("[3 x double]", forces, atom))
    with writer.loop(0, edges) as edge:
        vector, slope = widened(point, vectors, edge), widened(point, slopes, edge)
        for ends, change in ((receivers, slope), (senders, writer.value(f"fneg {point} {slope}"))):
            atom = writer.load(Lanes(torch.int64), writer.offset("i64", ends, edge))
            writer.accumulate(point, change, writer.offset("[3 x double]", forces, atom))
        for axis, (_, each) in enumerate(sums[:3]):
            factor = writer.broadcast(point, writer.value(f"extractelement {point} {vector}, i32 {axis}"))
            writer.accumulate(point, writer.multiply(point, factor, slope), each)
    for row, (lanes, each) in enumerate(sums):
        writer.store(lanes, writer.load(lanes, each), writer.offset("[3 x double]", totals, row))
    return writer.source()
