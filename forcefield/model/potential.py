"""A whole force field: a network, and what training has fitted around it."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Self, cast

import numpy as np
import torch
from ase import Atoms
from torch import Tensor, nn

from forcefield.data.batch import BATCH_COST, Batch, Graph, bounded_batches, split
from forcefield.data.frame import Frame
from forcefield.data.neighbors import Neighbors, find_neighbors
from forcefield.data.properties import LABELS, PROPERTIES, UNCERTAINTIES, Prediction
from forcefield.data.structure import frames_of
from forcefield.errors import InputError, as_path, located
from forcefield.model import files
from forcefield.model.base import BindingModel, Derivatives, Model
from forcefield.model.blocks.builder import FusedModel
from forcefield.model.blocks.elements import bond_lengths
from forcefield.model.device import HOST, batch_limit, memory_advice, moved
from forcefield.model.estimator import Estimator, Surroundings
from forcefield.model.forces import PER_ATOM_PARTS, derive
from forcefield.model.long_range import dispersion
from forcefield.model.networks.equivariant import EquivariantNetwork
from forcefield.model.networks.own import OwnNetwork
from forcefield.model.references import References
from forcefield.model.settings import Architecture, Backend
from forcefield.model.states import formula
from forcefield.model.statistics import Statistics
from forcefield.model.tensors import differentiable_batch, outputs_of
from forcefield.model.uncertainty import Uncertainty, Version1Uncertainty
from forcefield.storage.files import writing
from forcefield.storage.tensorfile import Contents, checksum

_ALWAYS = ("energy", "energies", "forces", "stress", "stresses")
_MEMORY_ADVICE = "End its other programs, take fewer atoms, or choose the device cpu."

_estimator = functools.lru_cache(maxsize=4)(Estimator)  # for the twins that `frozen` makes


class Potential(nn.Module):
    """Only this folder uses its `network`, `references` and `uncertainty`. Its `statistics` are public."""

    def __init__(
        self,
        network: BindingModel,
        statistics: Statistics,
        references: References | None = None,
        uncertainty: Uncertainty | Version1Uncertainty | None = None,
        dispersion: str | None = None,
    ) -> None:
        super().__init__()
        self.network, self.statistics, self.uncertainty = network, statistics, uncertainty
        self.references = references or References.of(statistics)  # no module, so `.float()` cannot round it
        self.dispersion = dispersion  # the functional whose D3(BJ) is added
        self.provenance: dict[str, Any] = {}
        self.errors: dict[str, Any] = {}
        self._like: Tensor  # follows the weights to another precision or device
        self.register_buffer("_like", torch.zeros(0, dtype=torch.float32), persistent=False)
        self._frozen_offsets: list[Tensor] | None = None

    @classmethod
    def untrained(cls, network: Architecture | Model, statistics: Statistics, seed: int = 0) -> Self:
        if isinstance(network, Architecture):
            return cls(EquivariantNetwork(network, statistics, seed), statistics)
        return cls(OwnNetwork(network, statistics.numbers), statistics)

    # What it is

    @property
    def elements(self) -> list[str]:
        return self.statistics.symbols

    @property
    def cutoff(self) -> float:
        """Å, of one layer."""
        return self.network.cutoff

    @property
    def receptive_field(self) -> float:
        """Å, as far as an atom's energy depends on others. Infinite if there is no known limit."""
        return self.network.receptive_field

    @property
    def is_local(self) -> bool:
        """Whether its energy depends on the edges alone."""
        return self.network.is_local

    @property
    def architecture(self) -> Architecture | None:
        """That of the built-in network, and None for any other."""
        return self.network.architecture if isinstance(self.network, EquivariantNetwork) else None

    @property
    def own_network(self) -> Model | None:
        """The user's, with its trained weights."""
        return self.network.inner if isinstance(self.network, OwnNetwork) else None

    @property
    def fused_network(self) -> FusedModel | None:
        """Its network, if kernels give all of its energy."""
        network = self.network
        is_fused = isinstance(network, FusedModel) and network.is_local and network.backend != "reference"
        return cast(FusedModel, network) if is_fused else None

    @property
    def is_pretrained(self) -> bool:
        """Whether it is a published model as it came, so that its training data are unknown."""
        return "pretrained" in self.provenance

    @property
    def is_without_priors(self) -> bool:
        """Whether they were switched off, as for a difference between two levels of theory."""
        return self.architecture is not None and self.architecture.priors == "none"

    @property
    def device(self) -> torch.device:
        return self._like.device

    @property
    def dtype(self) -> torch.dtype:
        return self._like.dtype

    @property
    def bond_lengths(self) -> np.ndarray:
        """[elements, elements] Å, of single bonds."""
        return bond_lengths(self.statistics.numbers)

    @property
    def binding_energies(self) -> np.ndarray:
        """[elements] eV, of an atom with all its bonds, relative to a free one. Zero without a prior."""
        return self.network.bindings

    @property
    def properties(self) -> list[str]:
        """The rows of `PROPERTIES` that it predicts."""
        heads = [name for name in self.network.heads if name in PROPERTIES]
        always = [name for name in _ALWAYS if not (self.dispersion and name in PER_ATOM_PARTS)]
        return [*always, *heads, *(self.uncertainty.properties if self.uncertainty else ())]

    def require_uncertainty(self) -> Uncertainty | Version1Uncertainty:
        if self.is_pretrained:
            raise InputError("A pretrained model has no uncertainty. Fine-tune it on some frames for one.")
        if self.uncertainty is None:
            raise InputError(
                "This model has no uncertainty, as its run did not finish, its data had no forces or its "
                "network gives no features. Finish the run with --resume, train on forces, or add the "
                "head 'features'."
            )
        return self.uncertainty

    def keep_heads(self, trained: Collection[str]) -> None:
        """Of the labels that a user's network gives, predict only these."""
        if (own := self.own_network) is not None:
            self.network.heads = tuple(name for name in own.heads if name in trained or name not in LABELS)

    def use_backend(self, backend: Backend) -> None:
        """For a fused network."""
        if isinstance(self.network, FusedModel):
            self.network.backend = backend

    # From frames to predictions

    def predict(
        self, frames: Iterable[Frame | Atoms], uncertainty: bool = False, relative_energies: bool = False
    ) -> Iterator[tuple[Frame, Prediction]]:
        """Each frame with its result, in order. Frames are read and evaluated a batch at a time.

        A result lacks an energy that the training data fix only up to a constant, unless `relative_energies`.
        """
        graphs, again = itertools.tee(map(self.prepare, frames_of(frames)))
        results = self.predict_prepared(graphs, ["force_uncertainty"] if uncertainty else [])
        for graph, (frame, result) in zip(again, results, strict=True):
            if not relative_energies and self.energy_refusal(graph):
                for name in ("energy", "energies", "energy_uncertainty"):
                    vars(result).pop(name, None)
            yield frame, result

    def predict_prepared(
        self, graphs: Iterable[Graph], wanted: Collection[str] = ()
    ) -> Iterator[tuple[Frame, Prediction]]:
        frozen = self.frozen()
        for group in bounded_batches(graphs, batch_limit(BATCH_COST, self.device)):
            yield from split(frozen.evaluate(Batch.of(group), wanted), group)

    def prepare(self, frame: Frame, neighbors: Neighbors | None = None) -> Graph:
        """Check that the model can describe `frame`, and find its edges at the cutoff unless given."""
        network = self.network
        with located(frame.origin):
            neighbors = neighbors or find_neighbors(frame.positions, frame.cell, frame.pbc, network.cutoff)
            species, state = self.statistics.species(frame), self.statistics.states.of(frame)
            network.check(frame)
            correction = dispersion.correction(frame, self.dispersion) if self.dispersion else None
        return Graph(frame, species, neighbors, frame.volume, state, network.is_local, correction)

    def check_atoms(self, frame: Frame) -> None:
        """Refuse its elements or its state, whatever its positions."""
        with located(frame.origin):
            self.statistics.species(frame)
            self.statistics.states.of(frame)

    def energy_refusal(self, graph: Graph) -> str | None:
        """Why its energy is arbitrary, if it is."""
        compositions = self.references.compositions
        if compositions.includes(graph.species, graph.state):
            return None
        return f"{graph.frame.origin}: {compositions.refusal(formula(graph.frame))}."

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
    ) -> Any:
        """A batch of structures, in float64, differentiable to any order by `positions`, `cells` and weights.

        The atoms of all frames follow each other in `numbers` [atoms] and `positions` [atoms, 3], in Å, and
        `sizes` [frames] counts them. `cells` [frames, 3, 3] are periodic, unless `pbc` [frames, 3] says less.
        """
        if self.dispersion:
            raise InputError(
                "This model includes dispersion, which torch cannot differentiate, so it takes no tensors. "
                "Use its `predict`, or a Calculator, which also gives Hessians."
            )

        def prepare(frame: Frame) -> Graph:
            graph = self.prepare(frame)
            if not relative_energies and (reason := self.energy_refusal(graph)):
                raise InputError(reason)
            return graph

        batch = differentiable_batch(prepare, numbers, positions, sizes, cells, pbc, charge, spin)
        prediction = self.evaluate(moved(batch, self.device))
        if prediction.stress is None:
            prediction.stress = prediction.energy.new_zeros(len(prediction.energy), 3, 3)
        return outputs_of(prediction)

    # From a batch to predictions, which lie on the batch's device

    def frozen(self) -> "Potential":
        """The same function, faster, for many calls during which the weights do not change."""
        with torch.inference_mode(False):
            twin = Potential(*self._parts()._replace(network=self.network.frozen()))
            twin.provenance = self.provenance
            twin._like, twin._frozen_offsets = self._like, self._offsets()
        return twin

    def evaluate(self, batch: Batch, wanted: Collection[str] = ()) -> Prediction:
        """In float64. It has `stresses` only if they are `wanted`, and `UNCERTAINTIES` only if one is."""
        is_estimated = any(name in wanted for name in UNCERTAINTIES) and bool(self.require_uncertainty())
        with memory_advice(_MEMORY_ADVICE):
            here = self._here(batch)
            gradient = self.gradient(here, ["features"] * is_estimated)
            prediction = self._derived(here, gradient, wanted, batch)
        if is_estimated:
            around = Surroundings.of(batch, prediction.forces.numpy(force=True), gradient.outputs["features"])
            found = self.estimator(around, with_features=True)
            vars(prediction).update({name: torch.from_numpy(each) for name, each in vars(found).items()})
        return prediction

    @property
    def estimator(self) -> Estimator:
        return _estimator(self.require_uncertainty(), self.statistics, self.cutoff, self.dtype)

    def without_offsets(self, batch: Batch) -> Prediction:
        """In the network's precision, which is enough for energies that lack each frame's `offset`."""
        here = self._here(batch)
        return self._derived(here, self.network.with_gradient(self.placed(here)), (), batch)

    def offset(self, frame: Frame) -> float:
        """eV, the part of its energy that depends on its composition and state alone."""
        bindings, atoms, states = self._offset_arrays()
        return float(
            (atoms + bindings)[self.statistics.species(frame)].sum()
            + states[self.statistics.states.of(frame)]
        )

    def gradient(self, batch: Batch, wanted: Collection[str] = ()) -> Derivatives:
        """The network's, in float64 on this potential's device, with the offsets in its energies."""
        batch = self._here(batch)
        outputs, *slopes = self.network.with_gradient(self.placed(batch), wanted)
        outputs = {name: each if name == "features" else each.double() for name, each in outputs.items()}
        bindings, atoms, states = self._frozen_offsets or self._offsets()
        outputs["energies"] = outputs["energies"] + bindings[batch.species] + atoms[batch.species]
        if len(self.statistics.states) > 1 and batch.owned is None:
            shares = states[batch.states] / torch.bincount(batch.frame_of_atom)
            outputs["energies"] = outputs["energies"] + shares[batch.frame_of_atom]
        doubled: list[Any] = [None if each is None else each.double() for each in slopes]
        return Derivatives(outputs, *doubled)

    @torch.no_grad()
    def energy_terms(self, graph: Graph, energy: float) -> dict[str, float]:
        """eV, of each part of the model. The network has what the others leave of the predicted `energy`."""
        bindings, atoms, states = self._offset_arrays()
        found = self.network.terms(self.placed(Batch.of([graph])))
        references = float(atoms[graph.species].sum() + states[graph.state])
        terms = {"references": references, "network": 0.0, "priors": 0.0}
        terms |= {name: float(each.double().sum()) for name, each in found.items()}
        terms["priors"] += float(bindings[graph.species].sum())
        terms |= {"dispersion": graph.correction.energy} if graph.correction else {}
        return terms | {"network": energy - sum(terms.values())}

    def atom_offsets(self) -> np.ndarray:
        """[elements] eV, which `gradient` adds to the network's energies."""
        return np.add(*self._offset_arrays()[:2])

    def state_energy(self, state: int) -> float:
        """eV, of a whole system. A batch with ghosts is only part of one, so its energies lack this."""
        return float(self._offset_arrays()[2][state])

    def placed(self, batch: Batch) -> Batch:
        """As the network takes it: on its device, and with vectors of its precision."""
        batch = self._here(batch)
        return dataclasses.replace(batch, vectors=batch.vectors.to(self._like.dtype))

    def _here(self, batch: Batch) -> Batch:
        return batch if batch.species.device == (device := self.device) else moved(batch, device)

    def _derived(
        self, here: Batch, gradient: Derivatives, wanted: Collection[str], given: Batch
    ) -> Prediction:
        prediction = derive(here, gradient, wanted)
        return prediction if here is given else moved(prediction, given.species.device)

    def _offset_arrays(self) -> list[np.ndarray]:
        """With bindings as the network rounds them, a free atom gets exactly its reference energy."""
        references, bindings = self.references, self.binding_energies
        if self._like.dtype == torch.float32:
            bindings = bindings.astype(np.float32).astype(np.float64)
        return [bindings, references.atoms, np.append(references.states, 0)]  # the last is FREE_ATOM's

    def _offsets(self) -> list[Tensor]:
        return [torch.from_numpy(each).to(self.device) for each in self._offset_arrays()]

    # Files

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a model file, in float32."""
        header, arrays = self.contents()
        header |= {"provenance": self.provenance, "errors": self.errors}
        with writing(as_path(path, "path")) as scratch:
            scratch.write_bytes(files.FORMAT.encoded(Contents(header, arrays)))

    def contents(self) -> Contents:
        """All that its predictions depend on."""
        return files.contents_of(self._parts())

    def _parts(self) -> files.Parts:
        return files.Parts(self.network, self.statistics, self.references, self.uncertainty, self.dispersion)

    @classmethod
    def of(cls, contents: Contents, network: Model | None = None) -> Self:
        """From `contents` of any version. Those of a user's own network need an instance of it."""
        potential = cls(*files.parts_of(contents, network))
        potential.provenance, potential.errors = (dict(contents.header.get(key, {})) for key in files.RECORDS)
        return potential.eval()

    def digest(self) -> str:
        """Of its arrays."""
        return checksum("", self.contents().arrays)

    def get_extra_state(self) -> Tensor:
        """The numbers besides the weights that predictions depend on."""
        known, references = self.statistics, self.references
        parts: list[Any] = [
            self.cutoff,
            known.numbers,
            known.shortest_distances,
            known.sparse_distances,
            known.groups,
            known.force_scale,
        ]
        parts += [known.states.known, references.states, references.atoms]
        if isinstance(self.network, EquivariantNetwork):
            parts += vars(self.network.prior).values()
        else:
            parts.append(self.binding_energies)
        return torch.from_numpy(np.concatenate(parts, axis=None))

    def set_extra_state(self, state: Tensor) -> None:
        if not torch.equal(state.to(HOST).sort().values, self.get_extra_state().sort().values):
            raise InputError("These weights belong to another model. Open its file with forcefield.load.")
