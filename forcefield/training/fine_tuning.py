"""Starting from a trained model, on data that may have more elements and shorter distances."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from forcefield import modelfile
from forcefield.errors import located
from forcefield.model.compositions import Compositions
from forcefield.model.domain import Domain
from forcefield.potential import Potential
from forcefield.tensorfile import checksum


@dataclass(frozen=True, eq=False)
class Parent:
    potential: Potential
    record: dict[str, Any]  # for the provenance of its child


def load_parent(path: Path) -> Parent:
    with located("training.start_from"):
        potential, facts = modelfile.load_described(path)
    digest = checksum("", modelfile.contents_of(potential).arrays)
    earlier = facts.get("provenance")
    files = earlier.get("files") if isinstance(earlier, dict) else None
    return Parent(
        potential,
        {
            "name": path.name,
            "sha256": digest,
            "files": files,
            "elements": potential.elements,
            "states": len(potential.domain.states),
        },
    )


def newcomers(potential: Potential, parent_record: dict[str, Any] | None) -> np.ndarray:
    """[elements + states] bool: those that the parent, if any, lacks."""
    record = parent_record or {"elements": [], "states": 0}
    is_new_state = np.arange(len(potential.domain.states)) >= record["states"]
    return np.concatenate([~np.isin(potential.elements, record["elements"]), is_new_state])


def widened(parent: Potential, domain: Domain) -> Potential:
    """About the same function on a `domain` that holds the parent's.

    A new element starts as a copy of the most alike, apart from its energies, which start at zero.
    """
    old, network = parent.domain, parent.network
    child, sources = Potential(network.architecture, domain), old.most_alike(domain.numbers)
    source_groups = np.arange(domain.group_count)
    is_in_new_group = domain.groups >= old.group_count
    source_groups[domain.groups[is_in_new_group]] = old.groups[sources[is_in_new_group]]
    rows: dict[object, np.ndarray] = {
        "elements": sources,
        "pairs of groups": np.add.outer(source_groups * old.group_count, source_groups).ravel(),
    }
    with torch.no_grad():
        child.network.gains.copy_(network.gains)
        if (by_state := child.network.weights.get("state_embedding")) is not None:
            by_state.zero_()  # a new state starts as no change
            if (earlier := network.weights.get("state_embedding")) is not None:
                kept = earlier.unflatten(0, (len(old.states), -1))[:, sources].flatten(0, 1)
                by_state[: len(kept)] = kept
        for name, weight in network.wiring.weights.items():
            if weight.rows == "states of elements":
                continue
            child.network.weights[name].copy_(network.weights[name][rows.get(weight.rows, slice(None))])
    is_old = old.numbers[sources] == domain.numbers
    child.baseline.references = parent.baseline.references[sources] * is_old
    child.baseline.bindings = parent.baseline.bindings[sources] * is_old
    child.baseline.state_energies[: len(old.states)] = parent.baseline.state_energies
    child.compositions = Compositions(domain, parent.compositions.basis)
    return child
