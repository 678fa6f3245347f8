"""Resuming a run: which settings may differ, and what follows if they do."""

import logging
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from forcefield.data.properties import LABELS
from forcefield.errors import InputError
from forcefield.model.fitting.references import ReferenceFit
from forcefield.model.potential import Potential
from forcefield.training.config import Config
from forcefield.training.datasets import load_datasets
from forcefield.training.runtime.checkpoint import Checkpoint, Progress
from forcefield.training.runtime.fingerprints import NEW_RUN
from forcefield.training.settings import TrainingSettings
from forcefield.training.setup import Setup, load_parent
from forcefield.training.splits import bounded_sample, prepare

logger = logging.getLogger(__name__)

_FIXED_TRAINING = ("batch_size", "seed", "optimizer", *(f"{name}_weight" for name in LABELS))
_FREE_TRAINING = ("minutes", "epochs", "learning_rate", "weight_decay")


def resumed_setup(config: Config, checkpoint: Checkpoint) -> Setup:
    """What `config` leaves to a rule comes from the `checkpoint`, which follows a new budget or rate."""
    potential, model, training = checkpoint.potential, config.model, config.training
    # A setting that is younger than the run had its default there.
    before = checkpoint.config["training"] = asdict(TrainingSettings()) | checkpoint.config["training"]
    ruled = {key: before[key] for key in ("batch_size", "weight_decay") if getattr(training, key) is None}
    if potential.architecture and model.architecture:
        # The stored network decides its shape, as presets change between releases. Only a new preset counts.
        checkpoint.config["model"] |= asdict(potential.architecture)
        asked = model.asked(by_preset=model.preset != checkpoint.config["model"]["preset"])
        model = model.settled(potential.architecture, **asked)
    elif model.architecture and potential.own_network is None:
        model = model.for_nequix()
    checkpoint.config["model"]["dispersion"] = potential.dispersion or "none"
    if checkpoint.parent:
        model = model.inheriting(potential.dispersion)
    config = replace(config, model=model, training=replace(training, **ruled))

    then, now = fixed_settings(checkpoint.config), fixed_settings(config.as_mapping())
    changed = [key for key in now if key in then and then[key] != now[key]]
    changes = [f"{key} was {then[key]}, and is now {now[key]}" for key in changed]
    if not _has_same_parent(config, checkpoint):
        changes.append(f"training.start_from was {before['start_from']}, and is now {training.start_from}")
    if changes:
        raise InputError(f"The settings have changed since the run began: {'; '.join(changes)}. {NEW_RUN}")
    _adapt(checkpoint.progress, before, asdict(config.training))
    checkpoint.config = config.as_mapping()

    potential.use_backend(model.backend)
    datasets = load_datasets(
        config.data, training.seed, checkpoint.data, training.trained_labels, potential.is_without_priors
    )
    splits = prepare(potential, datasets, bounded_sample(datasets.train))
    references = ReferenceFit(potential, datasets.isolated_atoms, config.data.reference_energies)
    if checkpoint.data.is_of_version_1:  # whose model did not tell which frames had an energy
        references.record_anew(splits.sample, _parent_at_hand(config, checkpoint))
    return Setup(config, datasets, splits.with_shifts(checkpoint.replay_shifts), references, checkpoint)


def fixed_settings(config: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, those of a resolved config that hold for a whole run. Files are compared by content."""
    data, model, training = config["data"], config["model"], config["training"]
    return {
        "data.validation": "files" if isinstance(data["validation"], list) else data["validation"],
        **{f"data.{key}": data[key] for key in ("reference_energies", "on_error") if key in data},
        **{f"model.{key}": value for key, value in model.items() if key not in ("preset", "backend")},
        **{f"training.{key}": training[key] for key in _FIXED_TRAINING},
    }


def _has_same_parent(config: Config, checkpoint: Checkpoint) -> bool:
    """Its file is not needed again, so it may be gone."""
    given = config.parent
    if given is None or checkpoint.parent is None:
        return given is checkpoint.parent
    if isinstance(given, str | Path) and str(given) == checkpoint.config["training"]["start_from"]:
        return True
    if isinstance(given, Path) and not given.exists():
        message = "training.start_from is now %s, which does not exist. Resuming does not need it."
        logger.warning(message, given)
        return True
    return load_parent(config)[0].digest() == checkpoint.parent["sha256"]


def _parent_at_hand(config: Config, checkpoint: Checkpoint) -> Potential | None:
    """None if its file is gone, or holds another model by now."""
    if config.parent and checkpoint.parent:
        with suppress(InputError):
            parent, record = load_parent(config)
            return parent if record["sha256"] == checkpoint.parent["sha256"] else None
    return None


def _adapt(progress: Progress, before: dict[str, Any], now: dict[str, Any]) -> None:
    changed = [key for key in _FREE_TRAINING if now[key] != before[key]]
    for key in changed:
        logger.warning("training.%s was %s, and is now %s.", key, before[key], now[key])
    if "learning_rate" in changed:
        progress.rate_factor = 1.0
    if {"minutes", "epochs"} & {*changed}:
        minutes, epochs = now["minutes"], now["epochs"]
        progress.fraction = min(progress.seconds / 60 / minutes if minutes else progress.epoch / epochs, 1.0)
    if {*changed} - {"weight_decay"}:
        progress.warm_up_again()
