"""Faults of single frames: broken values, overlapping atoms, outliers and unbalanced forces."""

from collections.abc import Iterator

import numpy as np

from forcefield.data.audit.finding import Finding, marked
from forcefield.data.audit.sample import OVERLAP_RATIO
from forcefield.data.audit.statistics import (
    FileStatistics,
    by_state,
    compositions,
    spanning_frames,
    sums_by_frame,
)
from forcefield.data.audit.units import compression_discount
from forcefield.data.contacts import ELEMENTS
from forcefield.data.conventions.units import SIZES
from forcefield.data.fitting import robust_fit
from forcefield.errors import FrameError

_OVERLAPPING_RATIO, _OVERLAP, _COLLAPSE = 0.45, 0.4, 0.3  # of the radii; Å; Å
_REPULSION, _SOFT_REPULSION = 50.0, 5.0  # eV/Å, which show that an overlap is meant
_SOFT_OVERLAP = 0.7  # Å; large atoms that are further apart may repel softly
_FORCE_OUTLIER, _LEAST_FORCE = 10.0, 20.0  # times the usual; eV/Å
_STRESS_OUTLIER, _LEAST_STRESS = 20.0, 15.0  # times the usual; eV, stress times volume per atom
_ENERGY_OUTLIER, _LEAST_ENERGY = 20.0, 5.0  # times the usual; eV
_WIDE_OUTLIER = 3.0  # times the usual, plus the strange energy, suffices in a varied set
_ODD_ENERGY, _STRANGE_ENERGY, _ABSURD_ENERGY = 0.3, 1.0, 20.0  # eV per atom
_FITTED_FRAMES, _MIN_FREE_ENERGIES = 3000, 6
_LEAST_IMBALANCE, _IMBALANCE = 0.02, 0.05  # eV/Å; of the typical force

_BOXED_ATOM = (
    "this is one atom in a roomy periodic box, so it counts as a crystal and sets no reference energy. "
    "If it is a free atom, give it config_type=IsolatedAtom."
)
_NET_TORQUE = (
    "the forces give a net torque, which no model can learn. Look for a missing cell, or for "
    "positions that were rotated without their forces."
)


def frame_findings(
    statistics: FileStatistics, judged: np.ndarray, has_real_energy: np.ndarray, typical_ratio: float
) -> Iterator[Finding]:
    """The masks are [frames], and `typical_ratio` is the median atom's contact ratio."""
    rows = statistics.rows
    for kind, faults in statistics.faults.items():
        yield from _fatal(kind, faults, len(rows))
    yield from marked("warning", "boxed_atom", rows["is_boxed"], _BOXED_ATOM)
    if not judged.any():
        return
    squeeze = min(typical_ratio, 1.0)  # so that data at extreme pressure or in reduced units may pass
    overlapping = judged & (rows["ratio"] < 1)
    overlapping &= (rows["ratio"] < _OVERLAPPING_RATIO * squeeze) | (rows["distance"] < _OVERLAP * squeeze)
    yield from _overlaps(rows, overlapping, squeeze)
    judged = judged & ~overlapping
    if not judged.any():
        return
    discount = compression_discount(rows["ratio"] / np.float32(np.quantile(rows["ratio"][judged], 0.1)))
    wild = _outliers(rows["largest_force"], discount, judged, _FORCE_OUTLIER, _LEAST_FORCE)
    yield from _force_outliers(rows, wild, judged)
    yield from _stress_outliers(rows, discount, judged)
    for marks in by_state(rows, judged & has_real_energy & np.isfinite(rows["energy"])):
        yield from _energy_outliers(statistics, discount, marks)
    yield from _imbalances(rows, judged & ~wild & (rows["still_atom"] < 0))


def _fatal(kind: str, faults: dict[int, FrameError], frames: int) -> Iterator[Finding]:
    if faults:
        marks, atoms = np.zeros(frames, dtype=bool), np.full(frames, -1)
        marks[[*faults]] = True
        atoms[[*faults]] = [-1 if each.atom is None else each.atom for each in faults.values()]
        yield from marked("error", kind, marks, lambda at: faults[at].reason, atoms, is_fatal=True)


def _usual(values: np.ndarray, among: np.ndarray) -> float:
    """What nine in ten stay below, and never the largest of several. NaN if there are none."""
    known = values[among & ~np.isnan(values)]
    return float(np.quantile(known, 0.9, method="lower")) if len(known) else np.nan


def _outliers(
    values: np.ndarray, scale: np.ndarray, among: np.ndarray, times: float, least: float
) -> np.ndarray:
    return among & (values * scale > np.maximum(times * _usual(values, among), least))


def _overlaps(rows: np.ndarray, overlapping: np.ndarray, squeeze: float) -> Iterator[Finding]:
    def describe(at: int) -> str:
        first, second = rows["pair"][at]
        pair = f"atoms {first} and {second}" if first != second else "the atom and its periodic image"
        return f"{pair} overlap: they are {rows['distance'][at]:.3g} Å apart."

    forces, distances = rows["largest_force"], rows["distance"]
    is_meant = (forces > _REPULSION) | ((distances > _SOFT_OVERLAP) & ~(forces < _SOFT_REPULSION))
    is_meant &= distances > _COLLAPSE * squeeze
    yield from marked("error", "overlap", overlapping & ~is_meant, describe, rows["pair"][:, 0])
    yield from marked("warning", "overlap", overlapping & is_meant, describe, rows["pair"][:, 0])


def _force_outliers(rows: np.ndarray, wild: np.ndarray, judged: np.ndarray) -> Iterator[Finding]:
    def describe(at: int) -> str:
        return (
            f"the force of {rows['largest_force'][at]:.3g} eV/Å is an outlier that no close contact "
            f"explains. Most frames stay below {_usual(rows['largest_force'], judged):.3g}."
        )

    return marked("error", "force_outlier", wild, describe, rows["pulled_atom"])


def _stress_outliers(rows: np.ndarray, discount: np.ndarray, judged: np.ndarray) -> Iterator[Finding]:
    def describe(at: int) -> str:
        stress, usual = rows["largest_stress"][at], _usual(rows["largest_stress"], judged)
        return (
            f"the stress of {stress / SIZES['stress_unit']['GPa']:.3g} GPa is an outlier that no close "
            f"contact explains. Most frames stay below {usual / SIZES['stress_unit']['GPa']:.3g}."
        )

    virials = rows["largest_stress"] * rows["volume"]
    marks = _outliers(virials, discount, judged, _STRESS_OUTLIER, _LEAST_STRESS)
    return marked("error", "stress_outlier", marks, describe)


def _energy_outliers(
    statistics: FileStatistics, discount: np.ndarray, judged: np.ndarray
) -> Iterator[Finding]:
    rows, misfits = statistics.rows, energy_misfits(statistics, judged)
    if misfits is None:
        return
    sizes = np.abs(misfits)
    usual = _usual(sizes, judged)
    limit = min(_ENERGY_OUTLIER * usual, _WIDE_OUTLIER * usual + _STRANGE_ENERGY)
    stands_out = judged & (sizes > limit) & (sizes * rows["atoms"] > _LEAST_ENERGY)
    # Another phase, a surface or a broken bond has a right to another energy.
    is_ordinary = (discount > 0.5) & (rows["is_periodic"] == (rows["is_periodic"][judged].mean() > 0.5))
    for name, slack in (("typical_force", 2.0), ("volume", 1.03)):
        values = rows[name]
        is_ordinary &= ~(values > slack * _usual(values, judged))
        is_ordinary &= ~(slack * values < -_usual(-values, judged))
    # However many frames share an absurd energy, they cannot be right together with the rest.
    is_absurd = (sizes * discount > _ABSURD_ENERGY) & (stands_out | judged & (rows["ratio"] > OVERLAP_RATIO))
    is_gross = is_absurd | (stands_out & is_ordinary & (sizes > _ODD_ENERGY))

    def describe(at: int) -> str:
        return (
            f"the energy of {rows['energy'][at]:z.8g} eV is an outlier: it lies {misfits[at]:+.3g} eV per "
            f"atom from what its composition suggests, and half the frames are within "
            f"{np.median(sizes[judged]):.2g}."
        )

    is_odd = is_ordinary | (sizes * discount > _STRANGE_ENERGY)
    yield from marked("error", "energy_outlier", is_gross, describe)
    yield from marked("warning", "energy_outlier", stands_out & is_odd & ~is_gross, describe)


def energy_misfits(statistics: FileStatistics, judged: np.ndarray) -> np.ndarray | None:
    """[frames] eV per atom, from a fit to composition. None if the frames are too few."""
    rows, amounts = statistics.rows, statistics.amounts
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(judged))[:_FITTED_FRAMES].copy()
    frames = np.union1d(drawn, spanning_frames(amounts, judged))
    if len(frames) <= _MIN_FREE_ENERGIES:
        return None
    sizes = rows["atoms"][frames]
    matrix = compositions(amounts, frames) / sizes[:, None]
    used, solution = matrix.any(axis=0), np.zeros(ELEMENTS)
    if len(frames) < np.linalg.matrix_rank(matrix[:, used]) + _MIN_FREE_ENERGIES:
        return None
    # An absurd energy is held back, as it would drown the others in rounding errors.
    energies = (rows["energy"][frames] / sizes).clip(-1e8, 1e8)
    solution[used] = robust_fit(matrix[:, used], energies, tolerance=0.5)
    misfits = sums_by_frame(amounts, -solution, len(rows))
    misfits += rows["energy"]
    misfits /= rows["atoms"].clip(min=1)
    return misfits.astype(np.float32)


def _imbalances(rows: np.ndarray, judged: np.ndarray) -> Iterator[Finding]:
    def describe(at: int) -> str:
        return (
            f"there is a net force of {float(rows['net_force'][at]) * rows['atoms'][at] ** 0.5:.2g} eV/Å, "
            "which no model can learn. Look for a constraint, an external field or a coarse grid."
        )

    limit = np.maximum(_IMBALANCE * rows["typical_force"], _LEAST_IMBALANCE)
    pushed = judged & (rows["net_force"] > limit)
    yield from marked("warning", "net_force", pushed, describe)
    yield from marked("warning", "net_torque", judged & ~pushed & (rows["torque"] > limit), _NET_TORQUE)
