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

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Datasets:
    train: Selection[Frame]
    validation: Selection[Frame]  # empty if none could be spared
    tests: dict[str, Selection[Frame]]
    isolated_atoms: list[Frame]  # of data.train; they give reference energies, not training steps
    held_out: Selection[Frame]  # the frames of data.train that went to validation
    spanning: Selection[Frame]  # a few frames of `train` whose compositions span those with an energy


class _Files:
    """The audited files of one set. Each mask is [frames]."""

    def __init__(self, sources: Sequence[Source], on_error: OnError, is_test: bool = False) -> None:
        parts, self.reports = zip(*map(_read, sources), strict=True)
        self.frames: Selection[Frame] = Selection.join(parts)
        self.kept = np.concatenate(
            [_settle(*each, on_error, is_test) for each in zip(sources, self.reports, strict=True)]
        )
        self.isolated = np.concatenate([each.tally.rows["is_isolated"] for each in self.reports])
        self.instructive = np.concatenate([each.instructive_frames() for each in self.reports])

    def instructive_among(self, marks: np.ndarray, key: str) -> np.ndarray:
        marks = marks & self.kept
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


def load_datasets(settings: DataSettings, rng: np.random.Generator) -> Datasets:
    on_error = settings.on_error
    files = _Files(settings.train, on_error)
    is_trained_on = files.instructive_among(~files.isolated, "data.train")
    isolated = [frame for frame in files.frames.take(files.isolated & files.kept) if frame.weight > 0]
    others = {name: _Files(sources, on_error, is_test=True) for name, sources in settings.test.items()}
    tests = {name: each.frames.take(each.kept) for name, each in others.items()}
    for name in (name for name, frames in tests.items() if not frames):
        raise InputError(f"Every frame of the test set '{name}' was dropped.")

    is_held_out = np.zeros_like(is_trained_on)
    if isinstance(settings.validation, list):
        own = others["validation"] = _Files(settings.validation, on_error)
        validation = own.frames.take(own.instructive_among(np.ones_like(own.kept), "data.validation"))
        held_out = files.frames.take(is_held_out)
    else:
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
    held_back = [report for each in others.values() for report in each.reports]
    for finding in (
        *audit.duplicate_findings(files.reports),
        *audit.leak_findings(files.reports, held_back),
        *audit.offset_findings([*files.reports, *held_back]),
        *audit.coverage_findings(files.reports, settings.reference_energies),
    ):
        logger.warning("%s", finding)
    return Datasets(train, validation, tests, isolated, held_out, files.spanning(is_trained_on))


def split(frames: Selection[Frame], share: float, rng: np.random.Generator) -> np.ndarray:
    """[frames] bool: a random `share` to hold out, rounded down, but never an element's last frame."""
    is_held_out = np.zeros(len(frames), dtype=bool)
    is_held_out[rng.permutation(len(frames))[: int(share * len(frames) + 1e-9)]] = True
    missing = _elements(frames.take(is_held_out))
    for position in np.argsort(is_held_out, kind="stable"):  # the kept frames first
        if not missing:
            break
        if found := missing & _elements([frames[position]]):
            missing -= found
            is_held_out[position] = False
    return is_held_out


def _elements(frames: Iterable[Frame]) -> set[int]:
    return {number for frame in frames for number in frame.numbers.tolist()}


def _read(source: Source) -> tuple[Selection[Frame], audit.Report]:
    """A store stays on disk, and any other file is held in memory."""
    path, stream = source.path, iter_labelled(source.path, source.options)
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
