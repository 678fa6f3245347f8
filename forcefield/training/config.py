"""A run's config: one file, the overrides on top of it, and the sections that each package owns."""

import dataclasses
import difflib
import functools
import importlib.util
import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forcefield.data.options import ReadOptions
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
from forcefield.storage.schema import device_name, field_names, in_lower_case
from forcefield.storage.yamlfile import format_yaml, parse_yaml, read_yaml
from forcefield.training.settings import TrainingSettings, training_settings

logger = logging.getLogger(__name__)

SECTIONS = {"data": DATA_KEYS, "model": MODEL_KEYS, "training": tuple(field_names(TrainingSettings))}
_TOP_LEVEL = (*SECTIONS, "device", "output")
_ALL_KEYS = [*_TOP_LEVEL, *(f"{name}.{key}" for name, keys in SECTIONS.items() for key in keys)]
_PATH_KEYS = ("output", "training.start_from", *(f"data.{key}" for key in SOURCE_KEYS))
_OPTIONS = dataclasses.asdict(ReadOptions())
_SET_DEFAULTS = {"model.preset", "training.optimizer", "training.start_from"}
_OTHER_BUDGET = {"training.minutes": "epochs", "training.epochs": "minutes"}


@dataclass(frozen=True)
class Config:
    data: DataSettings
    model: ModelSettings
    training: TrainingSettings
    device: str
    output: Path
    network: Any = None  # a `Model` of the user's own

    def as_mapping(self) -> dict[str, Any]:
        """Every setting, in a form that `load_config` reads back from any folder."""
        return {
            "data": self.data.as_mapping(),
            "model": self.model.as_mapping(),
            "training": dataclasses.asdict(self.training),
            "device": self.device,
            "output": str(self.output),
        }

    def inputs(self) -> list[Path]:
        """The data files and the model to start from."""
        data, parent = self.data, self.training.start_from
        sets = [data.train, data.validation, data.replay, *data.test.values()]
        paths = [source.path for each in sets if isinstance(each, list) for source in each if source.path]
        return [*paths, Path(parent)] if parent else paths


def parse_override(text: str) -> tuple[str, Any]:
    """The dotted key and the value of `KEY=VALUE`. A path or a name is taken whole."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise InputError(f"'{text}' is not of the form KEY=VALUE, such as training.minutes=2.")
    keys, folder = _parts(key), Path.cwd()
    parse = functools.partial(
        parse_yaml, value, f"the value of {key}", lambda inner, each: _is_text(folder, keys + inner, each)
    )
    if keys == ("output",):
        return key, value
    if not _is_text(folder, keys, value):
        return key, value if "#" in value else parse()
    if value[:1] + value[-1:] in ("[]", "{}", '""', "''") and not os.path.lexists(value):
        with suppress(InputError):  # a pattern such as [ab]_[12] is no list
            return key, parse()
    return key, value


def load_config(
    config: Path | Mapping[str, Any], overrides: Mapping[str, Any], network: Any = None
) -> Config:
    """Paths in a file are relative to the file; all others, to the working directory."""
    name, folder, tree = "config", Path.cwd(), config
    if isinstance(config, Path):
        name, folder = str(config), config.absolute().parent
        tree = read_yaml(config, functools.partial(_is_text, folder))
    if not isinstance(tree, Mapping):
        raise InputError(f"{name} must hold keys and values; at least data.train and output.")
    with located(name):
        tree = in_lower_case(tree, "the config")
        tree |= {key: in_lower_case(tree[key], key) for key in SECTIONS if isinstance(tree.get(key), Mapping)}
        overrides = {".".join(_parts(key)): value for key, value in overrides.items()}
        changed = _overridden(tree, overrides)
        _drop_outdated_defaults(tree, changed, overrides)
        return _build(changed, folder, network)


def is_written_by_a_run(path: Path) -> bool:
    """Whether the file is as `Config.as_mapping` gives it, with no comment added."""
    with suppress(InputError):
        tree = read_yaml(path)
        return _is_resolved(tree) and path.read_bytes().count(b"#") == format_yaml(tree).count("#")
    return False


def _is_resolved(tree: Any) -> bool:
    return (
        isinstance(tree, dict)
        and tuple(tree) == _TOP_LEVEL
        and tree["output"] == "."
        and isinstance(tree["data"], dict)
        and tuple(tree["data"])[: len(SOURCE_KEYS)] == SOURCE_KEYS
    )


def _is_text(folder: Path, keys: tuple[str, ...], spelling: str) -> bool:
    """Paths and names are text even where they look like a number, a boolean or null."""
    keys = tuple(map(str.lower, keys))
    key, last = ".".join(keys[:2]), "".join(keys[-1:])
    if key not in _PATH_KEYS and key.removeprefix("data.") not in _OPTIONS:
        return False
    if spelling in ("", "~", "null", "Null", "NULL"):
        return bool(spelling) and len(keys) > 2 and last not in _OPTIONS
    if _OPTIONS.get(last) is False and spelling.lower() in ("true", "false"):
        return False
    if keys == ("data", "validation") and re.fullmatch(r"[-+]?[0-9.]+([eEdD][-+]?[0-9]+)?", spelling):
        is_share = re.fullmatch(r"0|0?\.[0-9]+|.*[eEdD]-[0-9]+", spelling)
        return not is_share and os.path.lexists(folder / spelling)
    return True


def _build(tree: dict[str, Any], folder: Path, network: Any) -> Config:
    _check_keys(tree)
    if tree.get("output") is None:
        raise InputError("output is missing. Name the folder for the model, such as runs/first.")
    config = Config(
        model=model_settings(tree.get("model"), network is not None),
        training=training_settings(_with_model_path(tree.get("training"), folder), network is not None),
        device=device_name(tree.get("device", "auto")),
        output=resolve_path(tree["output"], folder, "output"),
        data=data_settings(tree.get("data"), folder),
        network=network,
    )
    if config.data.replay and not config.training.start_from:
        raise InputError(
            "data.replay is for fine-tuning. Set training.start_from, or list these files under data.train."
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


def _parts(key: str) -> tuple[str, ...]:
    """Those of a dotted key. The name of a test set is one part, and keeps its letter case."""
    parts = key.split(".")
    known, rest = [*map(str.lower, parts[:2])], parts[2:]
    if known == ["data", "test"] and len(rest) > 1:
        rest = [".".join(rest[:-1]), rest[-1]] if _is_of_source(rest[-1]) else [".".join(rest)]
    return (*known, *rest)


def _is_of_source(key: str) -> bool:
    return key.lower() in ("path", *_OPTIONS)


def _overridden(tree: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    tree = dict(tree)
    for key, value in overrides.items():
        *parents, leaf = parts = _parts(key)
        if key in SECTIONS:
            raise InputError(f"'{key}' is a section. Override its keys one by one, as {key}.KEY=VALUE.")
        branch, names_files = tree, ".".join(parts[:2]) in _PATH_KEYS
        for depth, parent in enumerate(parents, start=1):
            child = branch.get(parent)
            if isinstance(child, Anchored) and isinstance(child.value, Mapping):  # an earlier override
                child = {name: Anchored(each, child.folder) for name, each in child.value.items()}
            is_source = names_files and parts[0] == "data" and depth == len(parents) and _is_of_source(leaf)
            if is_source and not isinstance(child, Mapping | None):
                child = {"path": child}
            if not isinstance(child, Mapping | None):
                raise InputError(f"{key} cannot be set, because {'.'.join(parents[:depth])} holds no keys.")
            branch[parent] = dict(child or {})  # a copy, as an alias may share `child` with another key
            branch = branch[parent]
        branch[leaf] = Anchored(value, Path.cwd()) if names_files and value is not None else value
        if key in _OTHER_BUDGET and value is not None and f"training.{_OTHER_BUDGET[key]}" not in overrides:
            branch.pop(_OTHER_BUDGET[key], None)
    return tree


def _drop_outdated_defaults(
    given: dict[str, Any], tree: dict[str, Any], overrides: Mapping[str, Any]
) -> None:
    """A config may state a setting and spell out the defaults that follow from it, as a run's own does."""
    old, new = _defaults(given), _defaults(tree)
    moved = [key for key in old if key in new and old[key] != new[key] and key not in overrides]
    kept = []
    for key in moved:
        name, _, leaf = key.partition(".")
        is_stated = any(f"{name}.{each}" in {*overrides} & _SET_DEFAULTS for each in given.get(name) or ())
        if is_stated and tree[name].get(leaf) == old[key]:
            del tree[name][leaf]
            if leaf == "learning_rate" and _is_resolved(given) and "training.weight_decay" not in overrides:
                tree[name].pop("weight_decay", None)  # its rule divides by the rate
        elif tree[name].get(leaf) is not None:
            kept.append(key)
    shape = [key for key in moved if key.startswith("model.")]
    if shape and {*shape} <= {*kept}:
        raise InputError(f"model.preset would change nothing, as the config sets {', '.join(shape)}.")
    if kept:
        logger.warning("The overrides change only defaults, and the file's %s still apply.", ", ".join(kept))


def _defaults(tree: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, those that depend on other settings. Mistakes in these are reported later."""
    defaults: dict[str, Any] = {}
    with suppress(InputError, AttributeError):
        shape = model_settings({"preset": (tree.get("model") or {}).get("preset", "default")}).architecture
        defaults |= {f"model.{key}": getattr(shape, key) for key in PRESET_KEYS}
        training = tree.get("training") or {}
        rules = {
            "optimizer": training.get("optimizer", "soap"),
            "start_from": training.get("start_from") and ".",
        }
        defaults["training.learning_rate"] = training_settings(rules).learning_rate
    return defaults
