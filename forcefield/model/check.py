"""Testing a network against the contract and against physics, before any training."""

import functools
import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from ase.data import atomic_numbers

from forcefield.data.batch import Batch, Graph
from forcefield.data.frame import Frame
from forcefield.data.neighbors import find_neighbors
from forcefield.data.properties import PROPERTIES, Prediction
from forcefield.errors import InputError
from forcefield.model.base import Model, copy_of
from forcefield.model.forces import derive
from forcefield.model.loading import ModelLike, load
from forcefield.model.potential import Potential
from forcefield.model.states import FREE_ATOM

logger = logging.getLogger(__name__)

_STEP = 1e-5  # of finite differences
_TOLERANCE = 1e-4  # of the largest value
_ROUNDING = 1e-12  # all that is left of a head whose terms cancel
_ADVICE = {  # by a word in torch's message
    "double": ". Keep constant tensors with register_buffer, and make new ones like batch.vectors.",
    "index": ". Tables must hold every element, and batch.states is -1 for a free atom.",
}


def check_model(model: Model | ModelLike, elements: Sequence[str] = ("H", "C", "O")) -> None:
    """Raise a `ValueError` that lists the faults of a network's shapes, batching, symmetry or derivatives.

    It tries a molecule and a crystal of these `elements`, or of a potential's own, on a copy in float64. The
    copy's weights are perturbed, so that those which start at zero hide nothing.
    """
    if isinstance(model, str | os.PathLike):
        model = load(model)
    if isinstance(model, Potential):
        elements, model = model.elements, model.network
    if unknown := [each for each in elements if each not in atomic_numbers]:
        raise InputError(f"elements must be symbols, not {unknown[0]!r}.")
    with torch.enable_grad():
        trial = _Trial(copy_of(model).double().eval(), np.unique([atomic_numbers[each] for each in elements]))
        faults = [f"{type(model).__name__} fails these checks:"]
        try:
            faults.extend(fault for check, fault in trial.checks() if not check())
        except Exception as error:  # of the user's code
            advice = next((text for word, text in _ADVICE.items() if word in str(error).lower()), "")
            raise InputError("\n- ".join([*faults, f"{type(error).__name__}: {error}{advice}"])) from error
        if len(faults) > 1:
            raise InputError("\n- ".join(faults))
        if not trial.is_continuous():
            logger.warning("The energy jumps as a pair crosses the cutoff, so dynamics will not conserve it.")


class _Trial:
    def __init__(self, network: Model, numbers: np.ndarray) -> None:
        self._network, self._numbers, self._rng = network, numbers, np.random.default_rng(0)
        self._weights = [each for each in network.parameters() if each.requires_grad]
        self._shift([0.02 * self._random(each) for each in self._weights])
        spacing = 0.35 * network.cutoff
        sites = spacing * (np.indices((2, 2, 2)).reshape(3, -1).T + self._rng.uniform(-0.12, 0.12, (8, 3)))
        cell = spacing * (2 * np.eye(3) + self._rng.uniform(-0.1, 0.1, (3, 3)))
        self._molecule = Frame(np.resize(numbers, 5), sites[:5], np.zeros((3, 3)), np.zeros(3, bool))
        self._crystal = Frame(np.resize(numbers[::-1], 8), sites, cell, np.ones(3, bool))
        self._frames = [self._molecule, self._crystal]

    @functools.cached_property
    def _found(self) -> Prediction:
        return self._predict(*self._frames)

    def checks(self) -> list[tuple[Callable[[], bool], str]]:
        fault = "The head '{}' depends on the batch or the order of the atoms, or does not rotate with them."
        return [
            (self._is_finite, "Its forces are zero or not finite, or those of a lone atom are not finite."),
            (self._batches, "A frame's result depends on the others in its batch."),
            (self._permutes, "The energy depends on the order of the atoms."),
            (self._rotates, "The energy changes under a rotation, a reflection or a translation."),
            *((functools.partial(self._follows, name), fault.format(name)) for name in self._network.heads),
            (self._has_forces, "The forces differ from finite differences of the energy."),
            (self._has_stress, "The stress differs from finite differences of the energy."),
            (self._trains, "The forces' gradient by the weights differs from finite differences."),
        ]

    def is_continuous(self) -> bool:
        def energy(distance: float) -> torch.Tensor:
            positions = np.array([[0, 0, 0], [distance * self._network.cutoff, 0, 0]])
            pair = replace(self._molecule, numbers=self._molecule.numbers[:2], positions=positions)
            return self._predict(pair).energy

        return bool(abs(energy(1 - 1e-9) - energy(1 + 1e-9)) <= _TOLERANCE * self._found.forces.abs().max())

    def _is_finite(self) -> bool:
        lone = replace(self._molecule, numbers=self._numbers[:1], positions=np.zeros((1, 3)))
        values = [*vars(self._found).values(), *vars(self._predict(lone)).values()]
        return all(each.isfinite().all() for each in values) and bool(self._found.forces.any())

    def _batches(self) -> bool:
        alone = [self._predict(frame) for frame in self._frames]
        return all(
            _agree(torch.cat([getattr(each, name) for each in alone]), getattr(self._found, name))
            for name in ("energies", "forces")
        )

    def _permutes(self) -> bool:
        frame, order = self._crystal, self._rng.permutation(len(self._crystal.numbers))
        shuffled = replace(frame, numbers=frame.numbers[order], positions=frame.positions[order])
        return _agree(self._predict(shuffled).forces, self._predict(frame).forces[order])

    def _rotates(self) -> bool:
        turn = np.linalg.qr(self._rng.normal(size=(3, 3)))[0]
        found = [self._predict(*self._moved(sign * turn, 3.0)).forces for sign in (1, -1)]
        expected = self._found.forces @ torch.from_numpy(turn)
        return _agree(found[0], expected) and _agree(found[1], -expected)

    def _follows(self, head: str) -> bool:
        """A head of vectors or matrices must rotate. Other shapes could mean anything, and are not turned."""
        frame, shape = self._molecule, PROPERTIES[head].shape if head in PROPERTIES else ()
        turn = np.linalg.qr(self._rng.normal(size=(3, 3)))[0] if {*shape} <= {3} else np.eye(3)
        turn *= np.linalg.det(turn)  # no reflection, which axial vectors would not follow
        moved = replace(frame, numbers=frame.numbers[::-1], positions=frame.positions[::-1] @ turn)
        found = getattr(self._predict(moved), head)
        expected = getattr(self._found, head)[: len(found)].flip(0)
        for _ in shape if {*shape} == {3} else ():
            expected = expected.movedim(1, -1) @ torch.from_numpy(turn)
        return _agree(found, expected, _ROUNDING)

    def _has_forces(self) -> bool:
        moves = self._rng.normal(size=(13, 3))

        def energy(step: float) -> torch.Tensor:
            frames = zip(self._frames, np.split(step * moves, [5]), strict=True)
            return self._predict(*(replace(f, positions=f.positions + by) for f, by in frames)).energy

        return _agree(-(self._found.forces * torch.from_numpy(moves)).sum(), _slope(energy))

    def _has_stress(self) -> bool:
        strain = self._rng.normal(size=(3, 3))
        slope = _slope(lambda step: self._predict(*self._moved(np.eye(3) + step * strain)).energy[1])
        return _agree(self._crystal.volume * (self._found.stress[1] * torch.from_numpy(strain)).sum(), slope)

    def _trains(self) -> bool:
        directions = [*map(self._random, self._weights)]

        def loss(step: float) -> torch.Tensor:
            self._shift([step * each for each in directions])
            value = self._predict(*self._frames).forces.square().sum()
            self._shift([-step * each for each in directions])
            return value

        if not (value := self._predict(*self._frames).forces.square().sum()).requires_grad:
            return not self._weights
        gradients = torch.autograd.grad(value, self._weights, materialize_grads=True)
        terms = [(each * direction).sum() for each, direction in zip(gradients, directions, strict=True)]
        return _agree(torch.stack(terms).sum(), _slope(loss))

    def _moved(self, matrix: np.ndarray, shift: float = 0.0) -> list[Frame]:
        return [
            replace(each, positions=each.positions @ matrix + shift, cell=each.cell @ matrix)
            for each in self._frames
        ]

    def _predict(self, *frames: Frame) -> Prediction:
        network, graphs = self._network, []
        for frame in frames:
            near = find_neighbors(frame.positions, frame.cell, frame.pbc, network.cutoff)
            species = self._numbers.searchsorted(frame.numbers)
            state = FREE_ATOM if len(species) == 1 else 0
            graphs.append(Graph(frame, species, near, frame.volume, state, network.is_local))
        gradient = network.with_gradient(batch := Batch.of(graphs), network.heads)
        return Prediction(**gradient.outputs | vars(derive(batch, gradient)))

    def _random(self, like: torch.Tensor) -> torch.Tensor:
        return torch.tensor(self._rng.normal(size=like.shape))

    @torch.no_grad()
    def _shift(self, shifts: Sequence[torch.Tensor]) -> None:
        for weight, shift in zip(self._weights, shifts, strict=True):
            weight.add_(shift)


def _slope(function: Callable[[float], torch.Tensor]) -> torch.Tensor:
    return (function(_STEP) - function(-_STEP)).sum() / (2 * _STEP)


def _agree(found: torch.Tensor, expected: torch.Tensor, floor: float = 0.0) -> bool:
    return bool((found - expected).abs().max() <= _TOLERANCE * expected.abs().max() + floor)
