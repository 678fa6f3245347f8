"""Set-ups of LAMMPS under which the model's results would be wrong."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ase.data import atomic_masses, chemical_symbols

from forcefield.data.neighbors import find_neighbors
from forcefield.errors import InputError, RunError
from forcefield.integrations.lammps.edges import Pairs

COLLAPSE = "Look for overlapping atoms, or shorten the timestep."

_HEAVIEST_HYDROGEN = 5.0  # u, with masses repartitioned


def check_types(lmp: Any, pairs: Pairs, numbers: np.ndarray) -> None:
    """Refuse a type with another element's mass. `numbers` [elements] are the model's atomic numbers."""
    if not pairs.owned:
        return
    if not pairs.ids.all():
        raise InputError("The model needs atom IDs. Remove `atom_modify id no`.")
    own, masses = pairs.centers[: pairs.owned], lmp.extract_atom("mass")
    kinds, places = np.unique(lmp.numpy.extract_atom("type")[own], return_index=True)
    for kind, named in zip(kinds, numbers[pairs.species[own[places]]], strict=True) if masses else ():
        gaps = np.abs(masses[kind] / atomic_masses - 1)
        # Isotopes and repartitioned masses pass, unless they match another element closely.
        others = [each for each in numbers if gaps[each] < 0.003 and gaps[named] > 0.1]
        if gaps[named] > 0.003 and not (named == 1 and masses[kind] < _HEAVIEST_HYDROGEN):
            others += [*np.flatnonzero(gaps[2:] < 0.001) + 2]
        if others:
            raise InputError(
                f"Type {kind} has the mass of {chemical_symbols[others[0]]}, but `pair_coeff` makes it "
                f"{chemical_symbols[named]}. List the elements there in the order of the types, or mend "
                f"`mass {kind}`. If you mean that mass, move it by 0.5%."
            )


def check_pairs(lmp: Any, pairs: Pairs, cutoff: float) -> None:
    """LAMMPS does not tell what its list leaves out, so the list is compared with a search of our own."""
    count = lmp.extract_setting("nlocal")
    places = np.flatnonzero(pairs.species >= 0)  # under a hybrid style, some types are not the model's
    if not len(own := places[places < count]):
        return
    positions = lmp.numpy.extract_atom("x", nelem=len(pairs.ids))
    low, high = positions[own].min(axis=0) - cutoff, positions[own].max(axis=0) + cutoff
    near = positions[places]
    near = near[~((near < low) | (near > high)).any(axis=1)]
    try:
        found = find_neighbors(near, np.eye(3), np.zeros(3), cutoff)
    except InputError as error:
        raise RunError(f"Atoms have met at one point, or left all bounds. {COLLAPSE}") from error
    terms = cutoff**2 - np.einsum("ij,ij->i", found.vectors, found.vectors)
    lacks = np.bincount(found.receivers, terms, len(own))[: len(own)] - pairs.weights(cutoff)[own]
    if pairs.owned < len(own) or lacks.max() > 1e-6:
        raise InputError(
            f"LAMMPS hides neighbours of atom {pairs.ids[own[lacks.argmax()]]} from the model, which needs "
            "every pair. Remove `neigh_modify exclude` and `include`, and use `neigh_modify every 1 delay 0 "
            "check yes once no` and `special_bonds lj/coul 1 1 1`."
        )


def heat_flux_detector(lmp: Any) -> Callable[[], bool]:
    """The result says whether the input so far has such a compute. LAMMPS does not tell a compute's style."""
    found: list[str] = []
    files: set[Path] = set()

    def scan(text: str) -> None:
        text = re.sub(r"&\s*\n|#.*", " ", text)
        found.extend(re.findall(r"\bcompute\s+\S+\s+\S+\s+heat/flux\s", text))
        for name in re.findall(r"""\b(?:include|jump)\s+["']?([^\s"']+)""", text):
            scan_file(Path(name))

    def scan_file(path: Path) -> None:
        if path not in files and path.is_file():
            files.add(path)
            scan(path.read_text(errors="replace"))

    def scanning(name: str, method: Callable[..., Any], given: Any) -> Any:
        if given and name == "file":
            files.clear()
            scan_file(Path(given))
        elif given:
            scan("\n".join(given) if name == "commands_list" else str(given))
        return method(given)

    for name in ("command", "commands_list", "commands_string", "file"):
        setattr(lmp, name, functools.partial(scanning, name, getattr(lmp, name)))
    return lambda: bool(found)
