"""Overrides such as `training.minutes=2`: reading them, and laying them over a config's own values."""

import logging
import os
import re
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from forcefield.data.options import ReadOptions
from forcefield.data.settings import SOURCE_KEYS, Anchored
from forcefield.errors import InputError
from forcefield.model.settings import model_settings
from forcefield.storage.yamlfile import parse_yaml
from forcefield.training.settings import training_settings

logger = logging.getLogger(__name__)

_PATH_KEYS = ("output", "training.start_from", *(f"data.{key}" for key in SOURCE_KEYS))
_OPTIONS = asdict(ReadOptions())
_KEYS_OF_A_SOURCE = ("path", *_OPTIONS)
_SET_DEFAULTS = {"model.preset", "training.optimizer", "training.start_from"}
_OTHER_BUDGET = {"training.minutes": "epochs", "training.epochs": "minutes"}


def by_key(overrides: object) -> dict[str, Any]:
    """From what `train` takes. The keys are dotted, and in lower case as far as that means nothing."""
    given = {} if overrides is None else overrides
    if not (isinstance(given, Mapping | list | tuple) and all(isinstance(key, str) for key in given)):
        examples = "{'training.minutes': 2} or ['training.minutes=2']"
        raise InputError(f"overrides must be like {examples}, not {reprlib.repr(overrides)}.")
    pairs = given.items() if isinstance(given, Mapping) else map(parse_override, given)
    return {".".join(_parts(key)): value for key, value in pairs}


def parse_override(text: str) -> tuple[str, Any]:
    """The dotted key and the value of `KEY=VALUE`. A path or a name is taken whole."""
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise InputError(f"'{text}' is not of the form KEY=VALUE, such as training.minutes=2.")
    keys, folder, name = _parts(key), Path.cwd(), f"the value of {key}"
    if keys == ("output",):
        return key, value

    def parsed() -> Any:
        return parse_yaml(value, name, lambda inner, spelling: is_text(folder, keys + inner, spelling))

    if not is_text(folder, keys, value):
        return key, value if "#" in value else parsed()
    if value[:1] + value[-1:] in ("[]", "{}", '""', "''") and not os.path.lexists(value):
        with suppress(InputError):  # a pattern such as [ab]_[12] is no list
            return key, parsed()
    return key, value


def is_text(folder: Path, keys: tuple[str, ...], spelling: str) -> bool:
    """Paths and names are text even where they look like a number, a boolean or null."""
    keys = tuple(map(str.lower, keys))
    key, last = ".".join(keys[:2]), "".join(keys[-1:])
    if key not in _PATH_KEYS and not (keys[:1] == ("data",) and key.removeprefix("data.") in _OPTIONS):
        return False
    if spelling in ("", "~", "null", "Null", "NULL"):
        return bool(spelling) and len(keys) > 2 and last not in _OPTIONS
    if keys == ("data", "validation") and re.fullmatch(r"[-+]?[0-9.]+([eEdD][-+]?[0-9]+)?", spelling):
        is_fraction = re.fullmatch(r"0|0?\.[0-9]+|.*[eEdD]-[0-9]+", spelling)
        return not is_fraction and os.path.lexists(folder / spelling)
    return not (_OPTIONS.get(last) is False and spelling.lower() in ("true", "false"))


def is_potential(value: object) -> bool:
    """Told without importing torch."""
    return hasattr(value, "provenance")


def _parts(key: str) -> tuple[str, ...]:
    """Those of a dotted key. The name of a test set is one part, and keeps its letter case."""
    parts = key.split(".")
    known, rest = [*map(str.lower, parts[:2])], parts[2:]
    if known == ["data", "test"] and len(rest) > 1:
        rest = [".".join(rest[:-1]), rest[-1]] if rest[-1].lower() in _KEYS_OF_A_SOURCE else [".".join(rest)]
    return (*known, *rest)


def overridden(given: dict[str, Any], overrides: dict[str, Any], is_resolved: bool) -> dict[str, Any]:
    """`given` stays as it is. It `is_resolved` if a run wrote it."""
    tree = dict(given)
    for key, value in overrides.items():
        _put(tree, key, value)
        if key in _OTHER_BUDGET and value is not None and f"training.{_OTHER_BUDGET[key]}" not in overrides:
            tree["training"].pop(_OTHER_BUDGET[key], None)

    # A config may state a setting and spell out the defaults that follow from it, as a run's own does.
    old, new, kept = _defaults(given), _defaults(tree), []
    moved = [key for key in old if key in new and old[key] != new[key] and key not in overrides]
    for key in moved:
        name, _, leaf = key.partition(".")
        is_stated = any(f"{name}.{each}" in {*overrides} & _SET_DEFAULTS for each in given.get(name) or ())
        if is_stated and tree[name].get(leaf) == old[key]:
            del tree[name][leaf]
            if leaf == "learning_rate" and is_resolved and "training.weight_decay" not in overrides:
                tree[name].pop("weight_decay", None)  # its rule divides by the rate
        elif tree[name].get(leaf) is not None:
            kept.append(key)
    if (shape := [key for key in moved if key.startswith("model.")]) and {*shape} <= {*kept}:
        raise InputError(f"model.preset would change nothing, as the config sets {', '.join(shape)}.")
    if kept:
        logger.warning("The overrides change only defaults, and the file's %s still apply.", ", ".join(kept))
    return tree


def _put(branch: dict[str, Any], key: str, value: Any) -> None:
    if key in ("data", "model", "training"):
        raise InputError(f"'{key}' is a section. Override its keys one by one, as {key}.KEY=VALUE.")
    *parents, leaf = parts = _parts(key)
    names_files = ".".join(parts[:2]) in _PATH_KEYS
    is_of_source = names_files and parts[0] == "data" and leaf.lower() in _KEYS_OF_A_SOURCE
    for depth, parent in enumerate(parents, start=1):
        child = branch.get(parent)
        if isinstance(child, Anchored) and isinstance(child.value, Mapping):  # an earlier override
            child = {name: Anchored(each, child.folder) for name, each in child.value.items()}
        if not isinstance(child, Mapping | None):
            if not is_of_source or depth < len(parents):
                raise InputError(f"{key} cannot be set, because {'.'.join(parents[:depth])} holds no keys.")
            child = {"path": child}
        branch[parent] = dict(child or {})  # a copy, as an alias may hold `child` under another key too
        branch = branch[parent]
    is_path = names_files and value is not None and not is_potential(value)
    branch[leaf] = Anchored(value, Path.cwd()) if is_path else value


def _defaults(tree: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, those that depend on other settings. Mistakes in these are reported later."""
    defaults: dict[str, Any] = {}
    with suppress(InputError, AttributeError):
        model, training = tree.get("model") or {}, tree.get("training") or {}
        shape = model_settings({"preset": model.get("preset", "default")}).asked()
        defaults |= {f"model.{key}": value for key, value in shape.items()}
        rule = {"optimizer": training.get("optimizer", "soap")}
        rule["start_from"] = "." if training.get("start_from") else None
        defaults["training.learning_rate"] = training_settings(rule).learning_rate
    return defaults
