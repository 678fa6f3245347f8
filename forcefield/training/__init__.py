"""Training a potential from a config."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forcefield.errors import InputError, suggest
from forcefield.training.config import load_config
from forcefield.training.folder import Outcome, RunFolder
from forcefield.training.launch import rank_and_size

__all__ = ["train"]


def train(
    config: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    **unknown: Any,
) -> Outcome:
    """Do what `forcefield train` does, and return the model's path and its errors.

    `overrides` maps dotted keys to values, as in `{"training.minutes": 2}`. Under `torchrun`, every rank
    must make the same call.
    """
    started = time.monotonic()
    for name in unknown:
        known = ["config", "overrides", "resume", "overwrite"]
        raise InputError(f"Unknown argument '{name}'. {suggest(name, known)}")
    if resume and overwrite:
        raise InputError("A run is either resumed or overwritten. Choose one.")
    settings = load_config(Path(config), overrides or {})
    with RunFolder(settings.output, resume, overwrite) as folder:
        if rank_and_size()[0] == 0:
            folder.claim()
        # This imports torch, which a mistake in the config should not wait for.
        from forcefield.training.run import run

        return run(settings, folder, started)
