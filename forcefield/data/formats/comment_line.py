"""The key=value line of an extended XYZ frame, in both directions."""

import json
import re
from typing import Any

import numpy as np

from forcefield.data.conventions.units import spellings
from forcefield.data.formats.entries import as_array
from forcefield.errors import InputError

BOOLEANS = {"t": True, "true": True, ".true.": True, "f": False, "false": False, ".false.": False}

_QUOTED = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_ENTRY = re.compile(
    rf"""(?P<key>{_QUOTED}|[^\s=]+)
    (?:\s*=(?:\s+(?![\w.-]+=))?  # in "a= b=1", a is empty
       (?P<value>{_QUOTED}|'[^']*'(?!\S)|\{{[^{{}}]*\}}|\[(?:[^\[\]]|\[[^\[\]]*\])*\]|\S*))?""",
    re.VERBOSE,
)
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,17})")
_REAL = re.compile(
    r"[-+]?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[ed][-+]?[0-9]+)?|[0-9]+e[-+]?[0-9]{1,2}|nan|inf|infinity)",
    re.IGNORECASE,
)
_DECIMALS = re.compile(r"(?:-?[0-9]++\.[0-9]++(?:[eE][-+]?[0-9]++)?+(?: ++|$))+")  # the usual case of `_REAL`
_PLAIN_WORD = re.compile(r"[\w.+/:-]+", re.ASCII)
_JSON = "_JSON "
# What a unit that stands as a word of its own applies to, unless it follows a value that can have one.
_UNIT_WORDS = {
    **dict.fromkeys(spellings("energy_unit"), "energy"),
    **dict.fromkeys(spellings("stress_unit"), "stress"),
    "debye": "dipole",
}
_HAS_NO_UNIT = re.compile(r"(?i)properties|lattice|pbc|config_type|(?:total_)?charge|spin|mult(?:iplicity)?")


def parse(line: str, place: str) -> dict[str, Any]:
    """The entries of a line. A line of free text is kept as "comment"."""
    if "=" not in line:
        return {"comment": line.strip()} if line.strip() else {}
    entries: dict[str, Any] = {}
    texts: dict[str, str | None] = {}
    units: dict[str, str] = {}
    owner = ""  # the last key with a value
    for match in _ENTRY.finditer(line):
        key, text = _unquoted(match["key"]), match["value"]
        if text is None and (unit := key.strip("()[],;")).lower() in _UNIT_WORDS:  # as in "ecutwfc=80 Ry"
            is_own = owner and not _HAS_NO_UNIT.fullmatch(owner)
            units.setdefault(f"{owner if is_own else _UNIT_WORDS[unit.lower()]}_unit", unit)
            continue
        if text is not None or _REAL.fullmatch(key) or _INTEGER.fullmatch(key):
            owner = key
        if texts.setdefault(key, text) != text:
            raise InputError(f"{place}: '{key}' appears twice, with different values.")
        if text is None:
            if _REAL.fullmatch(key) and "properties" in line.lower():
                raise InputError(f"{place}: {key} belongs to no key. Put a list of numbers in double quotes.")
            entries[key] = True
        elif text.startswith('"') and not re.fullmatch(_QUOTED, text):
            raise InputError(f"{place}: the quote after '{key}=' is not closed.")
        elif key.lower() == "config_type" and not text.startswith(f'"{_JSON}'):
            entries[key] = _unquoted(text)
        else:
            entries[key] = _value(_unquoted(text))
    stated = {key.lower().removesuffix("s") for key in entries} if units else ()
    return entries | {key: unit for key, unit in units.items() if key.lower() not in stated}


def pairs(line: str) -> dict[str, str | None]:
    """The text under each key. A word of its own has None."""
    matches = _ENTRY.finditer(line if "=" in line else "")
    return {_unquoted(each["key"]): each["value"] and _unquoted(each["value"]) for each in matches}


def _unquoted(text: str) -> str:
    if len(text) < 2 or text[0] != text[-1] or text[0] not in "\"'":
        return text
    return re.sub(r'\\(["\\])', r"\1", text[1:-1]) if "\\" in text else text[1:-1]


def _value(text: str) -> Any:
    """A number, a truth value or an array of them, if the text is plainly one; otherwise the text."""
    if _DECIMALS.fullmatch(text):
        numbers = [*map(float, text.split())]
        return numbers[0] if len(numbers) == 1 else np.array(numbers)
    if text.startswith(_JSON):
        try:
            return as_array(json.loads(text.removeprefix(_JSON)))
        except (ValueError, RecursionError):
            return text
    if text[:1] + text[-1:] in ("[]", "{}"):
        words = re.findall(r"[^\s,\[\]{}]+", text)
    else:
        inside = text if " " in text else text.removesuffix(",")  # some files put commas between entries
        has_commas = ", " in inside or inside.count(",") > 1
        words = [*map(str.strip, inside.split(","))] if has_commas else inside.split()
    values: list[Any]
    if not words:
        return text
    if all(map(_INTEGER.fullmatch, words)):
        values = [int(word) for word in words]
    elif all(_REAL.fullmatch(word) or _INTEGER.fullmatch(word) for word in words):
        values = [float(word.lower().replace("d", "e")) for word in words]
    elif all(word.lower() in BOOLEANS for word in words) and text not in ("t", "f"):
        values = [BOOLEANS[word.lower()] for word in words]
    else:
        return text
    return values[0] if len(values) == 1 else np.array(values)


def compose(entries: dict[str, Any]) -> str:
    """One line from which both `parse` and ASE get `entries` back."""
    pairs = ((" ".join(key.split()), _text(value)) for key, value in entries.items())
    return " ".join(f"{_quoted(key)}={_quoted(text)}" for key, text in pairs)


def _quoted(text: str) -> str:
    if _PLAIN_WORD.fullmatch(text):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _text(value: Any) -> str:
    if isinstance(value, str) and _stays_text(value):
        return value
    if isinstance(value, bool | np.bool_):
        return "T" if value else "F"
    if isinstance(value, int | float | np.integer | np.floating):
        return str(value)
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.size > 1 and value.dtype.kind in "ifb":
        return " ".join(map(_text, value.tolist()))
    return _JSON + json.dumps(value, default=_jsonable)


def _stays_text(text: str) -> bool:
    """Whether no reader would take `text` for numbers, truth values or the end of the line."""
    if not text.isprintable() or text.startswith(_JSON) or not isinstance(_value(text), str):
        return False
    try:
        np.array(text.replace(",", " ").split(), dtype=float)
    except ValueError:
        return not all(word.lower() in BOOLEANS for word in text.replace(",", " ").split())
    return False


def _jsonable(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
