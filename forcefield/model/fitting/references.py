"""Setting the energy that each element contributes before the network adds to it."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence

import numpy as np
from ase.data import chemical_symbols

from forcefield.data.audit import Finding, settle
from forcefield.data.batch import Batch, Graph, bounded_batches
from forcefield.data.fitting import robust_fit, row_space
from forcefield.data.frame import Frame
from forcefield.data.settings import OnError
from forcefield.errors import InputError
from forcefield.model.potential import Potential
from forcefield.model.references import Composition, Compositions, References
from forcefield.model.states import FREE_ATOM, GROUND, formula

logger = logging.getLogger(__name__)

_SAME_ENERGY = 1e-3  # eV
_SAME_THEORY = 0.1  # eV per atom, by which aligning a parent with new data may move its own compositions
_PLAUSIBLE_BINDING = (-15.0, 5.0)  # eV per atom; tungsten has -9


class ReferenceFit:
    """Keeps the free atoms' energies that are known, and fits the rest by least squares.

    For an element whose free atom is known, it is the binding energy that is fitted. Where there are several
    states, each but the neutral one of lowest spin has an energy too. Masks are [elements + states].
    """

    def __init__(
        self, potential: Potential, isolated_atoms: Sequence[Frame], configured: Mapping[str, float]
    ) -> None:
        self.potential = potential
        self._known = known = _isolated_energies(isolated_atoms, configured) | dict(configured)
        self._has_bindings = not potential.is_without_priors
        unused = [symbol for symbol in known if symbol not in potential.elements]
        if unused:
            logger.warning(
                "The model leaves out %s: no training frame has it among other atoms.", ", ".join(unused)
            )
        self._is_known = np.array([symbol in known for symbol in potential.elements])

    def start(self, graphs: Sequence[Graph], on_error: OnError, is_new: np.ndarray) -> None:
        """Align the potential with the labels. Whatever is new to it takes all that it can."""
        references, before = self.potential.references, _offsets(self.potential)
        given = [self._known.get(symbol, 0.0) for symbol in self.potential.elements]
        self.potential.references = dataclasses.replace(
            references, atoms=np.where(self._is_known, given, references.atoms)
        )
        graphs = _with_energies(graphs)
        if graphs:
            # Multiple bonds make up for a lack of neighbours, so a typical atom lies its whole cohesive
            # energy below the free one. The network learns the part of that which the prior leaves out.
            guessed = self.potential.binding_energies * (is_new[: len(self._is_known)] & ~self._is_known)
            self._absorb(graphs, is_new, self._unbound(graphs) @ guessed)
        self._record_compositions(graphs, before)
        if not graphs:
            return
        counts = self._counts(graphs)[:, : len(self._is_known)]
        binding = np.median(counts @ (self.potential.binding_energies * self._is_known) / counts.sum(axis=1))
        if not _PLAUSIBLE_BINDING[0] < binding < _PLAUSIBLE_BINDING[1]:
            message = (
                f"The training frames lie {binding:+.1f} eV per atom from the free atoms, which no bond "
                "explains. data.reference_energies and the isolated atoms must be in eV, and from the "
                "same method as the frames."
            )
            settle(Finding("error", "reference_energies", message), on_error)

    def record_anew(self, graphs: Sequence[Graph], parent: Potential | None) -> None:
        """The compositions of a potential that is already aligned with these labels."""
        self._record_compositions(_with_energies(graphs), _offsets(parent) if parent else {})

    def refit(self, graphs: Sequence[Graph], is_new: np.ndarray) -> None:
        """Take up the offset that is left after training."""
        if graphs := _with_energies(graphs):
            self._absorb(graphs, is_new)

    def shifts_for(self, graphs: Sequence[Graph]) -> np.ndarray:
        """[elements] eV per atom, which bring these frames' energies to the potential's level."""
        if not (graphs := _with_energies(graphs)):
            return np.zeros(len(self._is_known))
        counts, weights = self._counts(graphs)[:, : len(self._is_known)], _fit_weights(graphs)
        basis = row_space(counts)
        return -basis @ robust_fit(counts @ basis * weights[:, None], self._residuals(graphs) * weights)

    def _record_compositions(self, graphs: Sequence[Graph], inherited: Mapping[Composition, float]) -> None:
        """A parent's still count, unless their offsets have moved, which shows another level of theory."""
        potential = self.potential
        seen = [(formula(each.frame), each.state) for each in graphs]
        bound = {chemical_symbols[number] for each in graphs for number in set(each.frame.numbers.tolist())}
        seen += [(symbol, FREE_ATOM) for symbol in self._known if symbol in bound]
        if all(abs(_offset(potential, *each) - then) < _SAME_THEORY for each, then in inherited.items()):
            seen += inherited
        compositions = Compositions(potential.statistics, seen)
        potential.references = dataclasses.replace(potential.references, compositions=compositions)
        if not compositions.basis:
            logger.warning(
                "No training frame has an energy, so the model knows energies only up to a constant, "
                "and gives them only with relative_energies."
            )

    def _residuals(self, graphs: Sequence[Graph]) -> np.ndarray:
        """[frames] eV"""
        predictions = self.potential.predict_prepared(graphs)
        return np.array([frame.energy - result.energy for frame, result in predictions])

    def _counts(self, graphs: Sequence[Graph]) -> np.ndarray:
        """[frames, elements + states]"""
        states = self.potential.statistics.states.known
        has_energy = np.diag([each != GROUND and len(states) > 1 for each in states])
        atoms = [np.bincount(each.species, minlength=len(self._is_known)) for each in graphs]
        return np.hstack([atoms, has_energy[[each.state for each in graphs]]])

    def _unbound(self, graphs: Sequence[Graph]) -> np.ndarray:
        """[frames, elements]: how many atoms' worth of each binding energy each frame lacks."""
        lacks, start = np.zeros((len(graphs), len(self._is_known))), 0
        for batch in map(Batch.of, bounded_batches(graphs if self._has_bindings else [])):
            unbound = self.potential.network.unbound(self.potential.placed(batch))
            at = (start + batch.frame_of_atom.numpy(), batch.species.numpy())
            np.add.at(lacks, at, unbound.numpy(force=True))
            start += len(batch.volumes)
        return lacks

    def _absorb(self, graphs: Sequence[Graph], is_new: np.ndarray, extra: np.ndarray | float = 0) -> None:
        """`extra` [frames] eV counts as part of the predictions."""
        weights = _fit_weights(graphs)
        counts, elements = self._counts(graphs), len(self._is_known)
        matrix = (
            counts - np.pad(self._unbound(graphs) * self._is_known, [(0, 0), (0, len(is_new) - elements)])
        ) * weights[:, None]
        residuals, shifts = (self._residuals(graphs) - extra) * weights, np.zeros(len(is_new))
        is_reference = np.pad(~self._is_known, (0, len(is_new) - elements))
        is_state = np.arange(len(is_new)) >= elements
        # Reference energies go first: where the data cannot tell the two apart, binding energies stay small.
        for is_free in (is_new & is_reference, is_new, is_reference, True):
            # Only the compositions may tell elements apart. Slight differences in how bound their atoms are
            # would do it too, with huge energies of opposite signs.
            basis = row_space(counts * (is_free & (is_reference | is_state | self._has_bindings)))
            shifts += basis @ robust_fit(matrix @ basis, residuals - matrix @ shifts)
        states = self.potential.statistics.states.known
        if GROUND in states and is_new[elements + states.index(GROUND)]:
            # The elements have taken up the gap between the parent's ions and the new neutral frames.
            is_unseen = ~is_new[elements:] & ~counts[:, elements:].any(axis=0)
            shifts[elements:] -= is_unseen * (
                counts[:, :elements].mean(axis=0) @ (shifts * ~is_new)[:elements]
            )
        old, bound = self.potential.references, self._is_known * shifts[:elements]
        atoms = old.atoms + (shifts[:elements] - bound)
        self.potential.references = References(atoms, old.states + shifts[elements:], old.compositions)
        bindings = self.potential.binding_energies + bound * self._has_bindings
        self.potential.network.set_bindings(bindings, self._is_known)


def _offsets(potential: Potential) -> dict[Composition, float]:
    return {each: _offset(potential, *each) for each in potential.references.compositions.basis}


def _offset(potential: Potential, name: str, state: int) -> float:
    """eV per atom. A free atom stands for all compounds of its element, so it counts as bound."""
    references, counts = potential.references, potential.references.compositions.counts(name)
    of_state = 0.0 if state == FREE_ATOM else references.states[state]
    return float((counts @ (references.atoms + potential.binding_energies) + of_state) / counts.sum())


def _fit_weights(graphs: Sequence[Graph]) -> np.ndarray:
    return np.array([(each.frame.weight_of("energy") / len(each.frame.numbers)) ** 0.5 for each in graphs])


def _is_boxed_atom(graph: Graph) -> bool:
    return len(graph.species) == 1 and not len(graph.neighbors.senders)


def _with_energies(graphs: Sequence[Graph]) -> list[Graph]:
    return [each for each in graphs if each.frame.energy is not None and not _is_boxed_atom(each)]


def _isolated_energies(atoms: Sequence[Frame], configured: Mapping[str, float]) -> dict[str, float]:
    first: dict[str, Frame] = {}
    energies: dict[str, float] = {}
    for atom in atoms:
        symbol = chemical_symbols[atom.numbers[0]]
        if atom.energy is None or atom.charge:
            logger.warning(
                "%s is a lone atom that is charged or has no energy, and is left out.", atom.origin
            )
        elif symbol in configured:
            logger.info("data.reference_energies overrules the isolated %s atom in %s.", symbol, atom.origin)
        elif abs(energies.setdefault(symbol, atom.energy) - atom.energy) > _SAME_ENERGY:
            raise InputError(
                f"{atom.origin} gives the isolated {symbol} atom {atom.energy} eV, but "
                f"{first[symbol].origin} gives {energies[symbol]} eV. Remove one, or choose with "
                f"data.reference_energies.{symbol}."
            )
        else:
            first.setdefault(symbol, atom)
    return energies
