"""Whether lengths, energies and stress have a size that atoms can have."""

import numpy as np

from forcefield.data.audit.finding import Finding
from forcefield.data.audit.pair_model import ForceFit
from forcefield.data.audit.sample import OVERLAP_RATIO, Sample
from forcefield.data.audit.stiffness import SOFT_METALS, relative_stiffness
from forcefield.data.contacts import NOBLE_GASES
from forcefield.data.conventions.units import SIZES
from forcefield.data.options import remedy

MIN_ATOMS = 20  # for an error on lengths or forces
BONDED_RATIO = 1.3  # the largest contact ratio of a bond
FORCE_WARNING, FORCE_ERROR = 12.0, 20.0  # eV, force times nearest distance
LARGEST_BINDING_ENERGY = 20.0  # eV per atom; tungsten has 9
STRESS_WARNING, STRESS_ERROR = 15.0, 50.0  # eV, stress times volume per atom
TOO_SOFT, SOFT, TOO_STIFF = 0.008, (0.13, 0.25), (8.0, 500.0)  # of `relative_stiffness`


def compression_discount(ratios: np.ndarray) -> np.ndarray:
    """A factor of at most 1 that takes out the steep rise of forces between squeezed atoms."""
    return np.minimum(1.0, ratios / 0.95) ** 8


def check_lengths(sample: Sample, fit: ForceFit | None) -> Finding | None:
    low, median, high = np.quantile(sample.ratios, [0.05, 0.5, 0.95], method="nearest")
    bohr = SIZES["length_unit"]["Bohr"]
    hydride = sample.numbers.min() == 1 and sample.numbers.max() > 1
    if 0.07 < median < 0.13:
        unit, mistake, strong = "nm", "like nm, not Å", True
    elif sample.is_dimer_scan:
        return None
    elif low / bohr > 0.7 and 0.8 < median / bohr < 1.17 and high / bohr < 1.35:
        # Soft metals and noble gases do shrink this much under extreme pressure.
        is_soft = np.isin(sample.numbers, SOFT_METALS + NOBLE_GASES).any()
        unit, mistake, strong = "Angstrom", "as if Å had been taken for Bohr", not is_soft
    elif low * bohr > 0.7 and 0.8 < median * bohr < 1.25 and high * bohr < 1.35:
        # A stretched crystal looks the same, but is no hydride, and its bonds are past their stiff part.
        stiffness = relative_stiffness(sample, fit, bohr) if fit and not fit.is_exact else None
        is_bonded = SOFT[1] < abs(stiffness or 0) < TOO_STIFF[0]
        is_pushed = sample.numbers.max() > 10 and median * bohr > 0.9 and sample.median_force > 0.3
        unit, mistake, strong = "Bohr", "like Bohr, not Å", hydride or is_bonded or is_pushed
    else:
        return None
    return Finding(
        "error" if strong and len(sample.numbers) >= MIN_ATOMS else "warning",
        "length_unit",
        f"the lengths look {mistake}: an atom's nearest neighbour is typically {median:.2f} times "
        f"as far as a bonded one would be. If so, use {remedy('length_unit', unit)}.",
    )


def check_energies(sample: Sample, fit: ForceFit | None, force_sign: int) -> Finding | None:
    """`force_sign` is -1 if the forces are known to be gradients."""
    stiffness = _check_stiffness(sample, fit, force_sign)
    found = (_check_total_energies(sample, stiffness is not None), _check_force_size(sample), stiffness)
    return min(filter(None, found), key=lambda each: each.severity, default=None)


def _check_total_energies(sample: Sample, is_suspect: bool) -> Finding | None:
    """All-electron energies are known in advance to a percent, so they give their unit away."""
    frames = [frame for frame in sample.frames if frame.energy is not None and frame.numbers.max() > 2]
    if not frames:
        return None
    expected = np.array([_all_electron_energy(frame.numbers) for frame in frames])
    is_varied = len(np.unique(np.round(expected / [len(frame.numbers) for frame in frames], 6))) > 2
    ratios = np.array([frame.energy for frame in frames]) / expected
    for unit in ("kcal/mol", "kJ/mol", "Hartree", "Ry"):
        size = SIZES["energy_unit"][unit]
        if np.abs(ratios * size - 1).max() < 0.03:
            # No energy in eV lies below the all-electron one, but a valence-only one may lie anywhere above.
            # Tight-binding energies of organic molecules happen to look like Ry.
            force = sample.median_force
            if size > 1 and (force > 0.2 or (unit == "Ry" and not force)):
                return None
            return Finding(
                "error" if size < 1 or is_suspect or is_varied else "warning",
                "energy_unit",
                f"the energies look like {unit}, not eV: they are {np.median(ratios):.3g} times the "
                f"all-electron energy of these atoms in eV. If so, use {remedy('energy_unit', unit)}.",
            )
    return None


def _all_electron_energy(numbers: np.ndarray) -> float:
    """The energy of free atoms in eV: Thomas–Fermi theory with Scott's and Schwinger's corrections."""
    hartrees = 0.7687 * numbers ** (7 / 3) - 0.5 * numbers**2 + 0.2699 * numbers ** (5 / 3)
    return -float(hartrees.sum()) * SIZES["energy_unit"]["Hartree"]


def _check_force_size(sample: Sample) -> Finding | None:
    bonded = (sample.ratios > OVERLAP_RATIO) & (sample.ratios < BONDED_RATIO)
    bonded &= np.isfinite(sample.forces).all(axis=1)
    if not bonded.any():
        return None
    forces = np.linalg.norm(sample.forces[bonded], axis=1)
    work = np.median(forces * sample.contacts[bonded] * compression_discount(sample.ratios[bonded]))
    if work < FORCE_WARNING:
        return None
    # A toy potential may be this steep, but its energies stay small.
    energies = [abs(frame.energy) / len(frame.numbers) for frame in sample.frames if frame.energy is not None]
    deep = bool(energies) and np.median(energies) > LARGEST_BINDING_ENERGY
    strong = work > FORCE_ERROR and deep and bonded.sum() >= MIN_ATOMS and not sample.is_dimer_scan
    return Finding(
        "error" if strong else "warning",
        "energy_unit",
        f"the forces are too large for eV/Å: the median is {np.median(forces):.3g}, which the distances "
        f"between the atoms do not explain. If energies are in kcal/mol, use "
        f"{remedy('energy_unit', 'kcal/mol')}; if in kJ/mol, --energy-unit kJ/mol. If only the forces "
        "are, give --forces-unit.",
    )


def _check_stiffness(sample: Sample, fit: ForceFit | None, force_sign: int) -> Finding | None:
    """Small forces may mean a cold system or a large unit. How fast they grow with distance tells which."""
    ratio = force_sign * (relative_stiffness(sample, fit) or 0.0)
    if TOO_SOFT < ratio < SOFT[1]:
        likely, other = "Hartree", "Ry"
    elif TOO_STIFF[0] < ratio < TOO_STIFF[1]:
        likely, other = "kcal/mol", "kJ/mol"
    else:
        return None
    return Finding(
        "error" if fit and not fit.is_exact and not SOFT[0] < ratio < SOFT[1] else "warning",
        "energy_unit",
        f"the energies do not look like eV: the forces make bonds {ratio:.2g} times as stiff as bonds of "
        f"their length usually are. If they are in {likely}, use {remedy('energy_unit', likely)}; "
        f"if in {other}, --energy-unit {other}. If only the forces are not in eV, give --forces-unit.",
    )


def check_stress_size(sample: Sample) -> Finding | None:
    stresses, works = [], []
    for index, frame in enumerate(sample.frames):
        if frame.stress is None or not frame.pbc.all():
            continue
        ratios = sample.ratios[sample.owners == index]
        ratio = np.median(ratios)
        if ratios.min() > OVERLAP_RATIO and ratio < BONDED_RATIO:
            stresses.append(np.abs(frame.stress).max())
            volume_per_atom = abs(np.linalg.det(frame.cell)) / sample.full_sizes[index]
            works.append(stresses[-1] * volume_per_atom * compression_discount(ratio))
    if not works or not (work := np.median(works)) > STRESS_WARNING:
        return None
    stress, sizes = np.median(stresses), SIZES["stress_unit"]
    plausible = [unit for unit in ("GPa", "kbar") if work * sizes[unit] < STRESS_WARNING]
    first, *others = [*plausible, "bar"]
    alternatives = "".join(f"; if in {unit}, --stress-unit {unit}" for unit in others)
    return Finding(
        "error" if work > STRESS_ERROR else "warning",
        "stress_unit",
        f"the stress is too large for eV/Å³: its largest component is typically {stress:.3g}, which would be "
        f"{stress / sizes['GPa']:.0f} GPa. If it is in {first}, use {remedy('stress_unit', first)}"
        f"{alternatives}. Add --pressure if it is positive under compression. A virial needs --virial-key, "
        "and a file in another unit of energy needs --energy-unit.",
    )
