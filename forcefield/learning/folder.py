"""The folder of an active-learning loop, whose files are all that it needs to go on."""

import itertools
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from forcefield.data.frame import Frame
from forcefield.data.reading import read
from forcefield.data.writing import write_frames
from forcefield.errors import InputError, located
from forcefield.learning.jobs import is_same
from forcefield.learning.reference import is_theory
from forcefield.storage.files import replacing, write_text
from forcefield.storage.upgrade import VERSIONS, upgraded

logger = logging.getLogger(__name__)


class Round:
    """Frames are chosen, then labelled one by one, and then a model is trained on all labels so far."""

    def __init__(self, path: Path, number: int) -> None:
        self.path, self.number, self.config, self.run = path, number, path / "train.yaml", path / "run"
        self.model, self._chosen = self.run / "model.safetensors", path / "chosen.xyz"

    @property
    def has_chosen(self) -> bool:
        return self._chosen.exists()

    @property
    def is_labelled(self) -> bool:
        return self.config.exists()

    @property
    def is_trained(self) -> bool:
        return (self.run / "metrics.json").exists()

    def choose(self, frames: Sequence[Frame]) -> None:
        write_frames(self._chosen, frames)

    def chosen(self) -> list[Frame]:
        return read(self._chosen) if self.has_chosen else []

    def job(self, number: int) -> str:
        return f"job-{self.number:02}-{number:05}"

    def waiting(self) -> Iterator[tuple[int, Frame]]:
        for number, frame in enumerate(self.chosen()):
            if not (self.stored_label(number) or self.failure(number).exists()):
                yield number, frame

    def late_name(self, number: int) -> str:
        return f"label-late-{self.job(number)}.xyz"

    def stored_label(self, number: int) -> Path | None:
        """It lies in a later round's folder if it came late."""
        own = self.label(number)
        return own if own.exists() else next(self.path.parent.glob(f"round-*/{self.late_name(number)}"), None)

    def add_label(self, number: int, frame: Frame) -> None:
        write_frames(self.label(number), [frame])

    def add_failure(self, number: int, frame: Frame, reason: str) -> Path:
        write_frames(self.failure(number), [replace(frame, info=frame.info | {"reason": reason})])
        return self.failure(number)

    def labels(self) -> list[Frame]:
        return [frame for path in sorted(self.path.glob("label-*.xyz")) for frame in read(path)]

    def failures(self) -> list[Path]:
        return sorted(self.path.glob("failed-*.xyz"))

    def label(self, number: int) -> Path:
        return self.path / f"label-{number:05}.xyz"

    def failure(self, number: int) -> Path:
        return self.path / f"failed-{number:05}.xyz"


class LoopFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.model, self.labels = path, path / "model.safetensors", path / "labels.xyz"
        self.jobs, self.results, self.properties = path / "jobs", path / "results", path / "properties.html"
        self._header = path / "learn.json"

    def round(self, number: int) -> Round:
        return Round(self.path / f"round-{number:02}", number)

    def _rounds(self) -> list[Round]:
        return [*itertools.takewhile(lambda each: each.path.is_dir(), map(self.round, itertools.count()))]

    def jobs_so_far(self) -> dict[str, tuple[Round, int, Frame]]:
        """By name, with their numbers within their rounds."""
        return {
            this.job(number): (this, number, frame)
            for this in self._rounds()
            for number, frame in enumerate(this.chosen())
        }

    def add_result(self, this: Round, number: int, label: Frame) -> None:
        """A late one joins a round that is yet to be trained, so that the validation labels stay."""
        if path := this.stored_label(number):
            if not is_same(read(path)[0], label):
                logger.warning(
                    "%s replaces the label of %s in later training.", label.origin, this.job(number)
                )
                write_frames(path, [label])
        elif this.is_labelled or this.failure(number).exists():
            last = self._rounds()[-1]
            write_frames(self.round(last.number + last.is_labelled).path / this.late_name(number), [label])
        else:
            this.add_label(number, label)
        this.failure(number).unlink(missing_ok=True)

    @property
    def keeps_cells(self) -> bool:
        """Whether it began in version 1, which explored only the given cells."""
        return self._header.exists() and self._stored({"keeps_cells": False, "settings": {}})["keeps_cells"]

    def open(self, identity: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        """Once there are labels, `identity` must stay, and so must the theory among the `settings`."""
        header = {"format_version": VERSIONS["learning folder"], **identity, "settings": dict(settings)}
        header["keeps_cells"] = self.keeps_cells
        if self._header.exists():
            self._check(self._stored(header), header)
        elif taken := [each.name for each in self.path.iterdir() if not each.name.startswith(".")]:
            raise InputError(f"{self.path} already holds {taken[0]}, but no loop. Choose another output.")
        write_text(self._header, json.dumps(header, indent=2) + "\n")

    def _stored(self, header: Mapping[str, Any]) -> dict[str, Any]:
        try:
            stored = json.loads(self._header.read_bytes())
            with located(self._header):
                stored, _ = upgraded("learning folder", stored, {})
            if stored.pop("has_plain_settings_only", False):  # the others cannot be compared
                given = header["settings"].items()
                lacking = {key: each for key, each in given if _is_new(key, each)}
                stored["settings"] = lacking | stored["settings"]
            return {key: type(value)(stored[key]) for key, value in header.items()}
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._header} is damaged ({error!r}).") from None

    def _check(self, stored: Mapping[str, Any], header: Mapping[str, Any]) -> None:
        """A loop without a label begins anew, unless its jobs are out."""
        count = len([*self.path.glob("round-*/label-*.xyz")])
        if self.labels.exists() and len(read(self.labels)) > count:
            raise InputError(
                f"{self.labels} has labels that the rounds' folders lack. Choose another output."
            )
        if not (count or self.jobs.is_dir()):
            for path in self.path.glob("round-*/*.xyz"):
                path.unlink()
            return
        if changed := [key for key in header if key != "settings" and stored[key] != header[key]]:
            raise InputError(
                f"The loop in {self.path} began with another choice of {' and '.join(changed)}. Undo the "
                "change to go on with it, or choose another output."
            )
        then, now = stored["settings"], header["settings"]
        for key in filter(is_theory, then | now):
            if then.get(key) != now.get(key):
                raise InputError(
                    f"The loop in {self.path} began with another choice of {key} in the reference: "
                    f"{then.get(key)!r}, not {now.get(key)!r}. Undo the change, or choose another output. If "
                    f"it leaves the labels as they are, make it in the settings of {self._header} too."
                )

    def publish(self, model: Path) -> None:
        with replacing(self.model) as scratch:
            scratch.write_bytes(model.read_bytes())


def _is_new(key: str, value: Any) -> bool:
    """Whether version 1 left out this setting: a nested one, a list, or a model's digest."""
    return "." in key or isinstance(value, list) or key == "weights"
