"""Which settings may differ when a run is resumed, and what follows if they do."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from forcefield.data.properties import LABELS
from forcefield.errors import InputError
from forcefield.training.config import Config
from forcefield.training.fine_tuning import load_parent
from forcefield.training.runtime.checkpoint import Checkpoint
from forcefield.training.runtime.fingerprints import NEW_RUN

logger = logging.getLogger(__name__)

_FIXED_TRAINING = ("batch_size", "seed", "optimizer", *(f"{name}_weight" for name in LABELS))
_FREE_TRAINING = ("minutes", "epochs", "learning_rate", "weight_decay")


def continued(config: Config, state: Checkpoint) -> Config:
    """`config`, with what it leaves to a rule taken from `state`. Adapts `state` to a new budget or rate."""
    before = state.config["training"]
    training = dataclasses.replace(
        config.training,
        **{
            key: before[key]
            for key in ("batch_size", "weight_decay")
            if getattr(config.training, key) is None
        },
    )
    model, stored = config.model, state.potential.architecture
    if stored and model.architecture:
        # The stored network decides its shape, as presets change between releases. Only a new preset counts.
        asked = model.stated if model.preset != state.config["model"]["preset"] else model.spelt_out
        shape = dataclasses.replace(stored, **{key: getattr(model.architecture, key) for key in asked})
        model = dataclasses.replace(model, architecture=shape, cutoff_is_open=False)
    config = dataclasses.replace(config, training=training, model=model)

    then, now = fixed_settings(state.config), fixed_settings(config.as_mapping())
    changes = [
        f"{key} was {then[key]}, and is now {now[key]}" for key in now if then.get(key, now[key]) != now[key]
    ]
    if not _has_same_parent(training.start_from, state, config.network):
        changes.append(f"training.start_from was {before['start_from']}, and is now {training.start_from}")
    if changes:
        raise InputError(f"The settings have changed since the run began: {'; '.join(changes)}. {NEW_RUN}")
    _adapt(state, {key: getattr(training, key) for key in _FREE_TRAINING})
    state.potential.use_backend(model.backend)
    return config


def fixed_settings(config: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, those of a resolved config that hold for a whole run. Files are compared by content.

    A run from before a setting existed lacks it.
    """
    data, model, training = config["data"], config["model"], config["training"]
    return {
        "data.validation": "files" if isinstance(data["validation"], list) else data["validation"],
        **{f"data.{key}": data[key] for key in ("reference_energies", "on_error")},
        **{f"model.{key}": value for key, value in model.items() if key not in ("preset", "backend")},
        **{f"training.{key}": training[key] for key in _FIXED_TRAINING if key in training},
    }


def _has_same_parent(path: str | None, state: Checkpoint, network: Any) -> bool:
    """The file is not needed again, so it may be gone."""
    if path is None or state.parent is None:
        return path is None and state.parent is None
    if path == state.config["training"]["start_from"]:
        return True
    if not Path(path).exists():
        logger.warning(
            "training.start_from is now %s, which does not exist. Resuming does not need it.", path
        )
        return True
    return load_parent(Path(path), network).record["sha256"] == state.parent["sha256"]


def _adapt(state: Checkpoint, settings: dict[str, Any]) -> None:
    before, progress = state.config["training"], state.progress
    changed = [key for key, value in settings.items() if value != before[key]]
    for key in changed:
        logger.warning("training.%s was %s, and is now %s.", key, before[key], settings[key])
    if "learning_rate" in changed:
        progress.rate_factor = 1.0
    if {"minutes", "epochs"} & {*changed}:
        minutes, epochs = settings["minutes"], settings["epochs"]
        progress.share = min(progress.seconds / 60 / minutes if minutes else progress.epoch / epochs, 1.0)
    if {*changed} - {"weight_decay"}:
        progress.warm_up_again()
