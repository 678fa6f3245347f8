"""From a config file and its overrides to the arguments of `learn`."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from forcefield.data.settings import SOURCE_KEYS, Anchored, resolve_path
from forcefield.errors import InputError, as_path, located, refuse_unknown
from forcefield.integrations.calculators import is_ase_name
from forcefield.learning.learn import FILES, learn
from forcefield.model.pretrained.catalogue import is_name
from forcefield.storage.yamlfile import read_yaml
from forcefield.training.config import with_lower_case_keys
from forcefield.training.overrides import by_key, is_text, overridden


def arguments_of(config: str | os.PathLike[str], overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Paths in the file are relative to the file; those in `overrides`, to the working directory."""
    folder = (file := as_path(config, "config")).absolute().parent
    tree = read_yaml(file, functools.partial(is_text, folder))
    if not isinstance(tree, Mapping):
        raise InputError(f"{file} must hold keys and values; at least structures and reference.")
    with located(file):
        tree, changes = with_lower_case_keys(tree), by_key(overrides)
        if "minutes" in changes or "training.minutes" in changes:  # which are one setting
            for place in (each for each in (tree, tree.get("training")) if isinstance(each, dict)):
                place.pop("minutes", None)
        reference = changes.pop("reference", None)
        tree = _anchored(tree, folder) | ({} if reference is None else {"reference": reference})
        if is_ase_name(tree.get("reference")) and any(key.startswith("reference.") for key in changes):
            tree["reference"] = {"calculator": tree["reference"]}
        tree = overridden(tree, changes, is_resolved=False)
        refuse_unknown(tree, learn)
        for key in ("structures", "reference"):
            if tree.get(key) is None:
                raise InputError(f"{key} is missing.")
        if isinstance(training := tree.get("training"), dict) and "start_from" in training:
            training["start_from"] = _model(training["start_from"], folder)
        if tree.get("output") is not None:
            tree["output"] = resolve_path(tree["output"], folder, "output")
        return {key: value for key, value in tree.items() if value is not None}


def _anchored(tree: dict[str, Any], folder: Path) -> dict[str, Any]:
    def path(value: Any) -> Any:
        return str(folder / as_path(value, "structures")) if isinstance(value, str) else value

    if isinstance(given := tree.get("structures"), list | str):
        tree["structures"] = [*map(path, given)] if isinstance(given, list) else path(given)
    tree |= {key: _model(tree[key], folder) for key in ("reference", "start_from") if key in tree}
    data = tree["data"] if isinstance(tree.get("data"), dict) else {}
    for place, key in [(tree, "labels"), *((data, each) for each in SOURCE_KEYS)]:
        if place.get(key) is not None:
            place[key] = Anchored(place[key], folder)
    return tree


def _model(value: Any, folder: Path) -> Any:
    """Only a path depends on the `folder`. What is neither is left for a message that offers the names."""
    if isinstance(value, Anchored):
        value, folder = value.value, value.folder
    if not isinstance(value, str) or is_name(value) or is_ase_name(value) or value.lower() == FILES:
        return value
    path = resolve_path(value, folder, "a model")
    return path if path.suffix or path.exists() else value
