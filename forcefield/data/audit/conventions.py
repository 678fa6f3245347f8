"""Wrong units and signs. Every remedy with which the labels would pass is named, and no other."""

from dataclasses import replace

import numpy as np

from forcefield.data.audit.finding import Finding
from forcefield.data.audit.frames import STEEPNESS
from forcefield.data.contacts import NOBLE_GASES
from forcefield.data.conventions.units import SIZES, size_of
from forcefield.data.evidence.pair_fit import BONDED, SOFT_METALS, PairFit, fit_pairs
from forcefield.data.evidence.paths import Paths
from forcefield.data.evidence.sample import Sample, sample_of
from forcefield.data.options import remedy, switch

_FEWEST_ATOMS = 20
_PATH_SLACK, _STRAIN_SLACK, _PAIR_SLACK = 1.5, 3.0, 9.0  # factors that each kind of evidence may be off by
_STIFFNESS, _STIFFNESS_SLACK = 1.5, 8.0  # the usual `PairFit.stiffness`, and the factor about it
_FIRM = 0.4  # a stiffness whose sign needs no support
_LARGEST_WORK = 20.0  # eV: of a typical force along its bond, and in binding an atom
_VIRIALS = 0.005, 8.0  # eV per atom, less what squeezed atoms explain
_UNITS = [  # of energies and forces, as programs write them beside lengths in Å
    *((name, f"{name}/Angstrom") for name in SIZES["energy_unit"]),
    *((name, f"{name}/Bohr") for name in ("Hartree", "Ry", "eV")),
    *((name, "eV/Angstrom") for name in SIZES["energy_unit"] if name != "eV"),
    *(("eV", name) for name in ("Hartree/Bohr", "Ry/Bohr", "kcal/mol/Angstrom", "meV/Angstrom")),
    ("kJ/mol", "kJ/mol/nm"),
]


def convention_findings(
    sample: Sample, paths: Paths, virials: np.ndarray, are_differences: bool
) -> list[Finding]:
    """`virials` are those of `frames.virials`. A test counts only if what it rests on has passed.

    Labels that `are_differences` between two levels of theory need not look like bonds.
    """
    if length := _length_unit(sample):
        return [length]
    sign = _force_sign(paths, fit := PairFit() if are_differences else fit_pairs(sample))
    unit = _label_units(sample, paths, fit, -fit.stiffness if sign else fit.stiffness)
    stress = None if unit or sign else _stress(sample, paths, fit, virials)
    return [each for each in (unit, sign, stress) if each]


def _near_one(value: float, slack: float) -> bool:
    return 1 / slack < abs(value) < slack


def _length_unit(sample: Sample) -> Finding | None:
    bohr, elements = SIZES["length_unit"]["Bohr"], np.unique(sample.numbers)
    low, median, high = np.quantile(sample.ratios, [0.05, 0.5, 0.95], method="nearest")
    sizes = {"nm": SIZES["length_unit"]["nm"], "Bohr": bohr, "Angstrom": 1 / bohr}
    unit = next((name for name, size in sizes.items() if BONDED[0] < median * size < 1.25), None)
    if unit is None or len(sample.numbers) < _FEWEST_ATOMS:
        return None
    if unit != "nm" and (sample.is_dimer_scan or high * sizes[unit] > 1.35):
        return None
    # Soft metals and noble gases do shrink this much under extreme pressure.
    if unit == "Angstrom" and (low < 0.8 * bohr or np.isin(elements, SOFT_METALS + NOBLE_GASES).any()):
        return None
    # A stretched crystal of one or two elements looks like Bohr, but its bonds are past their stiff part.
    if unit == "Bohr" and len(elements) + (elements[0] == 1) <= 2:
        shrunk = (replace(one, positions=one.positions * bohr, cell=one.cell * bohr) for one in sample.frames)
        if not (other := sample_of(shrunk)) or not (fit := fit_pairs(other)).stiffness or fit.is_exact:
            return None
    mistake = "as if Å had been taken for Bohr" if unit == "Angstrom" else f"like {unit}, not Å"
    message = f"the lengths look {mistake}: the nearest atom is typically {median:.2f} bond lengths away."
    return Finding("error", "length_unit", message, remedies=[remedy("length_unit", unit)])


def _force_sign(paths: Paths, fit: PairFit) -> Finding | None:
    """The work on paths rests on no model, so it has the last word."""
    # Bonds of about no stiffness may show either sign, so then the energies must agree.
    least = 0 if fit.forces else _FIRM
    path = paths.factor("forces")
    if not (path.value < 0 if path else fit.stiffness < -least and fit.forces <= 0):
        return None
    message = f"the forces point uphill, as gradients do: {path or 'they pull short bonds shorter'}."
    return Finding("error", "force_sign", message, remedies=[switch("gradients")])


def _label_units(sample: Sample, paths: Paths, fit: PairFit, stiffness: float) -> Finding | None:
    """Small forces may mean a cold system or a large unit. How fast they grow with distance tells which."""
    path, stiffness = paths.factor("forces"), max(stiffness, 0) / _STIFFNESS
    factor, slack = (path.value, _PATH_SLACK) if path else (fit.forces * (stiffness > 0), _PAIR_SLACK)
    frames = [each for each in sample.frames if each.energy is not None and each.numbers.max() > 2]
    energies = np.array([each.label("energy") / len(each.numbers) for each in frames])
    expected, work = np.array([_free_atom(each.numbers) for each in frames]), _typical_work(sample)
    # No energy in eV lies below the all-electron one, but that of the valence may lie anywhere above.
    # So Hartree takes several compositions, and Ry is not tried, as tight-binding energies look like it.
    ratios = {name: energies * size / expected for name, size in SIZES["energy_unit"].items() if name != "Ry"}
    known = next((name for name, each in ratios.items() if len(each) and abs(each - 1).max() < 0.03), None)
    is_varied = known == "Hartree" and len(np.unique(expected.round(6))) > 2
    # A fit to a part of the forces may have found a soft motion, unless the energies bear it out.
    is_sure = stiffness > 1 or fit.explained > 0.6 or _near_one(fit.forces, _PAIR_SLACK**0.5)
    kind, message = "energy_unit", "the energies do not look like eV: "
    if factor and not _near_one(factor, slack):
        evidence = path or f"the forces imply energies that vary {abs(factor):.2g} times as much"
        kind, message = "forces_unit", f"the forces and the energies are in different units: {evidence}."
    elif stiffness and is_sure and not (fit.is_exact or _near_one(stiffness, _STIFFNESS_SLACK)):
        message += f"the forces make bonds {stiffness:.2g} times as stiff as usual for their length."
        message += " If they are differences between two theories, set model.priors: none." * (stiffness < 1)
    elif work > _LARGEST_WORK and len(frames) and np.median(abs(energies)) > _LARGEST_WORK:
        message += "the forces are far larger than the distances between the atoms explain."
    elif known and (SIZES["energy_unit"][known] < 1 or (is_varied and not stiffness and work < 1)):
        message += f"in {known}, they are the all-electron energies of these atoms."
    else:
        return None
    remedies = []
    for energy, forces in _UNITS if np.isfinite(sample.forces).any() else _UNITS[: len(SIZES["energy_unit"])]:
        size = size_of("forces", forces)
        fits = not factor or _near_one(factor * size / size_of("energy", energy), slack)
        fits &= _near_one(stiffness * size, _STIFFNESS_SLACK) if stiffness else work * size < _LARGEST_WORK
        if fits and known in (None, energy):
            flags = [remedy("energy_unit", energy)] * (energy != "eV")
            flags += [remedy("forces_unit", forces)] * (forces != f"{energy}/Angstrom")
            remedies += [" with ".join(flags)] * bool(flags)
    return Finding("error", kind, message, remedies=remedies)


def _free_atom(numbers: np.ndarray) -> float:
    """Their mean all-electron energy in eV: Thomas–Fermi theory with Scott's and Schwinger's corrections."""
    hartrees = 0.7687 * numbers ** (7 / 3) - 0.5 * numbers**2 + 0.2699 * numbers ** (5 / 3)
    return -float(hartrees.mean()) * SIZES["energy_unit"]["Hartree"]


def _typical_work(sample: Sample) -> float:
    """eV: force times length of the median atom's bond, less what squeezing explains. Zero if unknown."""
    works = np.linalg.norm(sample.forces, axis=1) * sample.contacts * sample.ratios.clip(max=1) ** STEEPNESS
    works = works[(sample.ratios > BONDED[0]) & (sample.ratios < BONDED[1]) & np.isfinite(works)]
    return float(np.median(works)) if len(works) >= _FEWEST_ATOMS and not sample.is_dimer_scan else 0.0


def _stress(sample: Sample, paths: Paths, fit: PairFit, virials: np.ndarray) -> Finding | None:
    path, virial = paths.factor("stress"), float(np.median(virials)) if len(virials) else 0.0
    factor = path.value if path else fit.stress
    source = f"the energies of {path.steps} strained frames" if path else "the forces"
    evidence = f"the stress is {factor:.3g} times what {source} call for"
    slack, is_large = _STRAIN_SLACK if path else _PAIR_SLACK, virial > _VIRIALS[1]
    kind = "stress_sign" if _near_one(factor, slack) else "stress_unit"
    if 1 / slack < factor < slack or not (factor or is_large):
        return None
    if not (path or fit.stiffness > _FIRM or fit.forces > 0):  # nothing bears the forces out
        if kind == "stress_sign" or not is_large:
            return Finding("error", kind, f"either the stress or the forces are wrong: {evidence}.")
        factor = 0
    if kind == "stress_sign":
        flip = f"{switch('pressure')}, or {switch('flip_virial')} if the file holds a virial"
        return Finding("error", kind, f"{evidence}, so it has the wrong sign.", remedies=[flip])
    sign = "" if factor > 0 else f" with {switch('pressure')}" + " if compression is positive" * (not factor)
    sizes = {
        remedy("stress_unit", name) + sign: size for name, size in SIZES["stress_unit"].items() if size < 1
    }
    if factor <= 0:
        sizes["--virial-key, for a virial"] = 1 / max(np.median([each.volume for each in sample.frames]), 1)
    fitting = [flags for flags, size in sizes.items() if _near_one(factor * size, slack)]
    if not factor:
        evidence = "the stress is far larger than the distances between the atoms explain"
        fitting = [flags for flags, size in sizes.items() if _VIRIALS[0] < virial * size < _VIRIALS[1]]
    return Finding("error", kind, f"{evidence}, so it is not in eV/Å³.", remedies=fitting)
