"""The audit of one set, from the frames of its files to its findings."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from forcefield.data import store
from forcefield.data.audit.conventions import convention_findings
from forcefield.data.audit.finding import Files, Finding, listed
from forcefield.data.audit.frames import frame_findings, virials
from forcefield.data.audit.placeholders import placeholder_findings, without_placeholders
from forcefield.data.audit.statistics import FileStatistics, spanning_frames
from forcefield.data.audit.summary import summarize
from forcefield.data.contacts import chunks
from forcefield.data.evidence.paths import Paths
from forcefield.data.evidence.sample import Reservoir, sample_of
from forcefield.data.frame import Frame
from forcefield.data.reading import Entry
from forcefield.data.record import NO_OPTIONS
from forcefield.data.settings import Source

FEW_FILES = 8  # up to which each is a part of its own
_PART_FRAMES = 10  # the fewest that can show a wrong sign
_UNITS = {"length_unit", "energy_unit", "forces_unit"}
_CAUSES = {  # the reader's options that may have made a fault, which would turn its remedy wrong
    "length_unit": {"length_unit"},
    "force_sign": {"gradients"},
    "stress_sign": {"pressure", "flip_virial"},
    "stress_unit": {"stress_unit", "virial_key", "pressure", *_UNITS},
}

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
    statistics: FileStatistics
    findings: list[Finding]
    summaries: dict[str, dict[str, Any]]  # by file, if they were asked for

    @property
    def file(self) -> str:
        return listed(self.files.names)

    def faulty_frames(self) -> np.ndarray:
        """Those with an error that leaving out a placeholder does not mend."""
        return _faulty(self.findings, len(self.statistics.rows))

    @functools.cached_property
    def placeholders(self) -> dict[str, np.ndarray]:
        """By label, the frames in which it is one."""
        return _placeholders(self.findings, len(self.statistics.rows))

    def cleaned(self, number: int, frame: Frame) -> Frame:
        return without_placeholders(frame, number, self.placeholders)

    def labelled(self, label: str) -> np.ndarray:
        rows, is_placeholder = self.statistics.rows, self.placeholders.get(label, np.False_)
        if label == "forces":
            return rows["has_forces"] & ~(is_placeholder & ~(rows["largest_force"] > 0))
        return ~np.isnan(rows["energy" if label == "energy" else "largest_stress"]) & ~is_placeholder

    def instructive_frames(self) -> np.ndarray:
        """Those with a label and a weight."""
        has_label = self.labelled("energy") | self.labelled("forces") | self.labelled("stress")
        return self.statistics.rows["has_weight"] & has_label

    def spanning_frames(self, allowed: np.ndarray) -> np.ndarray:
        """A few frames that tell as many energies per element apart as all that the mask `allowed` marks."""
        allowed = allowed & self.labelled("energy") & ~self.statistics.rows["is_boxed"]
        return spanning_frames(self.statistics.amounts, allowed)


@dataclass
class _Evidence:
    """What is kept of the frames of a part, or of a whole set."""

    statistics: FileStatistics = field(default_factory=FileStatistics)
    reservoir: Reservoir = field(default_factory=Reservoir)
    paths: Paths = field(default_factory=Paths)

    def add(self, chunk: list[Entry], start: int, rng: np.random.Generator) -> None:
        """`start` is the number within the set of the part's first frame."""
        frames = {
            number: each
            for number, each in enumerate(chunk, start=start + len(self.statistics.rows))
            if isinstance(each, Frame) and each.weight > 0 and not each.is_isolated_atom
        }
        self.statistics.add(chunk)
        self.reservoir.add(zip(rng.random(len(frames)).tolist(), frames, frames.values(), strict=True))
        self.paths.add(frames.values())


def audit(
    sources: Sequence[Source], read: Reader, summaries: bool = False, are_differences: bool = False
) -> Report:
    """Judge the set as if it were one file.

    A wrong unit or sign is also sought in each part, where the rest cannot hide it.
    """
    rng, pooled, by_file = np.random.default_rng(0), _Evidence(), {}
    names: list[str] = []
    starts, parts, accused, misread = [0], [], [], []

    def counted(source: Source, head: list[Entry], rest: Iterator[Entry]) -> Iterator[Entry]:
        if summaries and len(head) < _PART_FRAMES:
            (statistics := FileStatistics()).add(head)
            by_file[source.name] = summarize(statistics)
        names.append(source.name)
        starts.append(starts[-1])
        for entry in itertools.chain(head, rest):
            starts[-1] += 1
            yield entry

    for _, members in itertools.groupby(_with_parts(sources, read), key=lambda each: each[0]):
        first, start, own = len(names), starts[-1], _Evidence()
        for chunk in chunks(entry for member in members for entry in counted(*member[1:])):
            own.add(chunk, start, rng)
        part = Part(names[first:], slice(start, starts[-1]))
        if summaries and len(part.files) == 1:
            by_file[part.files[0]] = summarize(own.statistics)
        found = [] if len(part.files) == len(sources) else _judge(part, own, are_differences)[0]
        parts.append(part)
        accused += found
        misread += [part.frames] * any(each.kind in _UNITS for each in found)
        if first:
            pooled.statistics.extend(own.statistics)
        else:
            pooled.statistics = own.statistics  # a copy would double the memory
        if not found:
            pooled.reservoir.add(own.reservoir.kept)
            pooled.paths.extend(own.paths)

    named = {name for each in accused for name in each.whole_files}
    sound = Part([each for each in names if each not in named], slice(0, starts[-1]))
    whole, single = _judge(sound, pooled, are_differences, misread)
    files = Files(names, np.array(starts[:-1]))
    findings = [*_merged(whole + accused, sources), *(replace(each, files=files) for each in single)]
    findings.sort(key=lambda each: each.severity)
    return Report(files, parts, pooled.statistics, findings, by_file)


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
    part: Part, kept: _Evidence, are_differences: bool, misread: Sequence[slice] = ()
) -> tuple[list[Finding], list[Finding]]:
    """The findings of whole files, and of single frames.

    A wrong unit distorts all that is derived from it, and saying that again would only confuse.
    """
    statistics, rows = kept.statistics, kept.statistics.rows
    drawn = {number - part.frames.start: frame for _, number, frame in kept.reservoir.kept}
    judged = rows["has_weight"] & ~rows["is_broken"] & ~rows["is_isolated"] & ~rows["is_boxed"]
    for frames in misread:
        judged[frames] = False
    with np.errstate(over="ignore", invalid="ignore"):  # from absurd values, which are findings
        single = [*placeholder_findings(rows, judged)]
        placeholders = _placeholders(single, len(rows))
        drawn = {number: without_placeholders(each, number, placeholders) for number, each in drawn.items()}
        sample, energies = sample_of(drawn.values()), judged & ~placeholders.get("energy", np.False_)
        single += frame_findings(statistics, judged, energies, np.median(sample.ratios) if sample else 1.0)
        # A few gross outliers would take over a fit. Many are the sign of a wrong unit.
        if 0 < (faulty := _faulty(single, len(rows))).sum() <= len(rows) / 2:
            sample = sample_of(frame for number, frame in drawn.items() if not faulty[number])
        sizes = virials(rows, judged & ~faulty)
        whole = convention_findings(sample, kept.paths, sizes, are_differences) if sample else []
    if whole and whole[0].kind == "length_unit":
        single = [each for each in single if each.kind == "not_finite" or each.label]
    elif whole and whole[0].kind in _UNITS:
        single = [each for each in single if each.is_fatal or each.label or each.kind == "overlap"]
    return [replace(each, whole_files=part.files) for each in whole], single


def _faulty(findings: Sequence[Finding], frames: int) -> np.ndarray:
    marks = np.zeros(frames, dtype=bool)
    for finding in findings:
        marks[finding.frames] |= finding.severity == "error" and not finding.label
    return marks


def _placeholders(findings: Sequence[Finding], frames: int) -> dict[str, np.ndarray]:
    return {each.label: np.bincount(each.frames, minlength=frames) > 0 for each in findings if each.label}


def _merged(findings: Sequence[Finding], sources: Sequence[Source]) -> Iterator[Finding]:
    """One for all the files that have a fault which one remedy would mend."""
    while findings:
        first, *others = findings
        findings, names, remedies = [], {*first.whole_files}, first.remedies
        for each in others:
            common = [one for one in remedies if one in each.remedies]
            if each.kind == first.kind and (common or not (remedies or each.remedies)):
                names.update(each.whole_files)
                remedies = common
            else:
                findings.append(each)
        accused = {each.name: each.options for each in sources if each.name in names}
        given = next(iter(accused.values())).differing_from(NO_OPTIONS)
        advice = f"Use {remedies[0]}." if remedies else "Look up the source's units and signs."
        if causes := ", ".join(
            f"{key}: {given[key]}" for key in given if key in _CAUSES.get(first.kind, _UNITS)
        ):
            advice = f"It was read with {causes}; check that first. Each source can have its own options."
        elif len(remedies) > 1:
            advice = f"Look up which of these holds for the source, as all fit: {'; '.join(remedies)}."
        if any(name.lower().endswith(store.SUFFIX) for name in accused):
            advice += " For a store, give that to `forcefield convert` with the original data."
        yield replace(first, message=f"{first.message} {advice}", whole_files=[*accused])
