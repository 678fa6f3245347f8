"""Warnings about several files together: repeated frames, and what the data say too little about."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from ase.data import chemical_symbols

from forcefield.data.audit.finding import Finding
from forcefield.data.audit.report import Report
from forcefield.data.audit.tally import REACH, atoms_by_element, by_state, compositions
from forcefield.data.contacts import ELEMENTS, ENOUGH_CONTACTS
from forcefield.data.fitting import outside_row_space, robust_fit, row_space

_ENOUGH_ATOMS = 20
_PAIRS_SHOWN = 12
_OFFSET, _COMPARED_FRAMES = 0.5, 300  # eV per atom


def duplicate_findings(reports: Sequence[Report]) -> Iterator[Finding]:
    """Frames that repeat an earlier one of these files."""
    return _repeats(None, reports, "duplicate", "this repeats {}, so it counts more than once.")


def leak_findings(training: Sequence[Report], others: Sequence[Report]) -> Iterator[Finding]:
    """Frames of `others` that are also in `training`."""
    message = "this is the same as {}. A frame that is shared by training and test data flatters the model."
    return _repeats(training, others, "leak", message)


def _repeats(
    earlier: Sequence[Report] | None, later: Sequence[Report], kind: str, message: str
) -> Iterator[Finding]:
    """Without `earlier` files, repeats are sought within the `later` ones."""
    sources = later if earlier is None else earlier
    if not (sources and later):
        return
    prints = np.concatenate([each.tally.rows["fingerprint"] for each in sources])
    starts = np.cumsum([0, *(len(each.tally.rows) for each in sources)])
    is_later = np.zeros(len(prints), dtype=bool)
    known = np.sort(prints)
    if earlier is None:
        suspects = np.flatnonzero(np.isin(prints, known[1:][known[1:] == known[:-1]]))
        is_later[np.delete(suspects, np.unique(prints[suspects], return_index=True)[1])] = True
    for number, report in enumerate(later):
        rows = report.tally.rows
        if earlier is None:
            repeated = is_later[starts[number] : starts[number + 1]]
        else:
            repeated = (
                known.take(np.searchsorted(known, rows["fingerprint"]), mode="clip") == rows["fingerprint"]
            )
        if len(frames := np.flatnonzero(repeated & ~rows["is_isolated"] & ~rows["is_broken"])):
            first = int(np.argmax(prints == rows["fingerprint"][frames[0]]))
            source = int(np.searchsorted(starts, first, side="right")) - 1
            original = f"frame {first - starts[source]}" + f" of {sources[source].file}" * (
                sources[source] is not report
            )
            yield Finding("warning", kind, message.format(original), report.file, frames)


def offset_findings(reports: Sequence[Report]) -> Iterator[Finding]:
    """Files whose energies have another zero than those of the file with the most."""
    if len(reports) < 2:
        return
    largest = int(np.argmax([np.isfinite(each.tally.rows["energy"]).sum() for each in reports]))
    rows = reports[largest].tally.rows
    commonest = next(by_state(rows, rows["atoms"] > 1), None)
    if commonest is None:
        return
    samples = [_energies_per_atom(report, rows[commonest.argmax()]) for report in reports]
    known, energies = samples[largest]
    if not len(known):
        return
    solution = robust_fit(known, energies)
    limit = _OFFSET + np.quantile(np.abs(energies - known @ solution), 0.9)
    for report, (shares, energies) in zip(reports, samples, strict=True):
        is_comparable = np.linalg.norm(outside_row_space(shares, known), axis=1) < 1e-6
        misfits = (energies - shares @ solution)[is_comparable]
        if len(misfits) and np.quantile(np.abs(misfits), 0.1) > limit:
            message = (
                f"the energies lie {np.median(misfits):+.3g} eV per atom from those of such compositions in "
                f"{reports[largest].file}. All files must come from one method, with one zero of energy."
            )
            yield Finding("warning", "energy_offset", message, report.file)


def _energies_per_atom(report: Report, like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For some frames in the state of the row `like`: shares of the atoms [frames, ELEMENTS], eV per atom."""
    rows = report.tally.rows
    is_alike = (rows["charge"] == like["charge"]) & (rows["spin_excess"] == like["spin_excess"])
    frames = np.flatnonzero(
        is_alike & np.isfinite(rows["energy"]) & (rows["atoms"] > 1) & ~report.faulty_frames()
    )
    frames = frames[:: 1 + len(frames) // _COMPARED_FRAMES]
    atoms = rows["atoms"][frames]
    return compositions(report.tally.amounts, frames) / atoms[:, None], rows["energy"][frames] / atoms


def coverage_findings(reports: Sequence[Report], known_references: Collection[str] = ()) -> Iterator[Finding]:
    """What a model of these files would have to guess. `known_references` are symbols of elements."""
    atoms, is_known = np.zeros(ELEMENTS), np.isin(chemical_symbols, [*known_references])
    labelled = []
    for report in reports:
        rows, amounts = report.tally.rows, report.tally.amounts
        counted = rows["has_weight"] & ~rows["is_broken"]
        is_bound, has_energy = counted & ~rows["is_isolated"], np.isfinite(rows["energy"])
        atoms += atoms_by_element(amounts, is_bound)
        is_free = counted & rows["is_isolated"] & has_energy & (rows["charge"] == 0)
        is_known |= atoms_by_element(amounts, is_free) > 0
        labelled.append(np.unique(compositions(amounts, report.spanning_frames(is_bound)), axis=0))
    is_rare = (atoms > 0) & (atoms < _ENOUGH_ATOMS)
    if rare := [f"{chemical_symbols[at]} ({atoms[at]:.0f})" for at in np.flatnonzero(is_rare)]:
        message = f"These elements have too few atoms to be learned well: {', '.join(rare)}."
        yield Finding("warning", "rare_element", message)
    yield from _rare_pairs(
        np.sum([each.tally.contacts.counts for each in reports], axis=0), atoms >= _ENOUGH_ATOMS
    )
    yield from _undetermined(np.concatenate(labelled), (atoms > 0) & ~is_known)


def _rare_pairs(counts: np.ndarray, is_common: np.ndarray) -> Iterator[Finding]:
    counts = counts // (1 + np.eye(ELEMENTS, dtype=int))
    # A molecule with one oxygen has no use for O–O.
    is_rare = (counts < ENOUGH_CONTACTS) & ((counts > 0) | ~np.eye(ELEMENTS, dtype=bool))
    pairs = np.argwhere(np.triu(is_rare & np.outer(is_common, is_common)))
    if len(pairs):
        shown = [
            f"{chemical_symbols[a]}–{chemical_symbols[b]} ({counts[a, b]})" for a, b in pairs[:_PAIRS_SHOWN]
        ]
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
                "other compositions, such as fragments, will be arbitrary. To settle them, add isolated "
                "atoms to data.train or set data.reference_energies.",
            )
