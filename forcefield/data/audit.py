"""Checks before training, for labels in the wrong unit or with the wrong sign. See docs/checks.md.

A false error is worse than a miss: errors need strong evidence, and data that cannot decide get no finding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from ase.data import covalent_radii, vdw_radii

from forcefield.data.audit_sample import Sample, draw_sample
from forcefield.data.audit_sign import pair_fit_misfits
from forcefield.data.frame import Frame
from forcefield.data.options import remedy
from forcefield.data.units import SIZES

# Noble gases touch without bonding, and the dummy element has no size.
NOBLE_GASES = [2, 10, 18, 36, 54, 86]
RADII = covalent_radii.copy()
RADII[NOBLE_GASES] = vdw_radii[NOBLE_GASES]
RADII[0] = np.nan

MIN_ATOMS = 20  # for an error on lengths or forces
OVERLAP_RATIO, BONDED_RATIO = 0.7, 1.3  # of a distance to the sum of two radii
FORCE_WARNING, FORCE_ERROR = 12.0, 20.0  # eV, force times nearest distance
LARGEST_BINDING_ENERGY = 20.0  # eV per atom; tungsten has 9
STRESS_WARNING, STRESS_ERROR = 15.0, 50.0  # eV, stress times volume per atom


@dataclass(frozen=True)
class Finding:
    severity: Literal["error", "warning"]
    message: str


@dataclass(frozen=True)
class _Contacts:
    """How close each of a sample's N atoms is to another. Infinite for an atom with no neighbour."""

    distances: np.ndarray  # [N] Å
    ratios: np.ndarray  # [N] the least distance over the sum of the two radii


def audit(frames: Sequence[Frame]) -> list[Finding]:
    """What looks wrong with the frames of one source file."""
    sample = draw_sample(frames)
    if sample is None:
        return []
    contacts = _find_contacts(sample)
    length = _check_lengths(sample, contacts)
    energy = _check_total_energies(sample)
    stress = None
    # A wrong unit distorts every quantity derived from it, which would only repeat the finding.
    if length is None:
        energy = energy or _check_force_size(sample, contacts)
        if energy is None or energy.severity == "warning":
            stress = _check_stress_size(sample, contacts)
    return [finding for finding in (length, energy, stress, _check_force_sign(sample)) if finding]


def _find_contacts(sample: Sample) -> _Contacts:
    radii = RADII[sample.numbers]
    distances, ratios = np.full((2, len(radii)), np.inf)
    np.minimum.at(distances, sample.receivers, sample.distances)
    np.fmin.at(ratios, sample.receivers, sample.distances / (radii[sample.receivers] + radii[sample.senders]))
    return _Contacts(distances, ratios)


def _compression_discount(ratios: np.ndarray) -> np.ndarray:
    """A factor of at most 1 that takes out the steep rise of forces between squeezed atoms."""
    return np.minimum(1.0, ratios / 0.95) ** 8


def _is_dimer_scan(sample: Sample) -> bool:
    """A scan may dwell on any stretch of a bond, so its typical distance or force proves little."""
    return all(len(frame.numbers) <= 2 and not frame.pbc.any() for frame in sample.frames)


def _check_lengths(sample: Sample, contacts: _Contacts) -> Finding | None:
    low, median, high = np.quantile(contacts.ratios, [0.05, 0.5, 0.95], method="nearest")
    bohr = SIZES["length_unit"]["Bohr"]
    if 0.07 < median < 0.13:
        unit, strong = "nm", True
    elif low * bohr > 0.7 and 0.8 < median * bohr < 1.25 and high * bohr < 1.35:
        if _is_dimer_scan(sample):
            return None
        # Stretched crystals and bead models look the same, but hold no hydrides or feel little force.
        hydride = sample.numbers.min() == 1 and sample.numbers.max() > 1
        force = np.median(np.linalg.norm(sample.forces, axis=1))
        unit, strong = "Bohr", hydride or (sample.numbers.max() > 10 and median * bohr > 0.9 and force > 0.3)
    else:
        return None
    return Finding(
        "error" if strong and len(sample.numbers) >= MIN_ATOMS else "warning",
        f"The lengths look like {unit}, not Å: an atom's nearest neighbour is typically {median:.2f} times "
        f"as far as a bonded one would be. If so, use {remedy('length_unit', unit)}.",
    )


def _check_total_energies(sample: Sample) -> Finding | None:
    """All-electron energies are known in advance to a percent, so they give their unit away."""
    frames = [frame for frame in sample.frames if frame.energy is not None and frame.numbers.max() > 2]
    if not frames:
        return None
    ratios = np.array([frame.energy for frame in frames]) / [_all_electron_energy(f.numbers) for f in frames]
    for unit in ("kcal/mol", "kJ/mol", "Hartree", "Ry"):
        size = SIZES["energy_unit"][unit]
        if np.abs(ratios * size - 1).max() < 0.03:
            # No energy in eV lies below the all-electron one, but a valence-only one may lie anywhere above.
            if size > 1 and not np.median(np.linalg.norm(sample.forces, axis=1)) < 0.2:
                return None
            return Finding(
                "error" if size < 1 else "warning",
                f"The energies look like {unit}, not eV: they are {np.median(ratios):.3g} times the "
                f"all-electron energy of these atoms in eV. If so, use {remedy('energy_unit', unit)}.",
            )
    return None


def _all_electron_energy(numbers: np.ndarray) -> float:
    """The energy of free atoms in eV: Thomas–Fermi theory with Scott's and Schwinger's corrections."""
    hartrees = 0.7687 * numbers ** (7 / 3) - 0.5 * numbers**2 + 0.2699 * numbers ** (5 / 3)
    return -float(hartrees.sum()) * SIZES["energy_unit"]["Hartree"]


def _check_force_size(sample: Sample, contacts: _Contacts) -> Finding | None:
    bonded = (contacts.ratios > OVERLAP_RATIO) & (contacts.ratios < BONDED_RATIO)
    bonded &= np.isfinite(sample.forces).all(axis=1)
    if not bonded.any():
        return None
    forces = np.linalg.norm(sample.forces[bonded], axis=1)
    work = np.median(forces * contacts.distances[bonded] * _compression_discount(contacts.ratios[bonded]))
    if work < FORCE_WARNING:
        return None
    # A toy potential may be this steep, but its energies stay small.
    energies = [abs(frame.energy) / len(frame.numbers) for frame in sample.frames if frame.energy is not None]
    deep = bool(energies) and np.median(energies) > LARGEST_BINDING_ENERGY
    strong = work > FORCE_ERROR and deep and bonded.sum() >= MIN_ATOMS and not _is_dimer_scan(sample)
    return Finding(
        "error" if strong else "warning",
        f"The forces are too large for eV/Å: the median is {np.median(forces):.3g}, which the distances "
        f"between the atoms do not explain. If energies are in kcal/mol, use "
        f"{remedy('energy_unit', 'kcal/mol')}; if in kJ/mol, --energy-unit kJ/mol.",
    )


def _check_stress_size(sample: Sample, contacts: _Contacts) -> Finding | None:
    stresses, works = [], []
    for index, frame in enumerate(sample.frames):
        if frame.stress is None or not frame.pbc.all():
            continue
        ratios = contacts.ratios[sample.owners == index]
        ratio = np.median(ratios)
        if ratios.min() > OVERLAP_RATIO and ratio < BONDED_RATIO:
            stresses.append(np.abs(frame.stress).max())
            volume_per_atom = abs(np.linalg.det(frame.cell)) / sample.full_sizes[index]
            works.append(stresses[-1] * volume_per_atom * _compression_discount(ratio))
    if not works or not (work := np.median(works)) > STRESS_WARNING:
        return None
    stress, sizes = np.median(stresses), SIZES["stress_unit"]
    plausible = [unit for unit in ("GPa", "kbar") if work * sizes[unit] < STRESS_WARNING]
    first, *others = [*plausible, "bar"]
    alternatives = "".join(f"; if in {unit}, --stress-unit {unit}" for unit in others)
    return Finding(
        "error" if work > STRESS_ERROR else "warning",
        f"The stress is too large for eV/Å³: its largest component is typically {stress:.3g}, which would be "
        f"{stress / sizes['GPa']:.0f} GPa. If it is in {first}, use {remedy('stress_unit', first)}"
        f"{alternatives}. Add --pressure if it is positive under compression. A virial needs --virial-key, "
        "and a file in another unit of energy needs --energy-unit.",
    )


def _check_force_sign(sample: Sample) -> Finding | None:
    misfits = pair_fit_misfits(sample)
    if misfits is None:
        return None
    stored, negated = misfits.as_forces, misfits.as_gradients
    if stored < max(1.5 * negated, negated + 0.2):
        return None
    return Finding(
        "error" if stored > max(2 * negated, negated + 0.5) else "warning",
        "The forces point uphill in energy, as gradients do: a pair potential fitted to the energies and "
        f"forces of {misfits.frames} frames misses {stored / 2:.0%} of their variance, but {negated / 2:.0%} "
        "with the forces negated. If they are gradients, use --gradients (config key gradients: true).",
    )
