"""Checking a record's atoms and cell, and reading its charge, spin and weight."""

import functools
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers, chemical_symbols, reference_states

from forcefield.data.frame import Frame
from forcefield.data.options import remedy
from forcefield.data.properties import FIELDS
from forcefield.data.record import Record
from forcefield.errors import FrameError, InputError

_DESCRIPTORS = {
    "weight": "weight",
    "config_weight": "weight",
    "feature_weight": "weight",  # MTP's
    "charge": "charge",
    "total_charge": "charge",
    "spin": "spin",
    "mult": "spin",
    "multiplicity": "spin",
    "unpaired_electrons": "spin",
    "config_type": "config_type",
}
# Other programs' names. Some have further meanings, so they count only where the keys above are silent.
STATE_ALIASES = {
    **dict.fromkeys(("net_charge", "tot_charge", "molecular_charge"), ("charge",)),
    **dict.fromkeys(("total_spin", "spin_multiplicity", "molecular_multiplicity"), ("spin",)),
    "charge_spin": ("charge", "spin"),  # DeePMD's
}
STATE_ARRAYS = ("initial_charges", "initial_magmoms")  # from which a state may follow
_ZERO_IF_UNSET = ("spin", "total_spin", "charge_spin")  # as fairchem writes them
_WHOLE = 0.1  # how far a sum over atoms may be from a whole number
_BULK_MOMENTS = np.array([(each or {}).get("magmom_per_atom", 0) for each in reference_states])  # ASE's
_NO_MULTIPLICITY = "gives no spin multiplicity, which is 1 for a singlet, 2 for a doublet, and so on."


def element_numbers(record: Record, species: tuple[str, ...] | None) -> np.ndarray:
    """Atomic numbers [N], from the file or from its types, which count into `species`."""
    if record.numbers is None:
        return _numbers_of_types(record, species)
    if species is not None:
        raise InputError(f"{record.origin}: the file names its elements. Leave out --species (key species).")
    numbers = record.numbers
    known = (numbers >= 1) & (numbers < len(chemical_symbols))
    if numbers.dtype.kind == "f":
        known &= numbers % 1 == 0
    if not known.all():
        atom = known.argmin()
        raise InputError(f"{record.origin}, atom {atom}: no element has the atomic number {numbers[atom]}.")
    return numbers.astype(np.int64)


def _numbers_of_types(record: Record, species: tuple[str, ...] | None) -> np.ndarray:
    first = record.first_type
    if species is None:
        raise InputError(
            f"{record.origin}: the atoms have type numbers but no elements. "
            f"List the elements of types {first}, {first + 1}, ... as in {remedy('species', 'O,H')}."
        )
    types = record.arrays["type"]
    known = (types >= first) & (types < first + len(species))
    if not known.all():
        atom = known.argmin()
        raise InputError(
            f"{record.origin}, atom {atom}: its type is {types[atom]}, "
            f"but --species {','.join(species)} covers types {first} to {first + len(species) - 1}."
        )
    return np.array([atomic_numbers[symbol] for symbol in species], dtype=np.int64)[types - first]


def checked(frame: Frame, labels_used: bool) -> Frame:
    """A frame that the caller may have built, held to what the readers promise."""
    rows = (len(frame.numbers), 3)
    shapes = {"numbers": rows[:1], "positions": rows, "cell": (3, 3), "pbc": (3,)}
    for name, shape in (shapes | {"forces": rows, "stress": (3, 3)}).items():
        if (value := getattr(frame, name)) is not None and getattr(value, "shape", None) != shape:
            raise InputError(f"{frame.origin}: its {name} must be an array of shape {[*shape]}.")
    check_geometry(frame)
    if labels_used and frame.weight:
        for name in FIELDS:
            if (value := frame.label(name)) is not None:
                counted = value[frame.component_weights > 0] if name == "forces" else value
                if not np.isfinite(counted).all():
                    raise FrameError(f"'{name}' is not finite.", frame.origin)
    return frame


def check_geometry(record: Record | Frame) -> None:
    if len(record.positions) == 0:
        raise InputError(f"{record.origin}: the frame has no atoms.")
    check_finite_rows(record.positions, "position", record.origin)
    if not np.isfinite(record.cell).all():
        raise FrameError(f"the cell is not finite: {record.cell.tolist()}.", record.origin)
    if record.pbc.any():
        vectors = record.cell[record.pbc]
        # A clear volume settles it faster.
        is_roomy = abs(np.linalg.det(record.cell)) ** (1 / 3) > 1e-3 * np.abs(record.cell).max()
        if not is_roomy and np.linalg.matrix_rank(vectors) < len(vectors):
            fault = "its periodic cell vectors are zero or dependent" if vectors.any() else "it has no cell"
            raise InputError(f'{record.origin}: pbc is true but {fault}. Give a Lattice, or pbc="F F F".')


def check_finite_rows(rows: np.ndarray, name: str, origin: str) -> None:
    if not np.isfinite(rows).all():
        atom = int(np.isfinite(rows).all(axis=1).argmin())
        raise FrameError(f"the {name} is not finite: {rows[atom].tolist()}.", origin, atom)


def as_numbers(value: Any, key: str, counts: tuple[int, ...], origin: str) -> np.ndarray:
    """A per-frame entry as a flat float64 array whose length is one of `counts`."""
    try:
        numbers = np.asarray(value, dtype=np.float64).ravel()
    except (TypeError, ValueError, OverflowError):
        numbers = np.empty(0)
    if numbers.size not in counts or np.asarray(value).dtype == bool:
        wanted = "one number" if counts == (1,) else f"{' or '.join(map(str, counts))} numbers"
        hint = " Write decimals with a point." if isinstance(value, str) and "," in value else ""
        shown = value.tolist() if isinstance(value, np.ndarray) else value
        raise InputError(f"{origin}: '{key}' must be {wanted}, not {shown!r:.200}.{hint}")
    return numbers


def finite_numbers(value: Any, key: str, counts: tuple[int, ...], origin: str) -> np.ndarray:
    numbers = as_numbers(value, key, counts, origin)
    if not np.isfinite(numbers).all():
        raise FrameError(f"'{key}' is not finite: {' '.join(map(str, numbers))}.", origin)
    return numbers


def descriptors(info: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """Whichever of the frame's weight, charge, spin and config_type `info` gives."""
    values: dict[str, Any] = {}
    keys: dict[str, str] = {}
    for key in sorted(filter(describes, info), key=lambda each: each.lower() in STATE_ALIASES):
        names, is_alias = describes(key), key.lower() in STATE_ALIASES
        parts = [info[key]] if len(names) == 1 else as_numbers(info[key], key, (len(names),), origin)
        for name, stored in zip(names, parts, strict=True):
            if is_alias and name in keys and keys[name].lower() not in STATE_ALIASES:
                continue
            value = str(stored) if name == "config_type" else _descriptor(name, key, stored, origin)
            if value is None:
                continue
            if values.setdefault(name, value) != value:
                raise InputError(f"{origin}: '{keys[name]}' and '{key}' disagree about the {name}.")
            keys[name] = key
    return values


class SpinCount:
    """A spin of 0 means that none was set. Beside molecules with other values, it shows a count from 0."""

    def __init__(self) -> None:
        self._seen: dict[str, set[bool]] = {}

    def check(self, record: Record) -> None:
        keys = [key for key in record.info if "spin" in describes(key)]
        if len(keys) == 1 and keys[0].lower() in _ZERO_IF_UNSET and not record.pbc.any():
            seen = self._seen.setdefault(keys[0], set())
            seen.add("spin" in descriptors(record.info, record.origin))
            if len(seen) > 1:
                raise InputError(
                    f"{record.origin}: '{keys[0]}' is 0 for some molecules and not for others, so it is no "
                    "spin multiplicity. Store 2S + 1 in it, or 2S in the key unpaired_electrons."
                )


def electronic_state(info: Mapping[Any, Any], origin: str) -> tuple[float, int | None]:
    """The charge and the spin multiplicity in `info`, whatever else it holds."""
    keys = [key for key in filter(describes, info) if {"charge", "spin"}.intersection(describes(key))]
    values = descriptors({key: info[key] for key in keys}, origin) if keys else {}
    return values.get("charge", 0), values.get("spin")


def state_info(charge: float | None, spin: int | None, origin: str) -> dict[str, Any]:
    """A caller's arguments as checked entries of `info`. Unlike in a file, a spin of 0 is a mistake."""
    info = {name: each for name, each in (("charge", charge), ("spin", spin)) if each is not None}
    if electronic_state(info, origin)[1] is None and spin is not None:
        raise InputError(f"{origin}: spin={spin} {_NO_MULTIPLICITY}")
    return info


def frame_of(atoms: Atoms, origin: str) -> Frame:
    """Its geometry, charge and spin, without labels. It shares the arrays of `atoms`."""
    charge, spin = electronic_state(atoms.info, origin) if any(map(describes, atoms.info)) else (0, None)
    geometry = atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc
    frame = Frame(*geometry, charge=charge, spin=spin, origin=origin)
    return with_implied_state(frame, atoms.info, atoms.arrays)


def frames_of(frames: Any) -> Iterator[Frame]:
    """From frames or `Atoms`: one, or any iterable of them."""
    is_single = isinstance(frames, Atoms | str) or not isinstance(frames, Iterable)
    for number, each in enumerate([frames] if is_single else frames):
        if not isinstance(each, Frame | Atoms):
            raise InputError(
                f"frames must be Atoms, or what forcefield.data.read gives, not {type(each).__name__}."
            )
        yield each if isinstance(each, Frame) else frame_of(each.copy(), f"structure {number}")


def with_implied_state(frame: Frame, info: Mapping[Any, Any], arrays: Mapping[str, np.ndarray]) -> Frame:
    """Where `info` is silent, ASE's initial charges give the charge, and a molecule's moments the spin."""
    if "initial_charges" in arrays and not any("charge" in describes(key) for key in info):
        total = _total(arrays, "initial_charges", (1,), frame.origin)[0]
        if round(total) and abs(total - round(total)) > _WHOLE:
            raise InputError(
                f"{frame.origin}: its initial_charges sum to {total:.3g}, which is no whole charge. State "
                "the total under the key 'charge'."
            )
        frame = replace(frame, charge=round(total))
    if "initial_magmoms" in arrays and frame.spin is None and not frame.pbc.any():
        moments = arrays["initial_magmoms"]
        total = np.linalg.norm(_total(arrays, "initial_magmoms", (1, 3), frame.origin))
        excess = 1 + round(total) - frame.lowest_spin
        # Moments that fit no multiplicity are only a first guess, as are those of a piece of ASE's crystals.
        is_bulk = moments.ndim == 1 and ((moments != 0) & (moments == _BULK_MOMENTS[frame.numbers])).any()
        if excess > 0 and excess % 2 == 0 and abs(total - round(total)) <= _WHOLE and not is_bulk:
            columns = frame.arrays | {"initial_magmoms": moments}
            frame = replace(frame, spin=frame.lowest_spin + excess, arrays=columns)
    return frame


def has_implied_spin(frame: Frame) -> bool:
    """Whether its spin comes from its moments, and from no key."""
    return "initial_magmoms" in frame.arrays and not any("spin" in describes(key) for key in frame.info)


def _total(arrays: Mapping[str, np.ndarray], key: str, widths: tuple[int, ...], origin: str) -> np.ndarray:
    if arrays[key].dtype.kind not in "iuf":
        raise InputError(f"{origin}: '{key}' must be numbers.")
    return finite_numbers(arrays[key].sum(axis=0), key, widths, origin)


@functools.lru_cache(maxsize=1024)
def describes(key: Hashable) -> tuple[str, ...]:
    name = str(key).lower()
    return (_DESCRIPTORS[name],) if name in _DESCRIPTORS else STATE_ALIASES.get(name, ())


def _descriptor(name: str, key: str, stored: Any, origin: str) -> float | None:
    number = float(finite_numbers(stored, key, (1,), origin)[0])
    if name == "weight" and number < 0:
        raise InputError(f"{origin}: '{key}' is {stored}, but a weight cannot be negative.")
    if name == "spin":
        if number == 0 and key.lower() in _ZERO_IF_UNSET:
            return None
        number += key.lower() == "unpaired_electrons"
        if number < 1 or not number.is_integer():
            raise InputError(f"{origin}: {key}={stored} {_NO_MULTIPLICITY}")
    return int(number) if name != "weight" and number.is_integer() else number
