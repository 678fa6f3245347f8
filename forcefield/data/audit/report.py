"""The audit of one set, from the frames of its files to its findings."""

import dataclasses
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from forcefield.data import store
from forcefield.data.audit import consistency, units
from forcefield.data.audit.finding import Files, Finding, listed
from forcefield.data.audit.frames import energy_misfits, frame_findings
from forcefield.data.audit.pair_model import PairModel
from forcefield.data.audit.paths import Paths
from forcefield.data.audit.placeholders import placeholder_findings, without_labels
from forcefield.data.audit.sample import Reservoir, Sample, sample_of
from forcefield.data.audit.statistics import FileStatistics, spanning_frames
from forcefield.data.audit.summary import summarize
from forcefield.data.contacts import chunks
from forcefield.data.frame import Frame
from forcefield.data.reading import Entry
from forcefield.data.settings import Source

FEW_FILES = 8  # up to which each is a part of its own
_PART_FRAMES = 10  # the fewest that can show a wrong sign
_SAME_UNIT = 0.3  # of the energy; the closest two units differ by a factor of two
_UNITS = {"length_unit", "energy_unit", "forces_unit"}

Reader = Callable[[Source], Iterable[Entry]]


@dataclass(frozen=True)
class Part:
    """A file, or consecutive small files that belong together."""

    files: list[str]
    frames: slice  # within the set


@dataclass(frozen=True)
class Report:
    """Each mask is [frames]."""

    files: Files
    parts: list[Part]
    tally: FileStatistics
    findings: list[Finding]
    summaries: dict[str, dict[str, Any]]  # by file, if they were asked for

    @property
    def file(self) -> str:
        return listed(self.files.names)

    def faulty_frames(self) -> np.ndarray:
        """Those with an error that leaving out a placeholder does not mend."""
        return _faulty(self.findings, len(self.tally.rows))

    @functools.cached_property
    def placeholders(self) -> dict[str, np.ndarray]:
        """By label, the frames in which it is one."""
        return _placeholders(self.findings, len(self.tally.rows))

    def cleaned(self, number: int, frame: Frame) -> Frame:
        """Without its placeholders."""
        return _cleaned(self.placeholders, number, frame)

    def labelled(self, label: str) -> np.ndarray:
        rows, is_placeholder = self.tally.rows, self.placeholders.get(label, np.False_)
        if label == "forces":
            return rows["has_forces"] & ~(is_placeholder & ~(rows["largest_force"] > 0))
        return ~np.isnan(rows["energy" if label == "energy" else "largest_stress"]) & ~is_placeholder

    def instructive_frames(self) -> np.ndarray:
        """Those with a label and a weight."""
        has_label = self.labelled("energy") | self.labelled("forces") | self.labelled("stress")
        return self.tally.rows["has_weight"] & has_label

    def spanning_frames(self, allowed: np.ndarray) -> np.ndarray:
        """A few frames that tell as many energies per element apart as all that the mask `allowed` marks."""
        tally = self.tally
        return spanning_frames(tally.amounts, allowed & self.labelled("energy") & ~tally.rows["is_boxed"])


def audit(sources: Sequence[Source], read: Reader, summaries: bool = False) -> Report:
    auditor = Auditor(summaries)
    for _ in auditor.watch(sources, read):
        pass
    return auditor.report()


class Auditor:
    """An audit of frames that are on their way to another use.

    It judges the set as if it were one file. A wrong unit or sign is also sought in each part, where the
    rest cannot hide it.
    """

    def __init__(self, summaries: bool = False) -> None:
        self._wants_summaries, self._rng = summaries, np.random.default_rng(0)
        self._summaries: dict[str, dict[str, Any]] = {}
        self._names: list[str] = []
        self._starts = [0]
        self._parts: list[Part] = []
        self._tally, self._lottery, self._paths = FileStatistics(), Reservoir(), Paths()
        self._findings: list[list[Finding]] = []  # of each part; with an error, it is in no lottery or path

    def watch(self, sources: Sequence[Source], read: Reader) -> Iterator[Entry]:
        for _, files in itertools.groupby(_with_parts(sources, read), key=lambda each: each[0]):
            first, start = len(self._names), self._starts[-1]
            tally, lottery, paths = FileStatistics(), Reservoir(), Paths()
            for chunk in chunks(each for file in files for each in self._counted(*file[1:])):
                frames = {
                    number: each
                    for number, each in enumerate(chunk, start=start + len(tally.rows))
                    if isinstance(each, Frame) and each.weight > 0 and not each.is_isolated_atom
                }
                tally.add(chunk)
                lottery.add(zip(self._rng.random(len(frames)).tolist(), frames, frames.values(), strict=True))
                paths.add(frames.values())
                yield from chunk
            part = Part(self._names[first:], slice(start, self._starts[-1]))
            if self._wants_summaries and len(part.files) == 1:
                self._summaries[part.files[0]] = summarize(tally)
            is_all = len(part.files) == len(sources)
            self._add(part, tally, lottery, paths, [] if is_all else _judge(part, tally, lottery, paths)[0])

    def _counted(self, source: Source, head: list[Entry], rest: Iterator[Entry]) -> Iterator[Entry]:
        if self._wants_summaries and len(head) < _PART_FRAMES:
            (tally := FileStatistics()).add(head)
            self._summaries[source.name] = summarize(tally)
        count = 0
        for entry in itertools.chain(head, rest):
            count += 1
            yield entry
        self._names.append(source.name)
        self._starts.append(self._starts[-1] + count)

    def _add(
        self, part: Part, tally: FileStatistics, lottery: Reservoir, paths: Paths, findings: list[Finding]
    ) -> None:
        if self._parts:
            self._tally.extend(tally)
        else:
            self._tally = tally
        self._parts.append(part)
        self._findings.append(findings)
        if not _errors(findings):
            self._lottery.add(lottery.kept)
            self._paths.extend(paths)

    def _confirmed(self) -> Iterator[list[Finding]]:
        """Each part's findings. Its unit of energy is only in doubt if its energies fit those of the rest."""
        rows, misfits = self._tally.rows, None
        if {"energy_unit"} in map(_errors, self._findings):
            is_sound = np.repeat(
                [not _errors(each) for each in self._findings],
                [each.frames.stop - each.frames.start for each in self._parts],
            )
            if is_sound.mean() > 0.5:
                is_sound &= np.isfinite(rows["energy"]) & (rows["atoms"] > 1)
                misfits = energy_misfits(self._tally, is_sound)
        for part, findings in zip(self._parts, self._findings, strict=True):
            fits = False
            if misfits is not None and _errors(findings) == {"energy_unit"}:
                own = rows[part.frames]
                fits = (
                    np.mean(abs(misfits[part.frames] * own["atoms"]) < _SAME_UNIT * abs(own["energy"])) > 0.5
                )
            yield [dataclasses.replace(each, severity="warning") for each in findings] if fits else findings

    def report(self) -> Report:
        of_parts = [*zip(self._parts, self._confirmed(), strict=True)]
        sound = [name for part, findings in of_parts if not _errors(findings) for name in part.files]
        misread = [part.frames for part, findings in of_parts if _errors(findings) & _UNITS]
        everything = Part(sound, slice(0, self._starts[-1]))
        whole, single = _judge(everything, self._tally, self._lottery, self._paths, misread)
        # Among many parts, some look odd by chance.
        is_few = len(of_parts) <= FEW_FILES
        whole += [each for _, found in of_parts for each in found if is_few or each.severity == "error"]
        files = Files(self._names, np.array(self._starts[:-1]))
        findings = _merged(whole, self._names)
        findings += [dataclasses.replace(each, files=files) for each in single]
        findings.sort(key=lambda each: each.severity)
        return Report(files, self._parts, self._tally, findings, self._summaries)


def _with_parts(
    sources: Sequence[Source], read: Reader
) -> Iterator[tuple[int, Source, list[Entry], Iterator[Entry]]]:
    """For each file, the number of its part, its source, its first entries and the rest of them.

    Small files are pooled while they are read alike. Once a pool has frames enough, it takes only files whose
    paths start like its own, up to a number. That tells the globs apart which a shell has expanded.
    """
    part, pooled, prefix, options = 0, 0, "", None
    for source in sources:
        rest, name = iter(read(source)), source.name
        head = [*itertools.islice(rest, _PART_FRAMES)]
        is_small = len(head) < _PART_FRAMES and len(sources) > FEW_FILES
        is_akin = pooled < _PART_FRAMES or name.startswith(prefix.rstrip("0123456789"))
        if not (is_small and is_akin and source.options == options):
            part, pooled, prefix = part + 1, 0, name
        pooled, prefix = pooled + len(head), os.path.commonprefix([prefix, name])  # noqa: RUF071 - of characters
        options = source.options if is_small else None
        yield part, source, head, rest


def _judge(
    part: Part, tally: FileStatistics, lottery: Reservoir, paths: Paths, misread: Sequence[slice] = ()
) -> tuple[list[Finding], list[Finding]]:
    """The findings of whole files, and of single frames.

    A wrong unit distorts all that is derived from it, and saying that again would only confuse.
    """
    rows, drawn = tally.rows, {number - part.frames.start: frame for _, number, frame in lottery.kept}
    judged = rows["has_weight"] & ~rows["is_broken"] & ~rows["is_isolated"] & ~rows["is_boxed"]
    for frames in misread:
        judged[frames] = False
    with np.errstate(over="ignore", invalid="ignore"):  # from absurd values, which are findings
        single = [*placeholder_findings(rows, judged)]
        placeholders = _placeholders(single, len(rows))
        drawn = {number: _cleaned(placeholders, number, frame) for number, frame in drawn.items()}
        sample, energies = sample_of(drawn.values()), judged & ~placeholders.get("energy", np.False_)
        single += frame_findings(tally, judged, energies, 1.0 if sample is None else sample.typical_ratio)
        # A few gross outliers would take over a fit. Many are the sign of a wrong unit.
        if 0 < (faulty := _faulty(single, len(rows))).sum() <= len(rows) / 2:
            sample = sample_of(frame for number, frame in drawn.items() if not faulty[number])
        whole = [] if sample is None else _whole_file_findings(sample, paths)
    if "length_unit" in _errors(whole):
        single = [each for each in single if each.kind == "not_finite" or each.label]
    elif "energy_unit" in _errors(whole):
        single = [each for each in single if each.is_fatal or each.label or each.kind == "overlap"]
    return [dataclasses.replace(each, whole_files=part.files) for each in whole], single


def _whole_file_findings(sample: Sample, paths: Paths) -> list[Finding]:
    model = PairModel(sample)
    fit = model.fit_forces()
    length = units.check_lengths(sample, fit)
    forces = consistency.check_forces(paths.force_factor(), model.misfits())
    sign = -1 if forces and forces.kind == "force_sign" else 1
    energy, stress = None if length else units.check_energies(sample, fit, sign), None
    if forces and forces.kind == "forces_unit" and energy:
        # Two uncertainties make an error, and only the mismatch knows that one label may be right.
        forces, energy = dataclasses.replace(forces, severity="error"), None
    if not (length or (energy and energy.severity == "error")):
        stress = None if forces else consistency.check_stress(paths.stress_factor(), sample, fit)
        stress = stress or units.check_stress_size(sample)
    return [each for each in (length, energy, forces, stress) if each]


def _errors(findings: Sequence[Finding]) -> set[str]:
    return {each.kind for each in findings if each.severity == "error"}


def _faulty(findings: Sequence[Finding], frames: int) -> np.ndarray:
    marks = np.zeros(frames, dtype=bool)
    for finding in findings:
        marks[finding.frames] |= finding.severity == "error" and not finding.label
    return marks


def _placeholders(findings: Sequence[Finding], frames: int) -> dict[str, np.ndarray]:
    return {each.label: np.bincount(each.frames, minlength=frames) > 0 for each in findings if each.label}


def _cleaned(placeholders: dict[str, np.ndarray], number: int, frame: Frame) -> Frame:
    labels = [label for label, marks in placeholders.items() if marks[number]]
    return without_labels(frame, labels) if labels else frame


def _merged(findings: Sequence[Finding], names: Sequence[str]) -> list[Finding]:
    """One for each kind, with all the files that have it. An error makes the warnings needless."""
    merged = []
    for kind in dict.fromkeys(each.kind for each in findings):
        alike = [each for each in findings if each.kind == kind]
        alike = [each for each in alike if each.severity == "error"] or alike
        accused = {name for each in alike for name in each.whole_files}
        message, files = alike[0].message, [name for name in dict.fromkeys(names) if name in accused]
        if any(name.lower().endswith(store.SUFFIX) for name in files):
            message += " For a store, give that to `forcefield convert` with the original data."
        merged.append(dataclasses.replace(alike[0], message=message, whole_files=files))
    return merged
