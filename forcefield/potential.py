"""A whole force field, and running it on batches."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from ase import Atoms
from torch import Tensor, nn

from forcefield.data.frame import Frame
from forcefield.data.structure import frame_of
from forcefield.device import HOST, batch_limit, memory_advice, moved
from forcefield.errors import InputError, located
from forcefield.graph import BATCH_COST, Example, Geometry, Graph, Structure, bounded_batches, stress_volume
from forcefield.model.baseline import Baseline
from forcefield.model.compositions import Compositions
from forcefield.model.domain import Domain
from forcefield.model.electrostatics import Electrostatics
from forcefield.model.network import Network
from forcefield.model.repulsion import Repulsion
from forcefield.model.settings import Architecture, Backend
from forcefield.model.states import formula
from forcefield.model.uncertainty import Uncertainty
from forcefield.neighbors import Neighbors, find_neighbors
from forcefield.prediction import Prediction, derive, differentiate
from forcefield.result import Result
from forcefield.tensors import Outputs, differentiable_graph
from ops.forms import Buffer, Chain, Key

_GATHERED_SIZE = 0.3  # the root mean square of each convolution's output at the start

_MEMORY_ADVICE = "End its other programs, take fewer atoms, or choose the device cpu."

_Function = Callable[[Mapping[Key, Tensor]], tuple[Tensor, ...]]


class Evaluator:
    """A potential made ready for many calls.

    It follows changes to the weights' values. A `frozen` one is for weights that no longer change, and has
    computed all that depends on nothing else. It works on the potential's device, and its results lie where
    the graph does.
    """

    @torch.inference_mode(False)
    def __init__(self, potential: "Potential", frozen: bool) -> None:
        self._wiring = wiring = potential.network.wiring
        self._dtype, self._reference = potential.network.gains.dtype, potential.backend == "reference"
        self._device, baseline = potential.device, potential.baseline
        scales = np.stack(np.broadcast_arrays(potential.domain.force_scale, baseline.bindings), axis=1)
        tables = {
            wiring.ramps: baseline.ramps,
            wiring.repulsion: potential.repulsion.table(),
            wiring.scales: scales,
        }
        self._inputs = potential.network.inputs()
        self._inputs |= {
            key: torch.from_numpy(table).to(self._device, self._dtype) for key, table in tables.items()
        }
        # With the binding energy as the chain sees it, a free atom gets exactly its reference energy.
        self._bindings = self._inputs[wiring.scales][:, 1].double()
        self._references = torch.from_numpy(baseline.references).to(self._device)
        self.offsets = (self._references + self._bindings).cpu()  # [elements] eV
        self._state_energies = torch.from_numpy(np.append(baseline.state_energies, 0)).to(
            self._device
        )  # 0: FREE_ATOM
        self._is_learning = not frozen and any(each.requires_grad for each in potential.parameters())
        self._potential, self._can_freeze = potential, frozen and not self._reference
        self._chain = self._ready(wiring.chain)

    def __call__(self, graph: Graph, uncertainty: bool = False) -> Prediction:
        """In float64."""
        chain = self._chain_with_features if uncertainty else self._chain
        with memory_advice(_MEMORY_ADVICE):
            prediction, features = self._predict(graph, chain, has_offsets=True)
        return self._with_uncertainty(prediction, graph, *features) if uncertainty else prediction

    def along_edges(self, graph: Graph, count: int) -> tuple[Tensor, Tensor]:
        """The energies [count] of the first atoms, and the gradient of their sum [edges, 3], in float64.

        On the CPU, for a local model, and without the energy of the state.
        """
        graph = self._here(graph)
        inputs = self._structure(graph)
        if count == len(graph.species):
            energies, gradients, _ = self._chain(inputs)
        else:
            inputs[self._wiring.shares] = (torch.arange(len(graph.species), device=self._device) < count).to(
                self._dtype
            )[:, None]
            energies, gradients = self._partial_chain(inputs)
        return self._with_offsets(energies.double(), graph)[:count].cpu(), gradients.double().cpu()

    def without_offsets(self, graph: Graph) -> Prediction:
        """In the network's precision, enough for energies that lack the atoms' `offsets` and the state's."""
        return self._predict(graph, self._chain, has_offsets=False)[0]

    def inspect(self, buffer: Buffer, graph: Graph) -> Tensor:
        """The value of one of the wiring's buffers, on the CPU."""
        with torch.no_grad():
            return self._bound(_chain_to(buffer))(self._structure(self._here(graph)))[0].cpu()

    def _here(self, graph: Graph) -> Graph:
        return graph if graph.species.device == self._device else moved(graph, self._device)

    def _predict(self, graph: Graph, chain: _Function, has_offsets: bool) -> tuple[Prediction, list[Tensor]]:
        """Also gives the features, if the chain has them."""
        home, graph = graph.species.device, self._here(graph)
        electrostatics, wiring, rest = self._potential.electrostatics, self._wiring, None
        if electrostatics is None:
            energies, gradients, virials, *features = chain(self._structure(graph))
        else:
            keep = torch.is_grad_enabled() and (self._is_learning or graph.vectors.requires_grad)
            energies, gradients, found, rest = differentiate(
                graph, lambda own: chain(self._structure(own)), electrostatics, keep
            )
            features, gradients = [found], gradients.to(self._dtype)
            virials = gradients[:0]  # unused without a volume
            if graph.has_volume:
                inputs = self._structure(graph) | {wiring.edge_gradients: gradients}
                (virials,) = wiring.virial_chain(inputs, {"atoms": len(energies)}, self._reference)
        energies = energies.view(-1)
        if has_offsets:
            energies, gradients, virials = (
                self._with_offsets(energies.double(), graph),
                gradients.double(),
                virials.double(),
            )
            if wiring.states > 1:
                shares = self._state_energies[graph.states] / torch.bincount(graph.frame_of_atom)
                energies = energies + shares[graph.frame_of_atom]
        prediction = derive(graph, energies, gradients, virials)
        prediction = rest.joined(prediction, graph) if rest else prediction
        return prediction if home == self._device else moved(prediction, home), features

    def _with_offsets(self, energies: Tensor, graph: Graph) -> Tensor:
        return energies.view(-1) + self._bindings[graph.species] + self._references[graph.species]

    @functools.cached_property
    def _partial_chain(self) -> _Function:
        return self._ready(self._wiring.partial_chain)

    @functools.cached_property
    def _chain_with_features(self) -> _Function:
        return self._ready(self._wiring.chain_with_features)

    @np.errstate(over="ignore", invalid="ignore")  # far from the data, infinity is the answer
    def _with_uncertainty(self, prediction: Prediction, graph: Graph, features: Tensor) -> Prediction:
        potential = self._potential
        uncertainty = potential.required_uncertainty()
        novelties = uncertainty.novelties(graph.species.numpy(), features.detach().flatten(1).cpu().numpy())
        forces = prediction.forces.detach().numpy() / potential.domain.force_scale
        doubts = uncertainty(graph, novelties, forces, potential.cutoff)
        doubts[np.isnan(doubts)] = np.inf
        return dataclasses.replace(prediction, force_uncertainties=doubts, novelties=novelties)

    def _ready(self, chain: Chain) -> _Function:
        return chain.frozen(self._inputs) if self._can_freeze else self._bound(chain)

    def _bound(self, chain: Chain) -> _Function:
        inputs, reference = self._inputs, self._reference
        return lambda structure: chain({**inputs, **structure}, reference=reference)

    def _structure(self, graph: Graph) -> dict[Key, Tensor]:
        wiring = self._wiring
        inputs: dict[Key, Tensor] = {
            wiring.species: graph.species[:, None].to(self._dtype),
            wiring.receivers: graph.receivers,
            wiring.senders: graph.senders,
            wiring.vectors: graph.vectors.to(self._dtype),
        }
        if wiring.states > 1:
            inputs[wiring.kinds] = (
                graph.states.clamp(min=0)[graph.frame_of_atom] * wiring.elements + graph.species
            )
        return inputs


def as_frames(frames: Iterable[Frame | Atoms] | Frame | Atoms) -> Iterator[Frame]:
    is_single = isinstance(frames, Atoms | str) or not isinstance(frames, Iterable)
    for number, each in enumerate([frames] if is_single else frames):  # type: ignore[arg-type]
        if not isinstance(each, Frame | Atoms):
            raise InputError(
                f"frames must be Atoms, or what forcefield.data.read gives, not {type(each).__name__}."
            )
        yield each if isinstance(each, Frame) else frame_of(each.copy(), f"structure {number}")


@functools.cache
def _chain_to(buffer: Buffer) -> Chain:
    return Chain([buffer])


class Potential(nn.Module):
    """The network, plus reference energies and a repulsive core.

    `elements`, `cutoff`, `device`, `predict` and calling it are public. The other members may change.
    """

    def __init__(
        self, architecture: Architecture, domain: Domain, seed: int = 0, backend: Backend = "auto"
    ) -> None:
        super().__init__()
        self.domain, self.backend = domain, backend
        self.network = Network(architecture, domain, seed)
        # Not modules, so that `.float()` cannot round them.
        self.baseline = Baseline(domain, architecture.cutoff)
        self.repulsion = Repulsion(domain)
        self.electrostatics = (
            Electrostatics(domain, architecture.cutoff) if architecture.electrostatics else None
        )
        self.uncertainty: Uncertainty | None = None
        self.compositions = Compositions(domain)

    @property
    def elements(self) -> list[str]:
        return self.domain.symbols

    @property
    def cutoff(self) -> float:
        """Å, of one layer."""
        return self.network.architecture.cutoff

    @property
    def device(self) -> torch.device:
        return self.network.gains.device

    def forward(
        self,
        numbers: Any,
        positions: Any,
        sizes: Any = None,
        cells: Any = None,
        pbc: Any = None,
        charge: Any = 0,
        spin: Any = None,
        *,
        relative_energies: bool = False,
    ) -> Outputs:
        """A batch of structures, differentiable to any order by `positions`, `cells` and the weights.

        The atoms of all frames follow each other in `numbers` [atoms] and `positions` [atoms, 3], in Å, and
        `sizes` [frames] counts them. `cells` [frames, 3, 3] are periodic, unless `pbc` [frames, 3] says less.
        """

        def prepare(frame: Frame) -> Example:
            example = self.prepare(frame)
            if not relative_energies and (reason := self.energy_refusal(example)):
                raise InputError(reason)
            return example

        graph = differentiable_graph(prepare, numbers, positions, sizes, cells, pbc, charge, spin)
        graph = moved(graph, self.device)
        prediction = Evaluator(self, frozen=False)(graph)
        stress = graph.volumes.new_zeros(len(graph.volumes), 3, 3)
        if prediction.virials is not None:
            stress = (
                prediction.virials / torch.where(graph.volumes > 0, -graph.volumes, torch.inf)[:, None, None]
            )
        return Outputs(
            prediction.energies, prediction.atom_energies, prediction.forces, stress, prediction.charges
        )

    def normalize(self, graph: Graph) -> None:
        """Set the gains so that the layers' features have a useful size on structures like `graph`."""
        evaluator = Evaluator(self, frozen=False)
        for layer, gathered in enumerate(self.network.wiring.gathered):
            size = evaluator.inspect(gathered, graph).square().mean().sqrt()
            if size > 0:
                self.network.gains[layer] *= _GATHERED_SIZE / size

    def get_extra_state(self) -> Tensor:
        """The numbers besides the weights that predictions depend on."""
        domain, baseline, repulsion = self.domain, self.baseline, self.repulsion
        parts: list[Any] = [
            self.cutoff,
            domain.numbers,
            domain.shortest_distances,
            domain.groups,
            domain.force_scale,
        ]
        parts += [domain.hydrogen_bonds, domain.states.known, baseline.state_energies]
        parts += [baseline.references, baseline.bindings, repulsion.core_heights, repulsion.bare_heights]
        return torch.from_numpy(np.concatenate(parts, axis=None))

    def set_extra_state(self, state: Tensor) -> None:
        if not torch.equal(state.to(HOST), self.get_extra_state()):
            raise InputError("These weights belong to another model. Open its file with forcefield.load.")

    def required_uncertainty(self) -> Uncertainty:
        if self.uncertainty is None:
            raise InputError(
                "This model has no uncertainty, as its run did not finish or its data had no forces. Finish "
                "the run with --resume, or train on forces."
            )
        return self.uncertainty

    def predict(
        self, frames: Iterable[Frame | Atoms], uncertainty: bool = False, relative_energies: bool = False
    ) -> Iterator[tuple[Frame, Result]]:
        """Each frame with its result, in order. Frames are read and evaluated a batch at a time.

        A result lacks an energy that the training data fix only up to a constant, unless `relative_energies`.
        """
        examples, again = itertools.tee(map(self.prepare, as_frames(frames)))
        for example, (frame, result) in zip(again, self.predict_prepared(examples, uncertainty), strict=True):
            is_known = relative_energies or not self.energy_refusal(example)
            yield frame, result if is_known else dataclasses.replace(result, energy=None, energies=None)

    def energy_refusal(self, example: Example) -> str | None:
        """Why its energy is arbitrary, if it is."""
        frame, structure = example
        if self.compositions.includes(structure.species, structure.state):
            return None
        return f"{frame.origin}: {self.compositions.refusal(formula(frame))}."

    def prepare(self, frame: Frame, neighbors: Neighbors | None = None) -> Example:
        """Check that the model can describe `frame`, and find its edges at the cutoff unless given."""
        with located(frame.origin):
            neighbors = neighbors or find_neighbors(frame.positions, frame.cell, frame.pbc, self.cutoff)
            species, state, geometry = self.domain.species(frame), self.domain.states.of(frame), None
            if self.electrostatics:
                geometry = Geometry(frame.positions, frame.cell, frame.charge)
                self.electrostatics.check(geometry, frame.pbc)
        return Example(
            frame, Structure(species, neighbors, stress_volume(frame.cell, frame.pbc), state, geometry)
        )

    def check_atoms(self, frame: Frame) -> None:
        """Refuse its elements or its state, whatever its positions."""
        with located(frame.origin):
            self.domain.species(frame)
            self.domain.states.of(frame)

    def predict_prepared(
        self, examples: Iterable[Example], uncertainty: bool = False
    ) -> Iterator[tuple[Frame, Result]]:
        evaluator = Evaluator(self, frozen=True)
        for batch in bounded_batches(examples, batch_limit(BATCH_COST, self.device)):
            with torch.no_grad():
                prediction = evaluator(Graph.of(batch), uncertainty)
            yield from prediction.split(batch)
