"""From the config's data section to the frames of each set."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from forcefield.data import audit
from forcefield.data.frame import Frame
from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_labelled, usable
from forcefield.data.selection import Selection
from forcefield.data.settings import DataSettings, OnError, Source
from forcefield.data.store import Store, is_store
from forcefield.errors import InputError
from forcefield.training.fingerprints import DataRecord, Fingerprinter

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Datasets:
    train: Selection[Frame]
    validation: Selection[Frame]  # empty if none could be spared
    tests: dict[str, Selection[Frame]]
    isolated_atoms: list[Frame]  # of data.train; they give reference energies, not training steps
    held_out: Selection[Frame]  # the frames of data.train that went to validation
    spanning: Selection[Frame]  # a few frames of `train` whose compositions span those with an energy
    replay: Selection[Frame]  # may be empty
    replay_spanning: Selection[Frame]
    reports: list[audit.Report]  # of every file
    findings: list[audit.Finding]  # that concern several files
    record: DataRecord
    elements: set[str]  # of data.train


class _Files:
    """The audited files of one set. Each mask is [frames]."""

    def __init__(
        self, key: str, sources: Sequence[Source], on_error: OnError, fingerprinter: Fingerprinter
    ) -> None:
        self._key, is_test = key, key.startswith("data.test")
        parts, self.reports = zip(*(_read(key, source, fingerprinter) for source in sources), strict=True)
        self.frames: Selection[Frame] = Selection.join(parts)
        self.kept = np.concatenate(
            [_settle(*each, on_error, is_test) for each in zip(sources, self.reports, strict=True)]
        )
        self.isolated = np.concatenate([each.tally.rows["is_isolated"] for each in self.reports])
        self.instructive = np.concatenate([each.instructive_frames() for each in self.reports])

    def instructive_among(self, marks: np.ndarray) -> np.ndarray:
        marks, key = marks & self.kept, self._key
        if not (marks & self.instructive).any():
            raise InputError(
                f"{key} has no labelled frame with a weight above zero, apart from isolated atoms."
            )
        if idle := (marks & ~self.instructive).sum():
            logger.warning("%s: %d frames have no label or a weight of zero, and are left out.", key, idle)
        return marks & self.instructive

    def spanning(self, marks: np.ndarray) -> Selection[Frame]:
        starts = np.cumsum([0, *(len(each.tally.rows) for each in self.reports)])
        found = [
            start + report.spanning_frames(marks[start:stop])
            for report, start, stop in zip(self.reports, starts, starts[1:], strict=False)
        ]
        return self.frames.take(np.concatenate(found))


def load_datasets(settings: DataSettings, seed: int, earlier: DataRecord | None = None) -> Datasets:
    """With the record of an `earlier` start, the files must be the same, and are split as they were."""
    on_error, fingerprinter = settings.on_error, Fingerprinter(settings, earlier)
    files = _Files("data.train", settings.train, on_error, fingerprinter)
    is_trained_on = files.instructive_among(~files.isolated)
    isolated = [frame for frame in files.frames.take(files.isolated & files.kept) if frame.weight > 0]
    others = {
        name: _Files(f"data.test.{name}", sources, on_error, fingerprinter)
        for name, sources in settings.test.items()
    }
    tests = {name: each.frames.take(each.kept) for name, each in others.items()}
    for name in (name for name, frames in tests.items() if not frames):
        raise InputError(f"Every frame of the test set '{name}' was dropped.")

    is_held_out = np.zeros_like(is_trained_on)
    if isinstance(settings.validation, list):
        own = others["validation"] = _Files("data.validation", settings.validation, on_error, fingerprinter)
        validation = own.frames.take(own.instructive_among(np.ones_like(own.kept)))
        held_out = files.frames.take(is_held_out)
    else:
        if earlier:
            is_held_out[earlier.held_out] = True
        else:
            rng = np.random.default_rng(seed)
            is_held_out[is_trained_on] = split(files.frames.take(is_trained_on), settings.validation, rng)
        is_trained_on &= ~is_held_out
        validation = held_out = files.frames.take(is_held_out)
    train = files.frames.take(is_trained_on)
    if not validation:
        logger.warning(
            "None of the %d frames is held out, so validation uses the training frames and its errors "
            "flatter the model.",
            len(train),
        )
    replay = replay_spanning = train.take(np.arange(0))
    replayed: Sequence[audit.Report] = ()
    if settings.replay:
        old = _Files("data.replay", settings.replay, on_error, fingerprinter)
        marks = old.instructive_among(~old.isolated)
        replay, replay_spanning, replayed = old.frames.take(marks), old.spanning(marks), old.reports

    held_back = [report for each in others.values() for report in each.reports]
    findings = [
        *audit.duplicate_findings(files.reports),
        *audit.leak_findings([*files.reports, *replayed], held_back),
        *audit.offset_findings([*files.reports, *held_back]),
        *audit.coverage_findings(files.reports, settings.reference_energies),
    ]
    for finding in findings:
        logger.warning("%s", finding)
    return Datasets(
        train=train,
        validation=validation,
        tests=tests,
        isolated_atoms=isolated,
        held_out=held_out,
        spanning=files.spanning(is_trained_on),
        replay=replay,
        replay_spanning=replay_spanning,
        reports=[*files.reports, *replayed, *held_back],
        findings=findings,
        record=DataRecord(fingerprinter.files, np.flatnonzero(is_held_out)),
        elements={name for each in files.reports for name in audit.summarize(each.tally)["elements"]},
    )


def split(frames: Selection[Frame], share: float, rng: np.random.Generator) -> np.ndarray:
    """[frames] bool: a random `share` to hold out, rounded down. Each element and state keeps a frame."""
    is_held_out = np.zeros(len(frames), dtype=bool)
    is_held_out[rng.permutation(len(frames))[: int(share * len(frames) + 1e-9)]] = True
    missing = _traits(frames.take(is_held_out))
    for position in np.argsort(is_held_out, kind="stable"):  # the kept frames first
        if not missing:
            break
        if found := missing & _traits([frames[position]]):
            missing -= found
            is_held_out[position] = False
    return is_held_out


def _traits(frames: Iterable[Frame]) -> set[object]:
    return {each for frame in frames for each in (*frame.numbers.tolist(), (frame.charge, frame.spin_excess))}


def _read(key: str, source: Source, fingerprinter: Fingerprinter) -> tuple[Selection[Frame], audit.Report]:
    """A store stays on disk, and any other file is held in memory."""
    path, stream = (
        source.path,
        fingerprinter.watch(key, source.path, iter_labelled(source.path, source.options)),
    )
    if is_store(path):
        report, store = audit.audit(str(path), stream), Store(path, source.options)
        frames = Selection(store.__getitem__, np.arange(len(store)), is_on_disk=True)
    else:
        entries = list(stream)
        report = audit.audit(str(path), entries)
        frames = Selection(lambda key: usable(entries[key]), np.arange(len(entries)), is_on_disk=False)
    logger.info("%s\n%s", path, audit.format_summary(audit.summarize(report.tally)))
    return frames, report


def _settle(source: Source, report: audit.Report, on_error: OnError, is_test: bool) -> np.ndarray:
    """Stop or warn at each finding, and return [frames] bool: those that are kept."""
    given = [f"{key}: {value}" for key, value in source.as_mapping(ReadOptions()).items() if key != "path"]
    hint = (
        f" It was read with {', '.join(given)}; check that first. Each source can have its own options."
        if given
        else ""
    )
    kept = np.ones(len(report.tally.rows), dtype=bool)
    if sum(each.severity == "error" for each in report.findings) > 1 and on_error == "stop":
        logger.warning("%s has several errors. `forcefield check` lists them all.", source.path)
    for finding in report.findings:
        # Dropping a test set's outliers would flatter the model.
        spares = is_test and on_error == "drop" and len(finding.frames) and not finding.is_fatal
        choice: OnError = "ignore" if spares else on_error
        audit.settle(finding, choice, "" if len(finding.frames) else hint)
        if choice == "drop" and finding.severity == "error":
            kept[finding.frames] = False
    return kept
