"""The files of one run, and the lock that keeps other runs away from them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import filelock

from forcefield.analysis.metrics import Errors
from forcefield.errors import InputError
from forcefield.files import remove_scratch_of, write_text
from forcefield.locking import lock, unwritable
from forcefield.yamlfile import format_yaml


@dataclass(frozen=True)
class Outcome:
    model_path: Path
    report_path: Path
    errors: dict[str, Errors]  # by set: "train", "validation" and each test set


class RunFolder:
    """Changes no file until `start`, so a run that fails on its input leaves an earlier one whole."""

    def __init__(self, path: Path, resume: bool, overwrite: bool) -> None:
        self.path, self.resume, self._overwrite = path, resume, overwrite
        self.model, self.state = path / "model.safetensors", path / "state.safetensors"
        self.log, self.events, self.report = path / "log.csv", path / "tensorboard", path / "report.html"
        self._config, self._metrics = path / "config.yaml", path / "metrics.json"
        self._previous = path / "model.previous.safetensors"
        self._files = (self.model, self.state, self._config, self._metrics, self.log, self.report)
        self._lock: filelock.BaseFileLock | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock:
            self._lock.release()

    def claim(self) -> None:
        """Lock the folder if it exists, and check that this run may use it."""
        for place in (self.path, *self.path.parents):
            if place.exists() and not place.is_dir():
                raise InputError(f"output: {place} is a file. Name a folder.")
        if self.path.exists() and not self._lock:
            self._lock = lock(self.path)
        if self.resume and not self.state.exists():
            raise InputError(
                f"{self.path} holds no {self.state.name}, so there is nothing to resume. Check output, or "
                "leave out --resume."
            )
        taken = [each.name for each in self._files if each.exists()]
        if taken and not (self.resume or self._overwrite):
            raise InputError(
                f"{self.path} already holds {', '.join(taken)}. Choose another output, continue the run with "
                "--resume, or replace it with --overwrite (resume=True or overwrite=True in Python)."
            )

    def start(self) -> None:
        """The model of an overwritten run is set aside, and deleted only when this one has finished."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.claim()  # another run may have made the folder while this one read its data
            for each in self._files:
                remove_scratch_of(each)
            if not self.resume:
                self.remove_results()
                if self.model.exists():
                    self.model.replace(self._previous)
                for each in self.events.glob("events.out.tfevents.*"):
                    each.unlink()
                self.state.unlink(missing_ok=True)
        except OSError as error:
            raise unwritable(self.path, error) from error

    @property
    def is_finished(self) -> bool:
        return self._metrics.exists()

    def remove_results(self) -> None:
        """Those that describe the model, which is about to change."""
        self._metrics.unlink(missing_ok=True)
        self.report.unlink(missing_ok=True)

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Its output is the folder that it lies in, so it stays right when that is moved."""
        write_text(self._config, format_yaml({**config, "output": "."}))

    def finish(self, errors: dict[str, Errors]) -> None:
        write_text(self._metrics, json.dumps(errors, indent=2) + "\n")
        self._previous.unlink(missing_ok=True)
