"""Training a potential from a config."""

import os
import reprlib
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forcefield.errors import InputError, suggest
from forcefield.storage.files import cleaning_up_on_sigterm
from forcefield.training.config import load_config, parse_override
from forcefield.training.runtime.folder import Outcome, RunFolder
from forcefield.training.runtime.launch import rank_and_size

if TYPE_CHECKING:
    from forcefield.model.base import Model

__all__ = ["train"]


def train(
    config: str | os.PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | Sequence[str] | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    network: "Model | None" = None,
    **unknown: Any,
) -> Outcome:
    """Do what `forcefield train` does, and return the model's path and its errors.

    `config` is a YAML file or the mapping that one would hold. `overrides` maps dotted keys to values, as in
    `{"training.minutes": 2}`, or lists them as the command does. Under `torchrun`, every rank must make the
    same call. A `network` of your own takes the place of the built-in one; a copy of it is trained.
    """
    started = time.monotonic()
    for name in unknown:
        known = ["config", "overrides", "resume", "overwrite", "network"]
        raise InputError(f"Unknown argument '{name}'. {suggest(name, known)}")
    for name, flag in {"resume": resume, "overwrite": overwrite}.items():
        if flag not in (True, False, None):
            raise InputError(f"{name} must be True or False, not {reprlib.repr(flag)}.")
    if resume and overwrite:
        raise InputError("A run is either resumed or overwritten. Choose one.")
    if not isinstance(config, str | os.PathLike | Mapping):
        raise InputError(f"config must be the path of a YAML file or a mapping, not {reprlib.repr(config)}.")
    files = [] if isinstance(config, Mapping) else [Path(config)]
    settings = load_config(
        config if isinstance(config, Mapping) else files[0], _as_mapping(overrides), network
    )
    folder = RunFolder(settings.output, resume, overwrite, [*files, *settings.inputs()])
    with cleaning_up_on_sigterm(), folder:
        if rank_and_size()[0] == 0:
            folder.claim()
        # This imports torch, which a mistake in the config should not wait for.
        from forcefield.training.run import run

        return run(settings, folder, started)


def _as_mapping(overrides: Any) -> Mapping[str, Any]:
    if overrides is None:
        return {}
    if not (isinstance(overrides, Mapping | list | tuple) and all(isinstance(key, str) for key in overrides)):
        raise InputError(
            "overrides must be like {'training.minutes': 2} or ['training.minutes=2'], "
            f"not {reprlib.repr(overrides)}."
        )
    return overrides if isinstance(overrides, Mapping) else dict(map(parse_override, overrides))
