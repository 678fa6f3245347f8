"""A run's config: one file, the overrides on top of it, and the sections that each package owns."""

import dataclasses
import difflib
import importlib.util
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forcefield.data.settings import (
    DATA_KEYS,
    SOURCE_KEYS,
    Anchored,
    DataSettings,
    data_settings,
    resolve_path,
)
from forcefield.errors import InputError, located, suggest
from forcefield.model.settings import MODEL_KEYS, PRESET_KEYS, ModelSettings, model_settings
from forcefield.schema import device_name, field_names, in_lower_case
from forcefield.training.settings import TrainingSettings, training_settings
from forcefield.yamlfile import parse_yaml, read_yaml

logger = logging.getLogger(__name__)

SECTIONS = {"data": DATA_KEYS, "model": MODEL_KEYS, "training": tuple(field_names(TrainingSettings))}
_TOP_LEVEL = (*SECTIONS, "device", "output")
_ALL_KEYS = [*_TOP_LEVEL, *(f"{name}.{key}" for name, keys in SECTIONS.items() for key in keys)]
_PATH_KEYS = ("output", "training.start_from")
_OTHER_BUDGET = {"training.minutes": "epochs", "training.epochs": "minutes"}
_DEFAULTS_SET_BY = {
    "model.preset": PRESET_KEYS,
    "training.optimizer": ("learning_rate",),
    "training.start_from": ("learning_rate", "weight_decay"),
}


@dataclass(frozen=True)
class Config:
    data: DataSettings
    model: ModelSettings
    training: TrainingSettings
    device: str
    output: Path

    def as_mapping(self) -> dict[str, Any]:
        """Every setting, in a form that `load_config` reads back from any folder."""
        return {
            "data": self.data.as_mapping(),
            "model": self.model.as_mapping(),
            "training": dataclasses.asdict(self.training),
            "device": self.device,
            "output": str(self.output),
        }


def parse_override(text: str) -> tuple[str, Any]:
    """The dotted key and the value of `KEY=VALUE`."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise InputError(f"'{text}' is not of the form KEY=VALUE, such as training.minutes=2.")
    # The name of a folder stays text even if it looks like a number.
    return key, value if key.lower() == "output" else parse_yaml(value, f"the value of {key}")


def load_config(path: Path, overrides: Mapping[str, Any]) -> Config:
    """Paths in the file are relative to the file; those in `overrides`, to the working directory."""
    tree = read_yaml(path)
    if not isinstance(tree, dict):
        raise InputError(f"{path} must hold keys and values; at least data.train and output.")
    with located(path):
        tree = in_lower_case(tree, "the file")
        tree |= {
            name: in_lower_case(tree[name], name) for name in SECTIONS if isinstance(tree.get(name), dict)
        }
        return _build(_overridden(tree, overrides), path.absolute().parent)


def _build(tree: dict[str, Any], folder: Path) -> Config:
    _check_keys(tree)
    if tree.get("output") is None:
        raise InputError("output is missing. Name the folder for the model, such as runs/first.")
    config = Config(
        model=model_settings(tree.get("model")),
        training=training_settings(_with_model_path(tree.get("training"), folder)),
        device=device_name(tree.get("device", "auto")),
        output=resolve_path(tree["output"], folder, "output"),
        data=data_settings(tree.get("data"), folder),
    )
    if config.data.replay and not config.training.start_from:
        raise InputError(
            "data.replay is for fine-tuning. Set training.start_from, or list these files under data.train."
        )
    parent = Path(config.training.start_from).resolve() if config.training.start_from else None
    if parent and parent.parent == config.output.resolve() and parent.name.startswith("model."):
        raise InputError(
            f"The run would replace its own training.start_from, {parent}. Choose another output."
        )
    if config.training.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError("training.tensorboard needs an extra: pip install tensorboard")
    return config


def _with_model_path(training: Any, folder: Path) -> Any:
    if not isinstance(training, Mapping) or training.get("start_from") is None:
        return training
    return {
        **training,
        "start_from": str(resolve_path(training["start_from"], folder, "training.start_from")),
    }


def _check_keys(tree: dict[str, Any]) -> None:
    unknown = [str(key) for key in tree if key not in _TOP_LEVEL]
    for name, keys in SECTIONS.items():
        if isinstance(tree.get(name), Mapping):
            unknown += [f"{name}.{key}" for key in tree[name] if key not in keys]
    if not unknown:
        return
    key = unknown[0]
    if key in _ALL_KEYS:
        name, _, leaf = key.partition(".")
        raise InputError(f"'{key}' is written as one key. Indent '{leaf}:' on a line below '{name}:'.")
    # A key at the wrong depth is best recognised by its last part.
    by_leaf = {known.rpartition(".")[2]: known for known in _ALL_KEYS}
    nearest = difflib.get_close_matches(key.rpartition(".")[2].lower(), by_leaf, n=1)
    siblings = SECTIONS.get(key.rpartition(".")[0], _TOP_LEVEL)
    advice = f"Did you mean '{by_leaf[nearest[0]]}'?" if nearest else suggest(key, siblings)
    raise InputError(f"Unknown key '{key}'. {advice}")


def _known_part_in_lower_case(key: str) -> str:
    """Deeper parts may be the user's own names."""
    parts = key.split(".")
    return ".".join([*map(str.lower, parts[:2]), *parts[2:]])


def _overridden(tree: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    overrides = {_known_part_in_lower_case(key): value for key, value in overrides.items()}
    for key, value in overrides.items():
        *parents, leaf = parts = key.split(".")
        if key in SECTIONS:
            raise InputError(f"'{key}' is a section. Override its keys one by one, as {key}.KEY=VALUE.")
        branch = tree
        for depth, parent in enumerate(parents, start=1):
            child = branch.get(parent)
            if (
                parts[0] == "data"
                and depth == 2
                and parent in ("train", "validation", "replay")
                and isinstance(child, str)
            ):
                child = {"path": child}
            if not isinstance(child, dict | None):
                raise InputError(f"{key} cannot be set, because {'.'.join(parents[:depth])} holds no keys.")
            branch[parent] = dict(child or {})  # a copy, as an alias may share `child` with another key
            branch = branch[parent]
        kept = [each for each in _DEFAULTS_SET_BY.get(key, ()) if branch.get(each) is not None]
        if kept := [f"{parts[0]}.{each}" for each in kept if f"{parts[0]}.{each}" not in overrides]:
            logger.warning("%s changes only defaults, and the file's %s still apply.", key, ", ".join(kept))
        names_files = key in _PATH_KEYS or (parts[0] == "data" and parts[1] in SOURCE_KEYS)
        branch[leaf] = Anchored(value, Path.cwd()) if names_files and value is not None else value
        if key in _OTHER_BUDGET and value is not None and f"training.{_OTHER_BUDGET[key]}" not in overrides:
            branch.pop(_OTHER_BUDGET[key], None)
    return tree
