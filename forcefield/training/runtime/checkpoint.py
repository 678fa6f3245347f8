"""All that a run needs to go on after a stop, and the file that holds it. See docs/file-formats.md."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from forcefield.model.base import Model
from forcefield.model.potential import Potential
from forcefield.storage.schema import STRICT, build
from forcefield.storage.tensorfile import Contents, Format, prefixed
from forcefield.training.runtime.fingerprints import DataRecord, Fingerprint

FORMAT = Format("run state", key="forcefield_state")
NO_LOSS = 1e299  # stands for one that is not finite, which JSON cannot hold


@pydantic.dataclasses.dataclass(config=STRICT | {"allow_inf_nan": False})
class Progress:
    """How far a run has come. The seed and the epoch fix the order of the frames."""

    steps: int = 0
    epoch: int = 0  # the one under way, from 1
    position: int = 0  # how many of its frames have been used
    fraction: float = 0.0  # of the budget
    seconds: float = 0.0  # of all commands so far

    # Since the last validation.
    round_steps: int = 0
    round_skips: int = 0
    round_loss: float = 0.0  # the sum over the steps that were not skipped

    best_epoch: int = 0  # none yet
    best_loss: float | None = None  # the validation loss to beat
    first_loss: float | None = None  # that before the first step
    log_bytes: int = 0

    # Where the present warm-up began.
    warm_steps: int = 0
    warm_fraction: float = 0.0

    rate_factor: float = 1.0
    skips: int = 0
    skips_in_a_row: int = 0
    rollbacks: int = 0  # since the best epoch

    def warm_up_again(self) -> None:
        self.warm_steps, self.warm_fraction = self.steps, self.fraction


@dataclass(eq=False)
class Checkpoint:
    potential: Potential  # with the latest weights
    config: dict[str, Any]  # resolved
    data: DataRecord
    parent: dict[str, Any] | None  # of the model that is being fine-tuned
    replay_shifts: Any = None  # [elements] eV per atom, added to the energies of data.replay
    progress: Progress = field(default_factory=Progress)
    trainer: dict[str, np.ndarray] = field(default_factory=dict)  # the best weights, the optimiser's arrays
    log: bytearray = field(default_factory=bytearray)  # the text of log.csv

    @property
    def is_new(self) -> np.ndarray:
        """[elements + states] bool: those that the parent, if any, lacks."""
        parent = self.parent or {"elements": [], "states": 0}
        is_new_state = np.arange(len(self.potential.statistics.states)) >= parent["states"]
        return np.concatenate([~np.isin(self.potential.elements, parent["elements"]), is_new_state])

    def contents(self) -> Contents:
        model = self.potential.contents()
        progress = {key.replace("fraction", "share"): each for key, each in asdict(self.progress).items()}
        header = {
            "model": model.header,
            "config": self.config,
            "files": {key: [*map(asdict, each)] for key, each in self.data.files.items()},
            "parent": self.parent,
            "progress": progress,
        }
        arrays = {"held_out": self.data.held_out, "replay_shifts": self.replay_shifts}
        arrays["log"] = np.array(self.log, np.uint8)
        return Contents(header, arrays | prefixed("model", model.arrays) | prefixed("trainer", self.trainer))

    @classmethod
    def of(cls, contents: Contents, path: Path, network: Model | None = None) -> "Checkpoint":
        with FORMAT.interpreting(path):
            header, arrays = contents = FORMAT.upgraded(contents)
            files = {key: [Fingerprint(**one) for one in each] for key, each in header["files"].items()}
            progress = {key.replace("share", "fraction"): each for key, each in header["progress"].items()}
            return cls(
                potential=Potential.of(Contents(header["model"], contents.part("model")), network),
                config={name: dict(header["config"][name]) for name in ("data", "model", "training")},
                data=DataRecord(files, arrays["held_out"]),
                parent=header["parent"],
                replay_shifts=arrays["replay_shifts"],
                progress=build(Progress, progress, "progress"),
                trainer=contents.part("trainer"),
                log=bytearray(arrays["log"]),
            )
