"""The files of one run."""

import csv
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forcefield.analysis.metrics import Errors
from forcefield.errors import InputError
from forcefield.files import write_text
from forcefield.yamlfile import format_yaml


@dataclass(frozen=True)
class Outcome:
    model_path: Path
    errors: dict[str, Errors]  # by set: "train", "validation" and each test set


class RunFolder:
    """Touches nothing until `start`, so a run that fails on its input leaves an earlier one whole."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path = path
        self.model, self._config = path / "model.safetensors", path / "config.yaml"
        self._metrics, self._log = path / "metrics.json", path / "log.csv"
        self._previous = path / "model.previous.safetensors"
        for place in (path, *path.parents):
            if place.exists() and not place.is_dir():
                raise InputError(f"output: {place} is a file. Name a folder.")
        taken = [each.name for each in (self.model, self._config, self._metrics, self._log) if each.exists()]
        if taken and not overwrite:
            raise InputError(
                f"{path} already holds {', '.join(taken)}. Choose another output, or replace the run with "
                "--overwrite (overwrite=True in Python)."
            )

    def start(self, config: Mapping[str, Any]) -> None:
        """An earlier model is set aside, and deleted only when this run has finished."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            if self.model.exists():
                self.model.replace(self._previous)
            write_text(self._config, format_yaml(config))
            self._metrics.unlink(missing_ok=True)
            write_text(self._log, "")
        except OSError as error:
            raise InputError(f"output: {self.path} cannot be written: {error.strerror}.") from error

    def log_epoch(self, row: Mapping[str, float | None]) -> None:
        with self._log.open("a", newline="", encoding="utf-8") as file:
            writer = csv.writer(file, lineterminator="\n")
            if file.tell() == 0:
                writer.writerow(row)
            writer.writerow(f"{value:.6g}" if isinstance(value, float) else value for value in row.values())

    def finish(self, errors: dict[str, Errors]) -> Outcome:
        write_text(self._metrics, json.dumps(errors, indent=2) + "\n")
        self._previous.unlink(missing_ok=True)
        return Outcome(self.model, errors)
