"""Which settings may differ when a run is resumed, and what follows if they do."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

from forcefield.errors import InputError
from forcefield.schema import field_names
from forcefield.training.config import Config
from forcefield.training.fine_tuning import load_parent
from forcefield.training.fingerprints import NEW_RUN
from forcefield.training.state import State

logger = logging.getLogger(__name__)

_FIXED_TRAINING = (
    "batch_size",
    "seed",
    "optimizer",
    "energy_weight",
    "forces_weight",
    "stress_weight",
    "dipole_weight",
    "charges_weight",
)
_FREE_TRAINING = ("minutes", "epochs", "learning_rate", "weight_decay")


def continued(config: Config, state: State) -> Config:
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
    architecture = state.potential.network.architecture
    model = config.model.with_cutoff(architecture.cutoff) if config.model.cutoff_is_open else config.model
    if state.parent:
        inherited = {
            key: getattr(architecture, key) for key in field_names(architecture) if key not in model.stated
        }
        model = dataclasses.replace(model, architecture=dataclasses.replace(model.architecture, **inherited))
    config = dataclasses.replace(config, training=training, model=model)

    then, now = fixed_settings(state.config), fixed_settings(config.as_mapping())
    changes = [f"{key} was {then[key]}, and is now {now[key]}" for key in now if then[key] != now[key]]
    if not _has_same_parent(training.start_from, state):
        changes.append(f"training.start_from was {before['start_from']}, and is now {training.start_from}")
    if changes:
        raise InputError(f"The settings have changed since the run began: {'; '.join(changes)}. {NEW_RUN}")
    _adapt(state, {key: getattr(training, key) for key in _FREE_TRAINING})
    state.potential.backend = model.backend
    return config


def fixed_settings(config: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, those of a resolved config that hold for a whole run. Files are compared by content."""
    data, model, training = config["data"], config["model"], config["training"]
    return {
        "data.validation": "files" if isinstance(data["validation"], list) else data["validation"],
        **{f"data.{key}": data[key] for key in ("reference_energies", "on_error")},
        **{f"model.{key}": value for key, value in model.items() if key not in ("preset", "backend")},
        **{f"training.{key}": training[key] for key in _FIXED_TRAINING},
    }


def _has_same_parent(path: str | None, state: State) -> bool:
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
    return load_parent(Path(path)).record["sha256"] == state.parent["sha256"]


def _adapt(state: State, settings: dict[str, Any]) -> None:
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
