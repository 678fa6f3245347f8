"""Telling from its name which label a key holds."""

import difflib
import re
from functools import lru_cache

from forcefield.data.properties import OTHER_LABELS, Property

OTHER_KEYS = {key: row for row in OTHER_LABELS for key in row.keys}
LABELS = ("energy", "forces", "stress", "virial")  # those whose key the user may name
_LABEL_WORDS = {
    "energy": ("energy",),
    "forces": ("forces", "force"),
    "stress": ("stress",),
    "virial": ("virial", "virials"),
}

# A key such as "kinetic_energy" or "forces_std" tells of a label without being one.
_OTHER_QUANTITIES = {
    *("kinetic", "kin", "fermi", "gap", "homo", "lumo", "hull", "cutoff", "cut", "per", "peratom"),
    *("weight", "weights", "sigma", "error", "err", "std", "var", "variance", "uncertainty"),
    *("min", "max", "mean", "rms", "rmse", "mae", "norm", "tol", "tolerance", "threshold", "mask"),
    *("unit", "units", "key", "has", "old", "unused", "feature"),
}

# Patterns for the name of a set. A term is a part of the label, or another quantity in its unit.
_TERM = re.compile(
    r"(?:^|_)(?:nl|nonlocal|disp|dispersion|xc|exchange|corr|correlation|correction|corrections|adjustments?"
    r"|nuclear|nuc|repulsion|coulomb|electrostatic|ewald|hubbard|band|orbital|excitation|ionization|smearing"
    r"|entropy|zpe|zpve|zero_point|thermal|gibbs|conserved|bias|external|magnetic|mag|abs)(?:_|$)"
    r"|^(?:d_[234](?:_bj)?|vdw|vd_w)$"
)
_WITH_TERM = re.compile(r"(?:^|_)(?:corrected|with|including|no|wo)(?:_|$)|without_entropy")
_DERIVED = re.compile(
    r"(?:^|_)(?:formation|form|atomi[sz]ation|binding|cohesive|interaction|adsorption|ads|relative|rel"
    r"|relaxed|shifted|corrected)(?:_|$)"
)

_SHORT_NAMES = {
    "energy": ("e", "ene", "ener", "etot", "epot", "pe", "toten"),
    "forces": ("f", "frc", "for", "fxyz", "g", "grad", "grads", "gradient", "gradients", "unnamed"),
    "stress": (),
    "virial": ("vir",),
}


def _words(key: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", key)]


@lru_cache(maxsize=4096)
def label_set(key: str, label: str) -> str | None:
    """The set that `key` would be the `label` of: "dft" for "dft_energy", "" for "Energy", else None."""
    if key.lower().removeprefix("ref_") in OTHER_KEYS:
        return None
    words = _words(key)
    others = [word for word in words if word not in _LABEL_WORDS[label]]
    if len(others) == len(words) or _OTHER_QUANTITIES.intersection(others):
        return None
    return "_".join(others)


@lru_cache(maxsize=4096)
def other_label_set(key: str, row: Property) -> str | None:
    """The same for a row of `OTHER_LABELS`: "ref" for "REF_dipole"."""
    words = _words(key)
    own = {word for each in map(_words, row.keys) if {*each} <= {*words} for word in each}
    return "_".join(word for word in words if word not in own) if own else None


@lru_cache(maxsize=4096)
def is_term(name: str) -> bool:
    """Whether the set `name` is a part of a label, as "dispersion" is and "dispersion_corrected" is not."""
    return bool(_TERM.search(name)) and not _WITH_TERM.search(name)


@lru_cache(maxsize=4096)
def is_derived(name: str) -> bool:
    """Whether the set `name` is the label from another zero, as "formation" is."""
    return bool(_DERIVED.search(name)) and not _TERM.search(name)


def is_gradient(key: str) -> bool:
    return any(word == "g" or "grad" in word for word in _words(key))


def could_be(key: str, labels: tuple[str, ...] = LABELS) -> bool:
    return any(label_set(key, label) is not None for label in labels)


@lru_cache(maxsize=4096)
def resembles(key: str, label: str) -> bool:
    """Whether `key` looks like a misspelt or shortened name of `label`."""
    words = _words(key)
    name = "_".join(word for word in words if word not in _LABEL_WORDS[label])
    if (
        _OTHER_QUANTITIES.intersection(words)
        or key.lower() in OTHER_KEYS
        or is_term(name)
        or is_derived(name)
    ):
        return False
    is_misspelt = any(difflib.get_close_matches(word, _LABEL_WORDS[label], cutoff=0.7) for word in words)
    return is_misspelt or any(word in _SHORT_NAMES[label] or label in word for word in words)
