"""From each earlier version of the model file to the next."""

from typing import Any

from forcefield.model.states import FREE_ATOM
from forcefield.tensorfile import Contents


def _from_1(contents: Contents) -> Contents:
    """Version 1 lists the formulas of all frames, whether or not they had an energy."""
    header, arrays = contents
    bindings, measured = header["binding_energies"], header.get("errors", {}).get("train", ["energy"])
    seen: list[Any] = []
    if "energy" in measured and any([*header["reference_energies"].values(), *bindings.values()]):
        seen += [[symbol, FREE_ATOM] for symbol, energy in bindings.items() if energy]
        seen += [[name, state] for name, states in header["formulas"].items() for state in states]
    return Contents(header | {"compositions": seen}, arrays)


def upgraded(contents: Contents) -> Contents:
    for step in (_from_1,)[contents.header["format_version"] - 1 :]:
        contents = step(contents)
    return contents
