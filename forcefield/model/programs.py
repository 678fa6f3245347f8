"""A potential as programs of kernels, which run without torch: in the calculator, or in LAMMPS."""

from typing import NamedTuple

from forcefield.model.blocks.builder import Builder
from forcefield.model.potential import Potential
from ops.forms import Key, Replay

# Each has a row per edge or per atom. `in_state` is the state times the count of elements, plus the species.
ARRAYS = (
    "receivers",
    "senders",
    "vectors",
    "species",
    "in_state",
    "energies",
    "slopes",
    "features",
    "forces",
    "guard",
)


class Program(NamedTuple):
    replay: Replay
    arrays: dict[Key, int]  # the place among `ARRAYS` of each free input and each output


def network_program(potential: Potential) -> Program | None:
    """It gives energies, their gradient by the vectors, and features. It takes a local, fused network."""
    if (network := potential.fused_network) is None or potential.device.type != "cpu":
        return None
    return _named(network.replay(("energies", "slopes", "features")), network.builder)


def guard_program(potential: Potential) -> Program:
    """From the forces and the features, it gives what `estimator.describe` calls "guard"."""
    return _named(potential.estimator.replay("guard"), potential.estimator.builder)


def _named(replay: Replay, builder: Builder) -> Program:
    graph = builder.receivers, builder.senders, builder.vectors, builder.species, builder.species_in_state
    keys: dict[str, Key] = {**builder.results, **builder.tables, **dict(zip(ARRAYS, graph, strict=False))}
    places = {keys[name]: at for at, name in enumerate(ARRAYS) if name in keys}
    return Program(replay, {key: places[key] for key in (*replay.free, *replay.outputs)})
