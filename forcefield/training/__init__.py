"""Training a potential from a config."""

import os
import reprlib
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from forcefield.data.options import ReadOptions
from forcefield.errors import InputError, refuse_unknown
from forcefield.storage.files import cleaning_up_on_sigterm
from forcefield.training.config import load_config
from forcefield.training.overrides import by_key
from forcefield.training.runtime.folder import Outcome, RunFolder
from forcefield.training.runtime.launch import rank_and_size

if TYPE_CHECKING:
    from forcefield.model.base import Model


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    network: "Model | None" = None,
    **options: Any,
) -> Outcome:
    """Do what `forcefield train` does, and return the model's path and its errors.

    `config` is a YAML file or the mapping that one would hold. `overrides` maps dotted keys to values, as in
    `{"training.minutes": 2}`, or lists them as the command does. Under `torchrun`, every rank must make the
    same call. A `network` of your own takes the place of the built-in one; a copy of it is trained.
    The `options` are the reader's. A model that is worse than predicting zero raises a `TrainingError`.
    """
    started = time.monotonic()
    refuse_unknown(options, train, ReadOptions)
    for name, flag in {"resume": resume, "overwrite": overwrite}.items():
        if flag not in (True, False, None):
            raise InputError(f"{name} must be True or False, not {reprlib.repr(flag)}.")
    if resume and overwrite:
        raise InputError("A run is either resumed or overwritten. Choose one.")
    changes = by_key(overrides) | {f"data.{name}": each for name, each in options.items()}
    settings = load_config(config, changes, network)
    with cleaning_up_on_sigterm(), RunFolder(settings.output, resume, overwrite, settings.inputs()) as folder:
        if rank_and_size()[0] == 0:
            folder.claim()
        from forcefield.training.run import run  # with torch, which a config's mistake should not wait for

        return run(settings, folder, started)
