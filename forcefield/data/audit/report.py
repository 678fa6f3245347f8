"""The audit of one file, from its frames to its summary and findings."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from forcefield.data import store
from forcefield.data.audit import consistency, units
from forcefield.data.audit.finding import Finding
from forcefield.data.audit.frames import fatal_findings, frame_findings
from forcefield.data.audit.pair_model import PairModel
from forcefield.data.audit.paths import Paths
from forcefield.data.audit.sample import Lottery, Sample
from forcefield.data.audit.tally import Tally, spanning_frames
from forcefield.data.contacts import chunks
from forcefield.data.frame import Frame
from forcefield.data.reading import Entry


@dataclass(frozen=True)
class Report:
    file: str
    tally: Tally
    findings: list[Finding]

    def faulty_frames(self) -> np.ndarray:
        """[frames] bool: those with an error of their own."""
        marks = np.zeros(len(self.tally.rows), dtype=bool)
        for finding in self.findings:
            marks[finding.frames] |= finding.severity == "error"
        return marks

    def instructive_frames(self) -> np.ndarray:
        """[frames] bool: those with a label and a weight."""
        rows = self.tally.rows
        return rows["has_weight"] & (
            rows["has_forces"] | ~np.isnan(rows["energy"]) | ~np.isnan(rows["largest_stress"])
        )

    def spanning_frames(self, allowed: np.ndarray) -> np.ndarray:
        """A few frames that tell as many energies per element apart as all that the mask `allowed` marks."""
        rows = self.tally.rows
        return spanning_frames(self.tally.amounts, allowed & np.isfinite(rows["energy"]) & ~rows["is_boxed"])


def audit(file: str, entries: Iterable[Entry]) -> Report:
    auditor = Auditor(file)
    for _ in auditor.watch(entries):
        pass
    return auditor.report()


class Auditor:
    """An audit of frames that are on their way to another use."""

    def __init__(self, file: str) -> None:
        self._file, self._tally, self._lottery, self._paths = file, Tally(), Lottery(), Paths()
        self._count = 0

    def watch(self, entries: Iterable[Entry]) -> Iterator[Entry]:
        for chunk in chunks(entries):
            self._tally.add(chunk)
            frames = {
                number: each
                for number, each in enumerate(chunk, start=self._count)
                if isinstance(each, Frame) and each.weight > 0 and not each.is_isolated_atom
            }
            self._count += len(chunk)
            self._lottery.add(frames)
            self._paths.add(frames.values())
            yield from chunk

    def report(self) -> Report:
        with np.errstate(over="ignore", invalid="ignore"):  # from absurd values, which are findings
            findings = self._findings()
        findings.sort(key=lambda each: each.severity)
        return Report(
            self._file, self._tally, [dataclasses.replace(each, file=self._file) for each in findings]
        )

    def _findings(self) -> list[Finding]:
        """A wrong unit distorts all that is derived from it, and saying that again would only confuse."""
        fatal, sample = [*fatal_findings(self._tally)], self._lottery.sample(without=set())
        single = [*fatal, *frame_findings(self._tally, 1.0 if sample is None else sample.typical_ratio)]
        # A few gross outliers would take over a fit. Many are the sign of a wrong unit.
        faulty = {frame for each in single if each.severity == "error" for frame in each.frames.tolist()}
        if 0 < len(faulty) <= len(self._tally.rows) / 2:
            sample = self._lottery.sample(without=faulty)
        whole = [] if sample is None else self._whole_file_findings(sample)
        if self._file.lower().endswith(store.SUFFIX):
            hint = "For a store, give that to `forcefield convert` with the original data."
            whole = [dataclasses.replace(each, message=f"{each.message} {hint}") for each in whole]
        errors = {each.kind for each in whole if each.severity == "error"}
        if "length_unit" in errors:
            single = [each for each in single if each.kind == "not_finite"]
        elif "energy_unit" in errors:
            single = [each for each in single if each.is_fatal or each.kind == "overlap"]
        return whole + single

    def _whole_file_findings(self, sample: Sample) -> list[Finding]:
        model = PairModel(sample)
        fit = model.fit_forces()
        length = units.check_lengths(sample, fit)
        forces = consistency.check_forces(self._paths.force_factor(), model.misfits())
        sign = -1 if forces and forces.kind == "force_sign" else 1
        energy, stress = None if length else units.check_energies(sample, fit, sign), None
        if forces and forces.kind == "forces_unit" and energy:
            # Two doubts make an error, and only the mismatch knows that one label may be right.
            forces, energy = dataclasses.replace(forces, severity="error"), None
        if not (length or (energy and energy.severity == "error")):
            stress = None if forces else consistency.check_stress(self._paths.stress_factor(), sample, fit)
            stress = stress or units.check_stress_size(sample)
        return [each for each in (length, energy, forces, stress) if each]
