"""From the config's data section to the frames of each set."""

import functools
import itertools
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from forcefield.data import audit
from forcefield.data.dataset import Dataset
from forcefield.data.frame import Frame
from forcefield.data.reading import Entry, iter_labelled, said_once, usable
from forcefield.data.settings import DataSettings, OnError, Source
from forcefield.data.store import Store, is_store
from forcefield.errors import InputError
from forcefield.training.runtime.fingerprints import DataRecord, Fingerprinter

logger = logging.getLogger(__name__)

_HANDFUL = 5  # frames


@dataclass(frozen=True)
class Datasets:
    train: Dataset[Frame]
    validation: Dataset[Frame]  # empty if none could be spared
    tests: dict[str, Dataset[Frame]]
    isolated_atoms: list[Frame]  # of data.train; they give reference energies, not training steps
    held_out: Dataset[Frame]  # the frames of data.train that went to validation, or are copies of its frames
    spanning: Dataset[Frame]  # a few frames of `train` whose compositions span those with an energy
    replay: Dataset[Frame]  # may be empty
    replay_spanning: Dataset[Frame]
    reports: list[audit.Report]  # one for each set
    findings: list[audit.Finding]  # that concern several sets
    record: DataRecord
    elements: set[str]  # of data.train


class _Set:
    """The audited files under one key. A store stays on disk, and any other file is held in memory.

    Each mask is [frames].
    """

    def __init__(
        self,
        key: str,
        sources: Sequence[Source],
        on_error: OnError,
        prints: Fingerprinter,
        are_differences: bool,
    ) -> None:
        self._key, parts = key, []

        def read(source: Source) -> Iterable[Entry]:
            source = replace(source, is_of_version_1=prints.is_of_version_1)
            stream = prints.watch(key, source, iter_labelled(source))
            if source.path and is_store(source.path):
                store = Store(source.path, source.options, source.is_of_version_1)
                parts.append(Dataset[Entry](store.__getitem__, np.arange(len(store)), is_on_disk=True))
                return stream
            parts.append(Dataset.of(list(stream)))
            return parts[-1]

        with said_once():
            report = self.report = audit.audit(sources, read, are_differences=are_differences)
        logger.info("%s\n%s", report.file, audit.format_summary(audit.summarize(report.statistics)))
        entries, rows = Dataset.join(parts), report.statistics.rows
        self.frames = Dataset(
            lambda key: report.cleaned(key, usable(entries[key])), np.arange(len(rows)), entries.is_on_disk
        )
        self.kept = _settle(report, on_error, key.startswith("data.test"), prints.is_resumed)
        self.isolated, self.prints, self.is_test = rows["is_isolated"], rows["fingerprint"], rows["is_test"]
        self.instructive = report.instructive_frames()

    def instructive_among(self, marks: np.ndarray) -> np.ndarray:
        marks, key = marks & self.kept, self._key
        if not (marks & self.instructive).any():
            others = "isolated atoms" + " and frames marked set=test" * bool(self.is_test.any())
            raise InputError(f"{key} has no labelled frame with a weight above zero, apart from {others}.")
        if idle := (marks & ~self.instructive).sum():
            logger.warning("%s: %d frames have no label or a weight of zero, and are left out.", key, idle)
        return marks & self.instructive

    def copies_of(self, other: "_Set", marks: np.ndarray) -> np.ndarray:
        return np.isin(self.prints, other.prints[marks])

    def spanning(self, marks: np.ndarray) -> Dataset[Frame]:
        return self.frames.take(self.report.spanning_frames(marks))


def load_datasets(
    settings: DataSettings,
    seed: int,
    earlier: DataRecord | None = None,
    trained: Sequence[str] = (),
    are_differences: bool = False,
    handful_suffices: bool = False,
) -> Datasets:
    """With the record of an `earlier` start, the files must be the same, and are split as they were.

    If a `handful_suffices` for a good model, one of them is spared to calibrate it.
    """
    fingerprinter = Fingerprinter(settings, earlier, trained)
    read = functools.partial(
        _Set, on_error=settings.on_error, prints=fingerprinter, are_differences=are_differences
    )
    files = read("data.train", settings.train)
    is_held_out = np.zeros_like(files.kept)
    is_held_out[earlier.held_out if earlier else files.is_test] = True
    # Frames marked set=test are no test of a run whose record says that it has trained on them.
    is_marked = files.is_test & is_held_out[files.is_test].all()
    is_reserved = files.copies_of(files, is_marked & ~files.isolated) | is_marked
    usable_frames = files.instructive_among(~files.isolated & ~is_reserved)
    isolated = files.frames.take(files.isolated & files.kept & ~is_marked)

    scored = {}
    for name, sources in settings.test.items():
        each = read(f"data.test.{name}", sources)
        if not each.kept.any():
            raise InputError(f"Every frame of the test set '{name}' was dropped.")
        scored[name] = each, each.kept
    others = [each for each, _ in scored.values()]
    if (marks := is_marked & ~files.report.statistics.rows["is_broken"]).any():
        name = "set=test" if "test" in scored else "test"
        logger.info("data.train: the %d frames marked set=test are the test set '%s'.", marks.sum(), name)
        scored[name] = files, marks

    frames, groups = files.frames.take(usable_frames), files.prints[usable_frames]
    if isinstance(settings.validation, list):
        others.append(own := read("data.validation", settings.validation))
        validated = own.instructive_among(np.ones_like(own.kept))
        # Shared frames leave the training set, unless they are most of it.
        shared = usable_frames & files.copies_of(own, validated)
        if shared.sum() > usable_frames.sum() / 2:
            if (rest := validated & ~own.copies_of(files, usable_frames)).any():
                count = (validated ^ rest).sum()
                logger.warning("data.validation: %d frames are trained on, and left out.", count)
                validated = rest
        elif shared.any() and not earlier:
            is_held_out[usable_frames] = _sparing(frames, groups, shared[usable_frames])
            count = is_held_out[usable_frames].sum()
            logger.warning("data.train: %d frames are also in data.validation, and are left out.", count)
    else:
        if not earlier:
            rng = np.random.default_rng(seed)
            chosen = split(frames, groups, settings.validation, rng)
            is_short = handful_suffices and settings.validation and not chosen.any()
            is_held_out[usable_frames] = _typical(frames, groups) if is_short else chosen
        own, validated = files, is_held_out & usable_frames
    is_trained_on = usable_frames & ~is_held_out
    held_out, train = files.frames.take(is_held_out & usable_frames), files.frames.take(is_trained_on)
    validation = held_out if own is files else own.frames.take(validated)
    if not validation:
        logger.warning(
            "None of the %d frames is held out, so validation uses the training frames and its errors "
            "flatter the model.",
            len(train),
        )
    learned, replay = [(files, is_trained_on)], train.take(np.arange(0))
    replay_spanning = replay
    if settings.replay:
        old = read("data.replay", settings.replay)
        marks = old.instructive_among(~old.isolated & ~old.is_test)
        if (unshared := marks & ~old.copies_of(own, validated)).any():
            marks = unshared
        replay, replay_spanning = old.frames.take(marks), old.spanning(marks)
        learned.append((old, marks))

    pairs = itertools.product(learned, [*scored.values(), (own, validated)])
    leaks = (audit.leak_findings(a.report, trained, b.report, marks) for (a, trained), (b, marks) in pairs)
    findings = [
        *audit.repeat_findings(files.report),
        *itertools.chain.from_iterable(leaks),
        *audit.offset_findings([each.report for each in (files, *others)]),
        *audit.coverage_findings(files.report, settings.reference_energies),
    ]
    for finding in findings:
        audit.settle(finding, "ignore" if earlier else settings.on_error)
    return Datasets(
        train=train,
        validation=validation,
        tests={name: each.frames.take(marks) for name, (each, marks) in scored.items()},
        isolated_atoms=[frame for frame in isolated if frame.weight > 0],
        held_out=held_out,
        spanning=files.spanning(is_trained_on),
        replay=replay,
        replay_spanning=replay_spanning,
        reports=[each.report for each in (*(each for each, _ in learned), *others)],
        findings=findings,
        record=DataRecord(fingerprinter.files, np.flatnonzero(is_held_out)),
        elements={*audit.summarize(files.report.statistics)["elements"]},
    )


def split(
    frames: Dataset[Frame], groups: np.ndarray, fraction: float, rng: np.random.Generator
) -> np.ndarray:
    """[frames] bool: a random `fraction` of the `groups` [frames] of copies to hold out, rounded down."""
    firsts = np.sort(np.unique(groups, return_index=True)[1])
    chosen = firsts[rng.permutation(len(firsts))[: int(fraction * len(firsts) + 1e-9)]]
    return _sparing(frames, groups, np.isin(groups, groups[chosen]))


def _typical(frames: Dataset[Frame], groups: np.ndarray) -> np.ndarray:
    """[frames] bool: of a handful, the one with the median forces, as a crystal at rest shows nothing."""
    sizes = [
        0 if each.forces is None else np.abs(each.forces[each.component_weights > 0]).mean()
        for each in frames
    ]
    is_typical = groups == groups[np.argsort(sizes)[len(sizes) // 2]]
    return _sparing(frames, groups, is_typical & (len(np.unique(groups)) >= _HANDFUL))


def _sparing(frames: Dataset[Frame], groups: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
    """`is_held_out` [frames], less the groups that an element or a state needs to keep a frame."""
    missing, needed = _traits(frames.take(is_held_out)), []
    for position in np.argsort(is_held_out, kind="stable"):  # the kept frames first
        if not missing:
            break
        if found := missing & _traits([frames[position]]):
            missing -= found
            needed.append(position)
    return is_held_out & ~np.isin(groups, groups[needed])


def _traits(frames: Iterable[Frame]) -> set[object]:
    return {each for frame in frames for each in (*frame.numbers.tolist(), (frame.charge, frame.spin_excess))}


def _settle(report: audit.Report, on_error: OnError, is_test: bool, has_begun: bool) -> np.ndarray:
    """Stop or warn at each finding, and return [frames] bool: those that are kept."""
    if sum(each.severity == "error" for each in report.findings) > 1 and on_error == "stop":
        logger.warning("%s: there are several errors. `forcefield check` lists them all.", report.file)
    kept = np.ones(len(report.statistics.rows), dtype=bool)
    for finding in report.findings:
        # Dropping a test set's outliers would flatter the model.
        spares = is_test and on_error == "drop" and len(finding.frames) and not finding.is_fatal
        # A run that has begun cannot change `on_error`, and so could never pass a stricter audit.
        is_late = has_begun and not (on_error == "drop" and len(finding.frames))
        choice: OnError = "ignore" if spares or is_late else on_error
        audit.settle(finding, choice)
        if choice == "drop" and finding.severity == "error" and not finding.label:
            kept[finding.frames] = False
    return kept
