"""The versions of all that we store, and the steps from each to the next.

A step is a pure function of a header and its arrays. Adding one raises that format's version.
"""

from collections.abc import Callable
from typing import Any, Literal

from forcefield.errors import InputError

Kind = Literal["model", "run state", "store", "learning folder"]
Stored = tuple[dict[str, Any], dict[str, Any]]


def _model_1(header: dict[str, Any], arrays: dict[str, Any]) -> Stored:
    """It keeps its design. It lacks `compositions`, but lists the formulas of all its frames."""
    bindings, measured = header["binding_energies"], header.get("errors", {}).get("train", ["energy"])
    seen: list[Any] = []
    if "energy" in measured and any([*header["reference_energies"].values(), *bindings.values()]):
        seen += [[symbol, -1] for symbol, energy in bindings.items() if energy]
        seen += [[name, state] for name, states in header["formulas"].items() for state in states]
    settings = header["settings"] | {"priors": "auto", "version": 1}
    added = {"compositions": seen, "has_fragments": True, "sparse_distances": header["shortest_distances"]}
    return header | added | {"settings": settings, "dispersion": None}, arrays


def _run_state_1(header: dict[str, Any], arrays: dict[str, Any]) -> Stored:
    """Its digests leave out weights and fixed atoms, and its log is in log.csv alone.

    The largest float stands for a loss that is not finite. The model within has a version of its own.
    """
    files = {key: [{"covers_weights": False, **one} for one in each] for key, each in header["files"].items()}
    best = header["progress"]["best_loss"]
    progress = header["progress"] | {"best_loss": best and min(best, 1e299)}
    return header | {"files": files, "progress": progress}, {"log": b"", **arrays}


def _learning_folder_1(header: dict[str, Any], arrays: dict[str, Any]) -> Stored:
    """It has no `model` or `start_from`, and only the plain, outermost settings of the reference."""
    added = {"model": {}, "start_from": "", "keeps_cells": True, "has_plain_settings_only": True}
    return header | added, arrays


_STEPS: dict[Kind, list[Callable[..., Stored]]] = {
    "model": [_model_1],
    "run state": [_run_state_1],
    "store": [],
    "learning folder": [_learning_folder_1],
}
VERSIONS = {kind: 1 + len(steps) for kind, steps in _STEPS.items()}


def check_version(kind: Kind, version: object) -> None:
    if version not in range(1, VERSIONS[kind] + 1):
        raise InputError(
            f"the {kind} has format version {version!r:.20}, but this release reads up to version "
            f"{VERSIONS[kind]}. Upgrade forcefield-kit."
        )


def upgraded(kind: Kind, header: dict[str, Any], arrays: dict[str, Any]) -> Stored:
    """As the present version would hold them."""
    check_version(kind, header["format_version"])
    for step in _STEPS[kind][header["format_version"] - 1 :]:
        header, arrays = step(header, arrays)
    return header | {"format_version": VERSIONS[kind]}, arrays
