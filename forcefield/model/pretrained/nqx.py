"""Reading a file of Nequix's: one line of JSON, and then NumPy's arrays, one after another."""

import hashlib
import io
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase.data import chemical_symbols

from forcefield.errors import InputError, located
from forcefield.model.blocks.elements import bond_lengths
from forcefield.model.networks import nequix
from forcefield.model.potential import Potential
from forcefield.model.pretrained import catalogue
from forcefield.model.references import Compositions, References
from forcefield.model.states import FREE_ATOM, GROUND, States
from forcefield.model.statistics import Statistics
from forcefield.storage.schema import build

_MOST_BYTES = 1 << 30
_SHORTEST = 0.7  # bond lengths; the file does not say how close the atoms in its data came


def read(path: Path) -> Potential:
    with located(path):
        try:
            if path.stat().st_size > _MOST_BYTES:
                raise InputError(f"a Nequix file has at most {_MOST_BYTES >> 20} MB.")
            stored = path.read_bytes()
        except OSError as error:
            raise InputError(f"the file cannot be read: {error.strerror or error}.") from error
        try:
            potential = _potential(io.BytesIO(stored))
        except InputError:
            raise
        except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"this is no Nequix file, or it is cut off ({cause:.200}).") from error
    potential.provenance = {"pretrained": catalogue.facts(hashlib.sha256(stored).hexdigest(), path.name)}
    return potential.eval()


def _potential(file: io.BytesIO) -> Potential:
    header = json.loads(file.readline())
    numbers = np.array(sorted(header["atomic_numbers"]), np.int64)
    if not (np.diff([0, *numbers, len(chemical_symbols)]) > 0).all():
        raise ValueError("its atomic numbers are impossible")
    shape, energies = _shape(header), _array(file, len(numbers))
    weights = dict(_weights(file, shape, header))

    shortest = (_SHORTEST * bond_lengths(numbers)).clip(max=_SHORTEST * shape.cutoff)
    groups, states = np.zeros(len(numbers), np.int64), States((GROUND,), {})
    statistics = Statistics(numbers, shortest, shortest, groups, float(header["scale"]), states)
    network = nequix.Nequix(shape, statistics)
    network.set_bindings(np.full(len(numbers), float(header["shift"])), np.zeros(len(numbers), bool))
    if not all(np.isfinite(each).all() for each in (*weights.values(), energies, network.bindings)):
        raise ValueError("a number is not finite")
    for name, weight in network.builder.weights.items():
        network.weights[name].data.copy_(torch.from_numpy(weights[name] * weight.std).reshape(weight.shape))
    compositions = Compositions(statistics, ((symbol, FREE_ATOM) for symbol in statistics.symbols))
    return Potential(network, statistics, References(energies, np.zeros(1), compositions))


def _shape(header: Mapping[str, Any]) -> nequix.Shape:
    irreps = re.findall(r"(\d+)x(\d+[eo])", header["hidden_irreps"])
    natural = [f"{degree}{'eo'[degree % 2]}" for degree in range(header["lmax"] + 1)]
    if [kind for _, kind in irreps] != natural or header["index_weights"] or not header["layer_norm"]:
        raise InputError(
            "this Nequix is of another design than the published ones, which have layer_norm, no "
            "index_weights, and features of each degree up to lmax with its natural parity."
        )
    settings = {
        "cutoff": header["cutoff"],
        "channels": tuple(int(count) for count, _ in irreps),
        "inputs": len(header["atomic_numbers"]),
        "layers": header["n_layers"],
        "basis_functions": header["radial_basis_size"],
        "radial_width": header["radial_mlp_size"],
        "radial_layers": header["radial_mlp_layers"],
        "envelope_power": header["radial_polynomial_p"],
    }
    return build(nequix.Shape, settings, "header")


def _weights(file: io.BytesIO, shape: nequix.Shape, header: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """By our names, scaled as for a linear map that divides by the root of its count of inputs."""
    gain = math.sqrt(nequix.NEIGHBORS / header["avg_n_neighbors"])
    for layer in nequix.layers_of(shape):
        name, sources, inputs = layer.name, range(len(layer.incoming)), shape.basis_functions
        for depth in range(shape.radial_layers):
            yield f"{name}_radial{depth}", _array(file, inputs, shape.radial_width) * inputs**0.5
            inputs = shape.radial_width
        # The file has the paths by the degree that they lead to, and we by the one that they come from.
        widths = [layer.incoming[path.left] for path in layer.paths]
        origins = np.repeat([path.left for path in layer.paths], widths)
        radial = _array(file, inputs, len(origins)) * inputs**0.5
        for source, channels in enumerate(layer.incoming):
            yield f"{name}_points{source}", radial[:, origins == source]
            yield f"{name}_send{source}", _array(file, channels, channels)
        results = np.repeat([path.result for path in layer.paths], widths)
        for degree, channels in enumerate(layer.mixed):
            matrix = _array(file, int((results == degree).sum()), channels) * gain
            for source in sources:
                yield f"{name}_mix{source}to{degree}", matrix[origins[results == degree] == source]
        for degree, (before, after) in enumerate(zip(layer.incoming, layer.mixed, strict=False)):
            yield f"{name}_skip{degree}", _array(file, before, after)
        for degree, channels in enumerate(layer.mixed):
            yield f"{name}_gain{degree}", _array(file, channels)
    yield "readout", _array(file, shape.channels[0], 1) * header["scale"]


def _array(file: io.BytesIO, *shape: int) -> np.ndarray:
    """The next one, in float64. NumPy's own reader would first allocate whatever its header claims."""
    np.lib.format.read_magic(file)
    found, is_transposed, dtype = np.lib.format.read_array_header_1_0(file)
    if found != shape or dtype.kind != "f":
        raise ValueError(f"an array is {dtype} {[*found]}, where the header asks for floats {[*shape]}")
    values = np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype)
    return values.reshape(shape, order="F" if is_transposed else "C").astype(np.float64)
