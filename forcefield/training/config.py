"""A run's config: from a file or a mapping to the checked sections that each package owns."""

import difflib
import functools
import importlib.util
import os
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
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
from forcefield.errors import InputError, as_path, located, suggest
from forcefield.model.pretrained.catalogue import is_name
from forcefield.model.settings import MODEL_KEYS, ModelSettings, model_settings
from forcefield.storage.schema import device_name, field_names, in_lower_case, section
from forcefield.storage.yamlfile import format_yaml, read_yaml
from forcefield.training.overrides import by_key, is_potential, is_text, overridden
from forcefield.training.settings import TrainingSettings, training_settings

SECTIONS = {"data": DATA_KEYS, "model": MODEL_KEYS, "training": field_names(TrainingSettings)}
IN_MEMORY = "<Potential>"  # stands for one as `training.start_from` in what a run writes
_TOP_LEVEL = (*SECTIONS, "device", "output")
_ALL_KEYS = [*_TOP_LEVEL, *(f"{name}.{key}" for name, keys in SECTIONS.items() for key in keys)]


@dataclass(frozen=True)
class Config:
    data: DataSettings
    model: ModelSettings
    training: TrainingSettings
    device: str
    output: Path
    network: Any  # a `Model` of the user's own, or None
    parent: Any  # the path, the name or the `Potential` to start from, or None
    file: Path | None = field(compare=False)

    def as_mapping(self) -> dict[str, Any]:
        """Every setting, in a form that `load_config` reads back from any folder."""
        sections = self.data.as_mapping(), self.model.as_mapping(), asdict(self.training)
        return dict(zip(_TOP_LEVEL, (*sections, self.device, str(self.output)), strict=True))

    def inputs(self) -> list[Path]:
        """The files that a run reads."""
        sets = [self.data.train, self.data.validation, self.data.replay, *self.data.test.values()]
        paths = [source.path for each in sets if isinstance(each, list) for source in each]
        return [each for each in (self.file, *paths, self.parent) if isinstance(each, Path)]


def load_config(config: object, overrides: object, network: Any = None) -> Config:
    """Paths in a file are relative to the file; all others, to the working directory."""
    if not isinstance(config, str | os.PathLike | Mapping):
        raise InputError(f"config must be the path of a YAML file or a mapping, not {reprlib.repr(config)}.")
    changes, file = by_key(overrides), None if isinstance(config, Mapping) else as_path(config, "config")
    folder = file.absolute().parent if file else Path.cwd()
    tree = read_yaml(file, functools.partial(is_text, folder)) if file else config
    if not isinstance(tree, Mapping):
        raise InputError(f"{file} must hold keys and values; at least data.train and output.")
    with located(file or "config"):
        tree = with_lower_case_keys(tree)
        return _build(overridden(tree, changes, _is_resolved(tree)), folder, network, file)


def with_lower_case_keys(given: Mapping[Any, Any]) -> dict[str, Any]:
    """At the top level and within each section."""
    tree = in_lower_case(given, "the config")
    sections = (key for key in SECTIONS if isinstance(tree.get(key), Mapping))
    return tree | {key: in_lower_case(tree[key], key) for key in sections}


def _build(tree: dict[str, Any], folder: Path, network: Any, file: Path | None) -> Config:
    _check_keys(tree)
    if tree.get("output") is None:
        raise InputError("output is missing. Name the folder for the model, such as runs/first.")
    training = section(tree.get("training"), "training", SECTIONS["training"])
    parent: Any = training.get("start_from")
    if is_potential(parent):
        training["start_from"], network = IN_MEMORY, parent.own_network if network is None else network
    elif parent is not None:
        name = parent.value if isinstance(parent, Anchored) else parent
        parent = name if is_name(name) else resolve_path(parent, folder, "training.start_from")
        training["start_from"] = str(parent)
    model = model_settings(tree.get("model"), network is not None)
    settings = training_settings(training, network is not None)
    device, output = device_name(tree.get("device", "auto")), resolve_path(tree["output"], folder, "output")
    data = data_settings(tree.get("data"), folder)
    if data.replay and parent is None:
        remedy = "Set training.start_from, or list these files under data.train."
        raise InputError(f"data.replay is for fine-tuning. {remedy}")
    if settings.tensorboard and not importlib.util.find_spec("tensorboard"):
        raise InputError("training.tensorboard needs an extra: pip install tensorboard")
    return Config(data, model, settings, device, output, network, parent, file)


def _check_keys(tree: dict[str, Any]) -> None:
    inner = [f"{name}.{key}" for name in SECTIONS if isinstance(tree.get(name), dict) for key in tree[name]]
    for key in [*(key for key in tree if key not in _TOP_LEVEL), *(k for k in inner if k not in _ALL_KEYS)]:
        name, _, leaf = key.rpartition(".")
        if key in _ALL_KEYS:
            raise InputError(f"'{key}' is written as one key. Indent '{leaf}:' on a line below '{name}:'.")
        # A key at the wrong depth is best recognised by its last part.
        by_leaf = {known.rpartition(".")[2]: known for known in _ALL_KEYS}
        nearest = [by_leaf[each] for each in difflib.get_close_matches(leaf, by_leaf, n=1)]
        advice = f"Did you mean '{nearest[0]}'?" if nearest else suggest(key, SECTIONS.get(name, _TOP_LEVEL))
        raise InputError(f"Unknown key '{key}'. {advice}")


def is_written_by_a_run(path: Path) -> bool:
    """Whether the file is as `Config.as_mapping` gives it, with no comment added."""
    with suppress(InputError):
        tree = read_yaml(path)
        return _is_resolved(tree) and path.read_bytes().count(b"#") == format_yaml(tree).count("#")
    return False


def _is_resolved(tree: Any) -> bool:
    if not (isinstance(tree, dict) and tuple(tree) == _TOP_LEVEL and isinstance(tree["data"], dict)):
        return False
    return tree["output"] == "." and tuple(tree["data"])[: len(SOURCE_KEYS)] == SOURCE_KEYS
