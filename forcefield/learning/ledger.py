"""The folder of an active-learning loop, whose files are all that it needs to go on. See docs/learning.md."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from forcefield.data.frame import Frame
from forcefield.data.reading import read
from forcefield.data.writing import write_frames
from forcefield.errors import InputError
from forcefield.files import replacing, write_text

VERSION = 1


class Round:
    """Frames are chosen, then labelled one by one, and then a model is trained on all labels so far."""

    def __init__(self, path: Path) -> None:
        self.path, self.config, self.run = path, path / "train.yaml", path / "run"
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

    def waiting(self) -> Iterator[tuple[int, Frame]]:
        for number, frame in enumerate(read(self._chosen)):
            if not (self._label(number).exists() or self._failure(number).exists()):
                yield number, frame

    def add_label(self, number: int, frame: Frame) -> None:
        write_frames(self._label(number), [frame])

    def add_failure(self, number: int, frame: Frame, reason: str) -> Path:
        write_frames(
            self._failure(number), [dataclasses.replace(frame, info=frame.info | {"reason": reason})]
        )
        return self._failure(number)

    def labels(self) -> list[Frame]:
        return [frame for path in sorted(self.path.glob("label-*.xyz")) for frame in read(path)]

    def failures(self) -> list[Path]:
        return sorted(self.path.glob("failed-*.xyz"))

    def _label(self, number: int) -> Path:
        return self.path / f"label-{number:05}.xyz"

    def _failure(self, number: int) -> Path:
        return self.path / f"failed-{number:05}.xyz"


class Ledger:
    def __init__(self, path: Path) -> None:
        self.path, self.model, self.labels = path, path / "model.safetensors", path / "labels.xyz"
        self._header = path / "learn.json"

    def round(self, number: int) -> Round:
        return Round(self.path / f"round-{number:02}")

    def open(self, identity: Mapping[str, Any]) -> None:
        """`identity` is what must stay the same once there are labels."""
        if not self._header.exists():
            if taken := [each.name for each in self.path.iterdir() if not each.name.startswith(".")]:
                raise InputError(f"{self.path} already holds {taken[0]}, but no loop. Choose another output.")
            write_text(self._header, json.dumps({"format_version": VERSION, **identity}, indent=2) + "\n")
        try:
            stored = json.loads(self._header.read_bytes())
            version, changed = (
                stored["format_version"],
                [key for key in identity if stored[key] != identity[key]],
            )
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self._header} is damaged ({error!r}).") from None
        if version != VERSION:
            raise InputError(
                f"{self._header} has format version {version}, but this release reads up to version "
                f"{VERSION}. Upgrade forcefield-kit."
            )
        if changed:
            raise InputError(
                f"The loop in {self.path} began with another choice of {' and '.join(changed)}. Undo the "
                "change to go on with it, or choose another output."
            )

    def publish(self, model: Path) -> None:
        with replacing(self.model) as scratch:
            scratch.write_bytes(model.read_bytes())
