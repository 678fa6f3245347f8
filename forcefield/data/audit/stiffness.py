"""How stiff the forces make bonds. Unlike the size of the forces, that hardly depends on the temperature."""

import numpy as np

from forcefield.data.audit.pair_model import ForceFit
from forcefield.data.audit.sample import OVERLAP_RATIO, Sample
from forcefield.data.contacts import ELEMENTS, NOBLE_GASES

# The stiffness of a bond of length r is about this over r³, within a factor of four.
BOND_STIFFNESS = 50.0  # eV Å
SOFT_METALS, SOFTNESS = [3, 11, 19, 37, 55, 4, 12, 20, 38, 56, 30, 48, 80], 0.3
MIN_BONDS = 100
STRETCHED_RATIO, METAL_HYDRIDE = 1.15, 1.55  # a contact ratio; Å, the shortest such bond
LEAST_STRETCHING = 0.05  # of the median force


def relative_stiffness(sample: Sample, fit: ForceFit | None, length_unit: float = 1.0) -> float | None:
    """That of the median atom's shortest bond over the usual one for its length. None if the fit cannot tell.

    `length_unit` is the size in Å that the sample's unit of length is taken to have.
    """
    if fit is None or not fit.is_good or sample.is_dimer_scan:
        return None
    ends = sample.numbers[np.array([sample.receivers, sample.senders])]
    ratios = sample.ratios[sample.receivers] * length_unit
    is_bond = sample.distances == sample.contacts[sample.receivers]
    is_bond &= ~np.isin(ends, NOBLE_GASES).any(axis=0)
    is_bond &= (ratios > OVERLAP_RATIO) & (ratios < STRETCHED_RATIO)
    if is_bond.sum() < max(MIN_BONDS, len(sample.numbers) / 2):
        return None
    ends, lengths, curvatures = ends[:, is_bond], sample.distances[is_bond], fit.curvatures[is_bond]
    # Rigid bonds do not show their stiffness, so stretching must account for a good part of the forces.
    kinds, stretches = ends.min(axis=0) * ELEMENTS + ends.max(axis=0), lengths.copy()
    for kind in np.unique(kinds):
        stretches[kinds == kind] -= np.median(lengths[kinds == kind])
    if np.median(np.abs(curvatures * stretches)) < LEAST_STRETCHING * sample.median_force:
        return None
    lengths, curvatures = lengths * length_unit, curvatures / length_unit**2
    is_soft = np.isin(ends, SOFT_METALS).all(axis=0) | ((ends == 1).any(axis=0) & (lengths > METAL_HYDRIDE))
    return float(np.median(curvatures * lengths**3 / np.where(is_soft, SOFTNESS, 1))) / BOND_STIFFNESS
