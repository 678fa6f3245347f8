"""Whether forces and stress have the sign and the size that the other labels call for."""

import dataclasses
from collections import defaultdict

import numpy as np

from forcefield.data.audit.finding import Finding
from forcefield.data.audit.pair_model import ForceFit, Misfits
from forcefield.data.audit.paths import Factor
from forcefield.data.audit.sample import Sample
from forcefield.data.conventions.units import size_of
from forcefield.data.options import remedy, switch

_UPHILL = "the forces point uphill, as gradients do"
_MISMATCH = 1.5  # a factor between forces and energies that the trapezoid rule does not explain
_STRAIN_MISMATCH, _PAIR_MISMATCH = 3.0, 6.0  # the same for stress; and what a pair potential may be off by
_SCALE_MISMATCH = 10.0  # a pair potential may give only a fifth of the energy between two phases
_MIN_LIKENESS, _MIN_SIGNIFICANCE = 0.5, 3.5  # a mean cosine; standard deviations of it


def check_forces(path: Factor | None, misfits: Misfits | None) -> Finding | None:
    """The evidence from neighbouring frames rests on no model, so it has the last word."""
    advice = f"If they are gradients, use {switch('gradients')}; if you gave that, leave it out."
    if path is not None:
        work = f"their work is {path.value:.3g} times the fall in energy"
        evidence = f"over {path.steps} steps between similar frames, {work}"
        if path.value < 0:
            return Finding("error", "force_sign", f"{_UPHILL}: {evidence}. {advice}")
        return None if 1 / _MISMATCH < path.value < _MISMATCH else _unit_mismatch(path.value, evidence)
    if misfits is None:
        return None
    scale = 1.0 if misfits.scale is None else abs(misfits.scale)
    if not 1 / _SCALE_MISMATCH < scale < _SCALE_MISMATCH:
        evidence = f"a pair potential fitted to the forces varies {scale:.2g} times as much as the energies"
        return dataclasses.replace(_unit_mismatch(scale, evidence), severity="warning")
    stored, negated = misfits.as_forces, misfits.as_gradients
    if stored < max(1.5 * negated, negated + 0.15):
        return None
    return Finding(
        "error" if stored > max(2 * negated, negated + 0.2) else "warning",
        "force_sign",
        f"{_UPHILL}: a pair potential fitted to the energies and forces of "
        f"{misfits.frames} frames misses {stored / 2:.0%} of their variance, but {negated / 2:.0%} with the "
        f"forces negated. {advice}",
    )


def _nearest_unit(label: str, factor: float, names: tuple[str, ...]) -> str:
    """That in which numbers are about `factor` times those in eV and Å."""
    return min(names, key=lambda name: abs(np.log(size_of(label, name) * abs(factor))))


def _unit_mismatch(factor: float, evidence: str) -> Finding:
    """`factor` is how much too large the forces are for the energies."""
    usual = ("Hartree/Bohr", "Ry/Bohr", "eV/Bohr", "kcal/mol/Angstrom", "meV/Angstrom")
    forces = _nearest_unit("forces", factor, usual)
    energy = _nearest_unit("energy", 1 / factor, ("Hartree", "Ry", "kcal/mol", "kJ/mol", "meV"))
    return Finding(
        "error",
        "forces_unit",
        f"the forces and the energies are in different units: {evidence}. If the energies are in eV, try "
        f"{remedy('forces_unit', forces)}. If the forces are in eV/Å, try {remedy('energy_unit', energy)} "
        "with --forces-unit eV/Angstrom.",
    )


def check_stress(path: Factor | None, sample: Sample, fit: ForceFit | None) -> Finding | None:
    """This takes the forces to be right."""
    if path is not None:
        factor, limit = path.value, _STRAIN_MISMATCH
        source = f"the energies of {path.steps} strained frames call for"
    elif fit is not None and fit.is_good and (shear := _shear_factor(sample, fit)) is not None:
        factor, limit, source = shear, _PAIR_MISMATCH, "a pair potential fitted to the forces gives"
    else:
        return None
    flip = f"{switch('pressure')}, or {switch('flip_virial')} if the file holds a virial"
    flip += "; if you gave one, leave it out"
    if 1 / limit < abs(factor) < limit:
        message = f"the stress has the wrong sign: it is {factor:.2g} times what {source}. Use {flip}."
        return Finding("error", "stress_sign", message) if factor < 0 else None
    message = f"the stress is {factor:.3g} times what {source}."
    if abs(factor) < 30:
        message += " Check --stress-unit and --energy-unit."
    else:
        unit = _nearest_unit("stress", factor, ("GPa", "kbar", "bar"))
        sign = f" and {switch('pressure')}" if factor < 0 else ""
        message += f" If it is in {unit}, use {remedy('stress_unit', unit)}{sign}."
    return Finding("error", "stress_unit", f"{message} A virial needs --virial-key.")


def _shear_factor(sample: Sample, fit: ForceFit) -> float | None:
    """The stored stress over the fitted one, or None unless they vary together.

    Forces say nothing of the pressure that a metal's electrons add, so only the traceless part counts, and
    only as far as it varies between frames of one composition.
    """
    groups = defaultdict(list)
    for frame, fitted, is_whole in zip(sample.frames, fit.stresses, sample.is_whole, strict=True):
        if frame.stress is not None and is_whole:
            both = np.array([frame.stress * abs(np.linalg.det(frame.cell)), fitted])
            traceless = both - np.einsum("sii,jk->sjk", both, np.eye(3) / 3)
            groups[np.sort(frame.numbers).tobytes()].append(traceless)
    varying = [np.array(each) - np.mean(each, axis=0) for each in groups.values() if len(each) > 1]
    if not varying:
        return None
    stored, fitted = np.concatenate(varying).reshape(-1, 2, 9).transpose(1, 0, 2)
    sizes = np.linalg.norm([stored, fitted], axis=2)
    varies = (sizes > 1e-7).all(axis=0)
    if not varies.any():
        return None
    directions = np.linalg.svd(stored[varies] / sizes[0, varies, None], compute_uv=False) ** 2
    likeness = np.mean((stored * fitted).sum(axis=1)[varies] / sizes.prod(axis=0)[varies])
    # Unrelated tensors that vary in d directions have a cosine of zero, give or take 1 / √d.
    dimensions = directions.sum() ** 2 / np.square(directions).sum()
    significance = abs(likeness) * np.sqrt(dimensions * max(varies.sum() - len(varying), 0))
    if abs(likeness) < _MIN_LIKENESS or significance < _MIN_SIGNIFICANCE or dimensions <= 1.5:
        return None
    return float(np.sign(likeness) * np.median(sizes[0, varies] / sizes[1, varies]))
