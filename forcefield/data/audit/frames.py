"""Faults of single frames: broken values, overlapping atoms, outliers and unbalanced forces."""

from collections.abc import Callable, Iterator

import numpy as np
from ase.units import GPa

from forcefield.data.audit.finding import Finding, marked
from forcefield.data.audit.statistics import FileStatistics, spanning_frames
from forcefield.data.contacts import ELEMENTS
from forcefield.data.fitting import robust_fit
from forcefield.errors import FrameError

STEEPNESS = 8  # repulsion grows as this power of the inverse contact ratio
_DOUBTFUL, _WRONG = 2.0, 3.0  # scores: a label's size over what the frame's state explains
_CONTACT, _BOND_FORCE, _BOND_VIRIAL = 4.0, 10.0, 5.0  # eV/Å or eV at a contact ratio of 1; eV/Å; eV per atom
_BOND, _PHASE, _COHESION = 5.0, 0.3, 4.0  # eV; eV per atom, twice
_DISPLACEMENT, _STRAIN = 0.2, 0.4  # Å, and a fraction: along which a force and a stress have done work
_VARIETY, _NO_FORCE = 10, 0.01  # times the misfit that nine in ten stay below; eV/Å
_FITTED_FRAMES, _FREE_ENERGIES = 3000, 6
_OVERLAP_RATIO, _OVERLAP, _REPULSION = 0.45, 0.4, 5.0  # of the radii; Å; eV Å, force times distance squared
_LEAST_IMBALANCE, _IMBALANCE = 0.02, 0.05  # eV/Å; of the typical force

_FAR = " is an outlier that no close contact explains."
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
    overlapping &= (rows["ratio"] < _OVERLAP_RATIO * squeeze) | (rows["distance"] < _OVERLAP * squeeze)
    yield from _overlaps(rows, overlapping, squeeze)
    judged = judged & ~overlapping
    forces, stresses, pushes = rows["largest_force"], rows["largest_stress"], _pushes(rows)
    scores = _scores(forces, pushes.clip(min=_BOND_FORCE), judged)
    yield from _outliers("force", scores, lambda at: f"{forces[at]:.3g} eV/Å{_FAR}", rows["pulled_atom"])
    others = _scores(stresses * rows["volume"], pushes.clip(min=_BOND_VIRIAL), judged)
    yield from _outliers("stress", others, lambda at: f"{stresses[at] / GPa:.3g} GPa{_FAR}")
    for marks in statistics.by_state(judged & has_real_energy & np.isfinite(rows["energy"])):
        yield from _energy_outliers(statistics, marks)
    yield from _imbalances(rows, judged & (scores <= _DOUBTFUL) & (rows["still_atom"] < 0))


def virials(rows: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """eV per atom: the size of each `judged` stress, less what the closest contact explains."""
    sizes = rows["largest_stress"] * rows["volume"] * rows["ratio"] ** STEEPNESS
    return sizes[judged & (sizes > 0)]


def _pushes(rows: np.ndarray) -> np.ndarray:
    """[frames]: about the largest force in eV/Å, or virial in eV per atom, that the closest contact gives."""
    return _CONTACT / rows["ratio"].clip(min=0.1) ** STEEPNESS


def _scores(sizes: np.ndarray, explained: np.ndarray, judged: np.ndarray) -> np.ndarray:
    """[frames]: `sizes` over what is `explained`, or zero. If most are large, they set the scale."""
    scores = np.where(known := judged & ~np.isnan(sizes), sizes / explained, 0)
    return scores / max(1, 4 * np.quantile(scores[known], 0.5, method="lower")) if known.any() else scores


def _outliers(
    label: str, scores: np.ndarray, text: Callable[[int], str], atoms: np.ndarray | None = None
) -> Iterator[Finding]:
    kind, message = f"{label}_outlier", lambda at: f"the {label} of {text(at)}"
    yield from marked("error", kind, scores > _WRONG, message, atoms)
    yield from marked("warning", kind, (scores > _DOUBTFUL) & (scores <= _WRONG), message, atoms)


def _fatal(kind: str, faults: dict[int, FrameError], frames: int) -> Iterator[Finding]:
    if faults:
        marks, atoms = np.zeros(frames, dtype=bool), np.full(frames, -1)
        marks[[*faults]] = True
        atoms[[*faults]] = [-1 if each.atom is None else each.atom for each in faults.values()]
        yield from marked("error", kind, marks, lambda at: faults[at].reason, atoms, is_fatal=True)


def _overlaps(rows: np.ndarray, overlapping: np.ndarray, squeeze: float) -> Iterator[Finding]:
    def describe(at: int) -> str:
        first, second = rows["pair"][at]
        pair = f"atoms {first} and {second}" if first != second else "the atom and its periodic image"
        return f"{pair} overlap: they are {rows['distance'][at]:.3g} Å apart."

    forces, distances = rows["largest_force"], rows["distance"].astype(np.float32)
    # Without a force, for want of labels or by symmetry, only the distance can tell.
    repels = forces * distances**2 > _REPULSION
    is_meant = np.where(forces > _NO_FORCE, repels, distances > _OVERLAP * squeeze)
    is_meant |= distances > 1  # Å; large atoms may repel softly
    yield from marked("error", "overlap", overlapping & ~is_meant, describe, rows["pair"][:, 0])
    yield from marked("warning", "overlap", overlapping & is_meant, describe, rows["pair"][:, 0])


def _energy_outliers(statistics: FileStatistics, judged: np.ndarray) -> Iterator[Finding]:
    """Against a fit to composition, in which a frame counts less the more energy its state could explain."""
    rows, amounts = statistics.rows, statistics.amounts
    drawn = np.random.default_rng(0).permutation(np.flatnonzero(judged))[:_FITTED_FRAMES].copy()
    frames, atoms = np.union1d(drawn, spanning_frames(amounts, judged)), rows["atoms"].clip(min=1)
    fractions = amounts[frames].toarray() / atoms[frames, None]
    used = fractions.any(axis=0)
    if len(frames) < np.linalg.matrix_rank(fractions[:, used]) + _FREE_ENERGIES:
        return

    def fitted(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        # An absurd value is held back, as it would drown the others in rounding errors.
        solution, targets = np.zeros(ELEMENTS), np.nan_to_num(values[frames]).clip(-1e8, 1e8) * weights
        solution[used] = robust_fit(fractions[:, used] * weights[:, None], targets, tolerance=0.5)
        return amounts @ solution / atoms

    # In eV per atom, a frame may differ by its phase, a broken bond, a close contact, work and its density.
    explained = np.hypot(_PHASE, (_BOND + _DISPLACEMENT * _pushes(rows)) / atoms)
    works = _DISPLACEMENT * rows["typical_force"], _STRAIN * rows["largest_stress"] * rows["volume"]
    explained = np.hypot(explained, np.nansum(works, axis=0))
    if (is_dense := rows["volume"] > 0)[frames].any():
        densities = np.where(is_dense, fitted(rows["volume"], 1.0 * is_dense[frames]) / rows["volume"], 0)
        explained = np.hypot(explained, _COHESION * (densities - 1) * densities.clip(min=1))
    energies = rows["energy"] / atoms
    misfits = energies - fitted(energies, 1 / explained[frames])
    sizes = np.abs(misfits)

    def describe(at: int) -> str:
        return (
            f"{rows['energy'][at]:z.8g} eV is an outlier: it lies {misfits[at]:+.3g} eV per atom from what "
            f"its composition suggests, and its density, forces and stress explain {explained[at]:.2g}."
        )

    # An odd phase may cost as much as all its bonds. One is likely in a varied set, or where no force acts.
    # A calculation that failed to converge lies above the rest, so one below may be the only right one.
    is_odd = misfits > _VARIETY * np.quantile(sizes[judged], 0.9, method="lower")
    is_sure = (sizes > _BOND) | is_odd & ~(rows["largest_force"] < _NO_FORCE)
    scores = _scores(sizes, explained, judged)
    yield from _outliers("energy", np.where(is_sure, scores, scores.clip(max=_WRONG)), describe)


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
