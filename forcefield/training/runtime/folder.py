"""The files of one run, and the lock that keeps other runs away from them."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forcefield.analysis.metrics import Errors
from forcefield.data.writing import refuse_overwriting
from forcefield.errors import InputError
from forcefield.storage.files import real_path, remove_scratch_of, replacing, write_text
from forcefield.storage.locking import lock, unwritable
from forcefield.storage.yamlfile import format_yaml
from forcefield.training.config import is_written_by_a_run
from forcefield.training.runtime.signals import StopRequest


@dataclass(frozen=True)
class Outcome:
    model_path: Path
    report_path: Path
    errors: dict[str, Errors]  # by set: "train", "validation" and each test set
    verdict: str  # "learned", "rough", "undertrained", "worse", "failed" or "unknown"


class RunFolder(ExitStack):
    """Changes no file until `start`, so a run that fails on its input leaves an earlier one whole.

    At any moment the last finished run's model and report lie beside metrics.json, or else their copies lie
    beside metrics.previous.json.
    """

    def __init__(self, path: Path, resume: bool, overwrite: bool, inputs: Sequence[Path]) -> None:
        super().__init__()
        self.path, self.resume, self._overwrite, self._inputs = path, resume, overwrite, inputs
        self.model, self.checkpoint = path / "model.safetensors", path / "state.safetensors"
        self.log, self.events, self.report = path / "log.csv", path / "tensorboard", path / "report.html"
        self._config, self._metrics = path / "config.yaml", path / "metrics.json"
        self._unfinished = path / "model.unfinished.safetensors"
        self._results = (self.model, self.report, self._metrics)  # in the order of writing
        self._previous = {each: each.with_stem(f"{each.stem}.previous") for each in self._results}
        self._files = (*self._results, self.checkpoint, self.log, self._unfinished, *self._previous.values())
        self._modes: dict[Path, int] = {}  # of files that were removed to be written anew
        self._is_locked = False

    def claim(self) -> None:
        """Lock the folder, if it exists, until the `with` block ends, and check that this run may use it."""
        for place in (self.path, *self.path.parents):
            if place.exists() and not place.is_dir():
                raise InputError(f"output: {place} is a file. Name a folder.")
        if self.path.exists() and not self._is_locked:
            self.callback(lock(self.path).release)
            self._is_locked = True
        if self.resume and not self.checkpoint.exists():
            raise InputError(
                f"{self.path} holds no {self.checkpoint.name}, so there is nothing to resume. Check output, "
                "or leave out --resume."
            )
        taken = [each.name for each in self._files if each.exists()]
        for name in taken:
            try:
                refuse_overwriting(self.path / name, self._inputs)
            except InputError:
                raise InputError(
                    f"The run would replace its own input, {self.path / name}: the config, its data or its "
                    "training.start_from. Choose another output."
                ) from None
        self._config = self._config_path(has_run=bool(taken))
        if taken and not (self.resume or self._overwrite):
            raise InputError(
                f"{self.path} already holds {', '.join(taken)}. Choose another output, continue the run with "
                "--resume, or replace it with --overwrite (resume=True or overwrite=True in Python)."
            )

    def start(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.claim()  # another run may have made the folder while this one read its data
            for each in (*self._files, self._config):
                remove_scratch_of(each)
            for each in (*self._results, self.checkpoint):
                source = each if each.exists() else self._previous.get(each, each)
                if source.exists() and not (self.resume and each.exists()):
                    self._modes[each] = source.stat().st_mode
            if not self.resume:
                self._set_results_aside()
                _remove(
                    *map(real_path, (self.model, self.report, self.checkpoint))
                )  # links are written through
                _remove(self._unfinished, *self.events.glob("events.out.tfevents.*"))
        except OSError as error:
            raise unwritable(self.path, error) from error

    @property
    def is_finished(self) -> bool:
        return self._metrics.exists()

    @property
    def best_model(self) -> Path:
        """Where the best model so far goes."""
        return self._unfinished if self.is_finished else self.model

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Its output is the folder that it lies in, so it stays right when that is moved."""
        write_text(self._config, format_yaml({**config, "output": "."}))

    def restore_modes(self) -> None:
        for each in [*filter(Path.exists, self._modes)]:
            mode = self._modes.pop(each)
            if each.stat().st_mode != mode:
                each.chmod(mode)

    def finish(
        self, save_model: Callable[[Path], None], report: str, errors: dict[str, Errors], has_failed: bool
    ) -> None:
        """A failed run does not cost the results of the one that it was to replace."""
        with StopRequest():
            if self.is_finished:
                self._modes[self._metrics] = self._metrics.stat().st_mode
                self._set_results_aside()
            save_model(self.model)
            write_text(self.report, report)
            write_text(self._metrics, json.dumps(errors, indent=2) + "\n")
            self.restore_modes()
            _remove(*() if has_failed else reversed(self._previous.values()), self._unfinished)

    def _set_results_aside(self) -> None:
        """The model of an unfinished run is kept too, but never in place of an earlier one."""
        if self.is_finished or not self._previous[self.model].exists():
            _remove(*reversed(self._previous.values()))
            for each in filter(Path.exists, self._results):
                with replacing(self._previous[each]) as scratch:
                    shutil.copyfile(each, scratch)
                    with suppress(OSError):  # not every file system has modes
                        shutil.copymode(each, scratch)
            _remove(real_path(self._metrics))

    def _config_path(self, has_run: bool) -> Path:
        """The name that the run has used so far, or else the first that is not a file of the user's own."""
        path = self.path / "config.yaml"
        while (other := path.with_suffix(".resolved.yaml")).exists() or (
            path.exists() and not (has_run and is_written_by_a_run(path))
        ):
            path = other
        return path


def _remove(*paths: Path) -> None:
    for path in filter(Path.is_file, paths):
        path.unlink()
