"""Training a potential from a config."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forcefield.errors import InputError, suggest
from forcefield.training.config import load_config
from forcefield.training.folder import Outcome, RunFolder

__all__ = ["train"]


def train(
    config: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    overwrite: bool = False,
    **unknown: Any,
) -> Outcome:
    """Do what `forcefield train` does, and return the model's path and its errors.

    `overrides` maps dotted keys to values, as in `{"training.minutes": 2}`.
    """
    started = time.monotonic()
    for name in unknown:
        raise InputError(f"Unknown argument '{name}'. {suggest(name, ['config', 'overrides', 'overwrite'])}")
    settings = load_config(Path(config), overrides or {})
    folder = RunFolder(settings.output, overwrite)

    from forcefield.training.run import (
        run,
    )  # imports torch, which a mistake in the config should not wait for

    return run(settings, folder, started)
