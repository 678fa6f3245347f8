"""Starting from a trained model, on data that may have more elements and shorter distances."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from forcefield.errors import located
from forcefield.model.base import Model
from forcefield.model.loading import load
from forcefield.model.potential import Potential


@dataclass(frozen=True, eq=False)
class Parent:
    potential: Potential
    record: dict[str, Any]  # for the provenance of its child


def load_parent(path: Path, network: Model | None) -> Parent:
    with located("training.start_from"):
        potential = load(path, network)
    return Parent(
        potential,
        {
            "name": path.name,
            "sha256": potential.digest(),
            "files": potential.provenance.get("files"),
            "elements": potential.elements,
            "states": len(potential.statistics.states),
        },
    )


def newcomers(potential: Potential, parent_record: dict[str, Any] | None) -> np.ndarray:
    """[elements + states] bool: those that the parent, if any, lacks."""
    record = parent_record or {"elements": [], "states": 0}
    is_new_state = np.arange(len(potential.statistics.states)) >= record["states"]
    return np.concatenate([~np.isin(potential.elements, record["elements"]), is_new_state])
