"""Repeated frames, other zeros of energy, and what the data say too little about."""

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np
from ase.data import chemical_symbols

from forcefield.data.audit.finding import Finding, Severity, listed, marked
from forcefield.data.audit.report import Part, Report
from forcefield.data.audit.statistics import REACH
from forcefield.data.contacts import ELEMENTS, ENOUGH_CONTACTS
from forcefield.data.fitting import outside_row_space, robust_fit, row_space

_ENOUGH_ATOMS = 20
_PAIRS_SHOWN = 12
_OFFSET, _COMPARED_FRAMES = 0.5, 300  # eV per atom
_FEWEST_ALIKE = 3
_REPEAT = "this repeats {}, so it counts more than once."
_LEAK = "this is the same as {}. A frame that is shared by training and test data flatters the model."


def repeat_findings(report: Report, across_parts: bool = False) -> Iterator[Finding]:
    """Frames that repeat an earlier one. `across_parts` calls it a leak if that one is in another part."""
    rows = report.statistics.rows
    _, firsts, which = np.unique(rows["fingerprint"], return_index=True, return_inverse=True)
    originals, numbers = firsts[which], np.arange(len(rows))
    is_repeat = (originals != numbers) & ~rows["is_isolated"] & ~rows["is_broken"]
    is_leak = np.zeros_like(is_repeat)
    for part in report.parts * across_parts:
        is_leak[part.frames] = originals[part.frames] < part.frames.start

    def messages(template: str) -> Callable[[int], str]:
        return lambda at: template.format(report.files.place(originals[at]))

    yield from marked("warning", "duplicate", is_repeat & ~is_leak, messages(_REPEAT), files=report.files)
    yield from marked("warning", "leak", is_repeat & is_leak, messages(_LEAK), files=report.files)


def leak_findings(
    training: Report, trained: np.ndarray, other: Report, scored: np.ndarray
) -> Iterator[Finding]:
    """Frames of `other` that are also in `training`, among those that the masks [frames] select."""
    known, prints = training.statistics.rows["fingerprint"], other.statistics.rows["fingerprint"]

    def message(at: int) -> str:
        return _LEAK.format(training.files.place(int(np.argmax(trained & (known == prints[at])))))

    return marked("warning", "leak", scored & np.isin(prints, known[trained]), message, files=other.files)


def offset_findings(reports: Sequence[Report]) -> Iterator[Finding]:
    """Parts whose energies have another zero than those of the part with the most."""
    if sum(len(each.parts) for each in reports) < 2:
        return
    parts = [each for report in reports for each in _with_energies(report)]
    if len(parts) < 2:
        return
    main, reference, frames = max(parts, key=lambda each: len(each[2]))
    rows = main.statistics.rows
    state = rows[next(main.statistics.by_state(np.bincount(frames, minlength=len(rows)) > 0)).argmax()]
    known, known_rows = _compared(main, frames, state)
    energies = known_rows["energy"] / known_rows["atoms"]
    solution = robust_fit(known, energies)
    limit = _OFFSET + np.quantile(np.abs(energies - known @ solution), 0.9)
    found: dict[Severity, list[tuple[Part, float]]] = {"error": [], "warning": []}
    for report, part, frames in parts:
        fractions, rows = _compared(report, frames, state)
        is_comparable = np.linalg.norm(outside_row_space(fractions, known), axis=1) < 1e-6
        misfits = (rows["energy"] / rows["atoms"] - fractions @ solution)[is_comparable]
        if len(misfits) and np.quantile(np.abs(misfits), 0.1) > limit:
            is_alike = _resemble(rows[is_comparable], known_rows)
            is_sure = is_alike.sum() >= max(_FEWEST_ALIKE, len(is_alike) / 2)
            found["error" if is_sure else "warning"].append((part, float(np.median(misfits))))
    for severity, shifted in found.items():
        if shifted:
            message = (
                f"the energies lie {shifted[0][1]:+.3g} eV per atom from those of such compositions in "
                f"{listed(reference.files)}. All files must come from one method, with one zero of energy."
            )
            files = [name for each, _ in shifted for name in each.files]
            yield Finding(severity, "energy_offset", message, files)


def _with_energies(report: Report) -> Iterator[tuple[Report, Part, np.ndarray]]:
    """Each part that has sound energies, with the numbers of those frames."""
    rows = report.statistics.rows
    marks = report.labelled("energy") & rows["has_weight"] & (rows["atoms"] > 1) & ~rows["is_broken"]
    accused = {name for each in report.findings if each.severity == "error" for name in each.whole_files}
    for part in report.parts:
        if marks[part.frames].any() and part.files[0] not in accused:
            yield report, part, part.frames.start + np.flatnonzero(marks[part.frames])


def _compared(report: Report, frames: np.ndarray, like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of some `frames` in the state of the row `like`: atom fractions [frames, ELEMENTS], and rows."""
    rows, amounts = report.statistics.rows, report.statistics.amounts
    for name in ("charge", "spin_excess"):
        frames = frames[rows[name][frames] == like[name]]
    frames = frames[:: 1 + len(frames) // _COMPARED_FRAMES]
    return amounts[frames].toarray() / rows["atoms"][frames, None], rows[frames]


def _resemble(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[rows] bool: whether one of the `others` has that formula, and about that density and strain.

    Another phase, a surface or a hot frame has a right to another energy.
    """
    is_alike = rows["formula"][:, None] == others["formula"]
    for name, slack in (("volume", 1.03), ("ratio", 1.03), ("typical_force", 1.5)):
        own, theirs = rows[name][:, None], others[name]
        is_alike &= ~((own > slack * theirs) | (theirs > slack * own))
    return (is_alike & (rows["is_periodic"][:, None] == others["is_periodic"])).any(axis=1)


def coverage_findings(report: Report, known_references: Collection[str] = ()) -> Iterator[Finding]:
    """What a model of this set would have to guess. `known_references` are symbols of elements."""
    rows, amounts = report.statistics.rows, report.statistics.amounts
    counted = rows["has_weight"] & ~rows["is_broken"]
    is_bound = counted & ~rows["is_isolated"]
    is_free = counted & rows["is_isolated"] & report.labelled("energy") & (rows["charge"] == 0)
    atoms = is_bound @ amounts
    is_known = np.isin(chemical_symbols, [*known_references]) | (is_free @ amounts > 0)
    is_rare = (atoms > 0) & (atoms < _ENOUGH_ATOMS)
    if rare := [f"{chemical_symbols[at]} ({atoms[at]:.0f})" for at in np.flatnonzero(is_rare)]:
        message = f"These elements have too few atoms to be learned well: {', '.join(rare)}."
        yield Finding("warning", "rare_element", message)
    yield from _rare_pairs(report.statistics.contacts.counts, atoms >= _ENOUGH_ATOMS)
    yield from _undetermined(amounts[report.spanning_frames(is_bound)].toarray(), (atoms > 0) & ~is_known)


def _rare_pairs(counts: np.ndarray, is_common: np.ndarray) -> Iterator[Finding]:
    counts = counts // (1 + np.eye(ELEMENTS, dtype=int))
    # A molecule with one oxygen has no use for O–O.
    is_rare = (counts < ENOUGH_CONTACTS) & ((counts > 0) | ~np.eye(ELEMENTS, dtype=bool))
    pairs = np.argwhere(np.triu(is_rare & np.outer(is_common, is_common)))
    shown = [f"{chemical_symbols[a]}–{chemical_symbols[b]} ({counts[a, b]})" for a, b in pairs[:_PAIRS_SHOWN]]
    if shown:
        more = f" and {len(pairs) - len(shown)} more" * (len(pairs) > len(shown))
        message = f"These pairs are within {REACH:g} Å too rarely to be learned: {', '.join(shown)}{more}."
        yield Finding("warning", "rare_pair", message)


def _undetermined(counts: np.ndarray, is_unknown: np.ndarray) -> Iterator[Finding]:
    if len(counts) and is_unknown.any():
        is_seen = np.square(row_space(counts[:, is_unknown])).sum(axis=1) > 1 - 1e-9
        if not is_seen.all():
            yield Finding(
                "warning",
                "reference_energies",
                "The compositions in the data leave the per-element energies of "
                f"{', '.join(np.array(chemical_symbols)[is_unknown][~is_seen])} undetermined. Energies of "
                "other compositions, such as fragments, will be given only as relative_energies. To settle "
                "them, add isolated atoms to data.train or set data.reference_energies.",
            )
