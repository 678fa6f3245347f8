"""Choosing among several keys that could all hold one label."""

import re
from collections.abc import Collection

from forcefield.data.conventions.keys import is_derived, is_term, label_set

# Sets that are labels in their own right, whether or not they have forces.
_REFERENCE = re.compile(
    r"(?:^|_)(?:ref|reference|true|target|label|dft|qm|hf|cc|ccsd|mp_2|rpa|qmc|dmc|lda|pbe|pbesol|scan|hse"
    r"|b_3_lyp|wb_97|vasp|qe|aims|castep|orca|gaussian|cp_2_k)(?:_|$)"
)
_SECOND_COPY = ("calculator", "row")  # of a key that a database has twice


def eligible(label: str, keys: list[str], force_sets: Collection[str], chosen: str | None) -> list[str]:
    """Those of `keys` that may be the whole `label`.

    `force_sets` are the sets that have forces in this frame. `chosen` gave the label in an earlier one.
    """
    sets = {key: label_set(key, label) or "" for key in keys}
    ranks = {key: _rank(name, name in force_sets) for key, name in sets.items()}
    earlier = [_rank(label_set(chosen, label) or "", True)] if chosen else []
    best = min([*ranks.values(), *earlier, 2])
    return [key for key in keys if ranks[key] <= best and not free_twin_of(sets[key], sets.values())]


def _rank(name: str, has_forces: bool) -> int:
    """A term is a label only for a model of that term, which its own forces show."""
    if is_term(name):
        return 2 if has_forces else 3
    return int(is_derived(name) and not has_forces)


def free_twin_of(name: str, others: Collection[str]) -> bool:
    """Whether the set `name` is the free energy of one of the `others`."""
    words = name.split("_")
    return "free" in words and "_".join(word for word in words if word != "free") in others


def unlikely_energies(keys: list[str], force_sets: Collection[str]) -> list[str]:
    """The energies with no forces and no method's name, beside a plain energy that has its forces."""
    sets = {key: label_set(key, "energy") or "" for key in keys}
    if "" not in force_sets or "" not in sets.values():
        return []
    whole = (*force_sets, *_SECOND_COPY)
    return [key for key, name in sets.items() if name not in whole and not _REFERENCE.search(name)]


def advisable(label: str, keys: Collection[str], force_sets: Collection[str]) -> str:
    """The one key whose name says that it is the reference, if it has the forces too; else "KEY"."""
    sets = {key: label_set(key, label) or "" for key in keys}
    whole = [key for key, name in sets.items() if name in force_sets or not force_sets]
    found = [key for key in whole if sets[key] == "ref"]
    found = found or [key for key in whole if _REFERENCE.search(sets[key])]
    return found[0] if len(found) == 1 else "KEY"
