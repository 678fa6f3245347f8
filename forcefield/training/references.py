"""Setting the energy that each element contributes before the network adds to it."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np
from ase.data import chemical_symbols

from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.graph import Example, Graph, bounded_batches
from forcefield.potential import Potential

logger = logging.getLogger(__name__)

_SAME_ENERGY = 1e-3  # eV
_RANK_TOLERANCE = 1e-9


class References:
    """Keeps the free atoms' energies that are known, and fits the rest by least squares.

    For an element whose free atom is known, it is the binding energy that is fitted.
    """

    def __init__(
        self, potential: Potential, isolated_atoms: Sequence[Frame], configured: Mapping[str, float]
    ) -> None:
        self._potential = potential
        known = _isolated_energies(isolated_atoms, configured) | dict(configured)
        unused = [symbol for symbol in known if symbol not in potential.elements]
        if unused:
            logger.warning(
                "The model leaves out %s: no training frame has it among other atoms.", ", ".join(unused)
            )
        self._is_known = np.array([symbol in known for symbol in potential.elements])
        potential.baseline.references = np.array([known.get(symbol, 0.0) for symbol in potential.elements])

    def start(self, examples: Sequence[Example]) -> None:
        """Fit to the labels alone, as the untrained network adds nothing."""
        examples = [each for each in examples if each.frame.energy is not None]
        if not examples:
            logger.warning(
                "No training frame has an energy, so predicted energies are right only up to a constant."
            )
            return
        amounts = self._amounts(examples)
        counts = np.array(
            [np.bincount(each.structure.species, minlength=len(self._is_known)) for each in examples]
        )
        self._absorb(examples, amounts, counts @ self._potential.baseline.references)
        fitted = [
            symbol
            for symbol, known in zip(self._potential.elements, self._is_known, strict=True)
            if not known
        ]
        if fitted and np.linalg.matrix_rank(counts[:, ~self._is_known]) < len(fitted):
            logger.warning(
                "The compositions in the data leave the per-element energies of %s undetermined. Energies of "
                "other compositions, such as fragments, will be arbitrary. To settle them, add isolated "
                "atoms to data.train or set data.reference_energies.",
                ", ".join(fitted),
            )

    def refit(self, examples: Sequence[Example]) -> None:
        """Take up the offset that is left after training."""
        examples = [each for each in examples if each.frame.energy is not None]
        if examples:
            predicted = [result.energy for _, result in self._potential.predict_prepared(examples)]
            self._absorb(examples, self._amounts(examples), np.array(predicted))

    def _amounts(self, examples: Sequence[Example]) -> np.ndarray:
        """[frames, elements]: how many times each fitted energy enters each frame."""
        blocks = []
        for batch in bounded_batches(examples):
            graph = Graph.join([each.structure for each in batch], len(self._is_known))
            species = graph.species.numpy()
            amounts = np.where(
                self._is_known[species], self._potential.baseline.boundness(graph).numpy(), 1.0
            )
            blocks.append(np.zeros((len(batch), len(self._is_known))))
            np.add.at(blocks[-1], (graph.frame_of_atom.numpy(), species), amounts)
        return np.concatenate(blocks)

    def _absorb(self, examples: Sequence[Example], amounts: np.ndarray, predicted: np.ndarray) -> None:
        weights = np.array([(each.frame.weight / len(each.frame.numbers)) ** 0.5 for each in examples])
        matrix = amounts * weights[:, None]
        residuals = (np.array([each.frame.energy for each in examples]) - predicted) * weights
        # Reference energies go first: where the data cannot tell the two apart, binding energies stay small.
        shifts = np.linalg.lstsq(matrix * ~self._is_known, residuals, rcond=_RANK_TOLERANCE)[0]
        shifts += np.linalg.lstsq(matrix, residuals - matrix @ shifts, rcond=_RANK_TOLERANCE)[0]
        baseline = self._potential.baseline
        baseline.references = baseline.references + np.where(self._is_known, 0, shifts)
        baseline.bindings = baseline.bindings + np.where(self._is_known, shifts, 0)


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
