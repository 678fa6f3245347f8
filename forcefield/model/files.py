"""One safetensors file per model: the weights, and a versioned JSON header with all else.

docs/file-formats.md describes it. Nothing in a file is ever run.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from ase.data import atomic_numbers

from forcefield.errors import InputError, Mismatch, suggest
from forcefield.model.base import BindingModel, Model, copy_of, probe
from forcefield.model.blocks.builder import Builder
from forcefield.model.networks import nequix
from forcefield.model.networks.equivariant import EquivariantNetwork, builder_of
from forcefield.model.networks.own import OwnNetwork
from forcefield.model.pretrained.catalogue import MODELS
from forcefield.model.references import Compositions, References
from forcefield.model.settings import Architecture, checked_architecture, functional_name
from forcefield.model.states import MOST_STATES, State, States
from forcefield.model.statistics import Statistics
from forcefield.model.uncertainty import Uncertainty, Version1Uncertainty
from forcefield.storage.schema import build
from forcefield.storage.tensorfile import Contents, Format, prefixed

FORMAT = Format("model", key="forcefield")
EXPORT_MAGIC = b"FFLAMMPS"
RECORDS = ("provenance", "errors")  # the keys of the header that predictions do not depend on

_MISFIT = "the uncertainty's arrays do not fit the settings"


class Parts(NamedTuple):
    network: BindingModel
    statistics: Statistics
    references: References
    uncertainty: Uncertainty | Version1Uncertainty | None
    dispersion: str | None


def read(path: Path) -> Contents:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a model file, such as {path / 'model.safetensors'}.")
    if not path.exists() and len(path.parts) == 1 and path.name.lower().startswith("nequix"):
        raise InputError(f"{path} is neither a file nor a pretrained model. {suggest(path.name, MODELS)}")
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(EXPORT_MAGIC)) == EXPORT_MAGIC:
            raise InputError(f"{path} was exported for LAMMPS, and only that runs it. Name the model file.")
    return FORMAT.read(path)


def contents_of(parts: Parts) -> Contents:
    network, statistics, references, uncertainty, dispersion = parts
    symbols, states = statistics.symbols, zip(statistics.states.known, references.states, strict=True)
    header: dict[str, Any] = {
        "format_version": FORMAT.version,
        "units": {"energy": "eV", "length": "Angstrom"},
        "elements": symbols,
        "radial_groups": statistics.groups.tolist(),
        "states": [state._asdict() | {"energy": float(energy)} for state, energy in states],
        "formulas": statistics.states.by_formula,
        "compositions": [*map(list, references.compositions.basis)],
        "force_scale": statistics.force_scale,
        "shortest_distances": statistics.shortest_distances.tolist(),
        "sparse_distances": statistics.sparse_distances.tolist(),
        "reference_energies": dict(zip(symbols, references.atoms.tolist(), strict=True)),
        "binding_energies": dict(zip(symbols, network.bindings.tolist(), strict=True)),
        "dispersion": dispersion,
    }
    inner = network.inner if isinstance(network, OwnNetwork) else network
    tensors = {name: each.cpu() for name, each in inner.state_dict().items()}
    arrays = {
        name: (each.float() if each.is_floating_point() else each).numpy() for name, each in tensors.items()
    }
    _check_finite(arrays)
    if isinstance(network, EquivariantNetwork):
        header |= {
            "settings": dataclasses.asdict(network.architecture),
            **{key: each.tolist() for key, each in vars(network.prior).items() if key != "bindings"},
            "has_fragments": network.has_fragments,
        }
    elif isinstance(network, nequix.Nequix):
        known = np.array(symbols)[network.is_known].tolist()
        header |= {"settings": dataclasses.asdict(network.shape), "nequix": {"free_atoms": known}}
    elif isinstance(network, OwnNetwork):
        own = {
            "name": type(inner).__name__,
            "parameters": sum(each.numel() for each in inner.parameters()),
            "heads": [*network.heads],
            "probe": _probe(inner, statistics, network.heads),
            "free_atoms": np.array(symbols)[network.is_known].tolist(),
        }
        header |= {"settings": {"cutoff": network.cutoff}, "network": own}
        arrays = prefixed("network", {name: each.copy() for name, each in arrays.items()})
    if uncertainty:
        _check_finite(vars(uncertainty))
        arrays |= prefixed("uncertainty", vars(uncertainty))
    return Contents(header, arrays)


def parts_of(contents: Contents, network: Model | None) -> Parts:
    """A header that makes no sense raises what `FORMAT.interpreting` explains."""
    header, arrays = contents = FORMAT.upgraded(contents)
    _check_finite(arrays)
    statistics = _statistics(header)
    references = References(
        _by_element(header, "reference_energies"),
        _finite([each["energy"] for each in header["states"]], "states"),
        Compositions(statistics, ((name, state) for name, state in header["compositions"])),
    )
    uncertainty = _uncertainty(contents.part("uncertainty"), len(statistics.numbers))
    dispersion = functional_name(header["dispersion"], "dispersion")
    if "network" in header:
        own = _own_network(header, contents.part("network"), statistics, network)
        return Parts(own, statistics, references, uncertainty, dispersion)
    if network is not None:
        raise Mismatch("it holds the built-in network. Leave out `network`.")
    weights = {name: each for name, each in arrays.items() if not name.startswith("uncertainty.")}
    fused = (_nequix if "nequix" in header else _built_in)(header, weights, statistics)
    if uncertainty and uncertainty.readout_features(statistics) != fused.builder.results["features"].width:
        raise ValueError(_MISFIT)
    return Parts(fused, statistics, references, uncertainty, dispersion)


def _uncertainty(arrays: Mapping[str, np.ndarray], elements: int) -> Uncertainty | Version1Uncertainty | None:
    if not arrays:
        return None
    kind = Uncertainty if "noise_weights" in arrays else Version1Uncertainty
    if {name: each.shape for name, each in arrays.items()} != kind.shapes(
        elements, arrays["centers"].shape[-1]
    ):
        raise ValueError(_MISFIT)
    return kind(**arrays)


def _statistics(header: Mapping[str, Any]) -> Statistics:
    count = len(header["elements"])
    states = States(
        tuple(State(float(each["charge"]), int(each["excess"])) for each in header["states"]),
        {name: [*map(int, each)] for name, each in dict(header["formulas"]).items()},
    )
    numbers = np.array([atomic_numbers[symbol] for symbol in header["elements"]], dtype=np.int64)
    distances, sparse = (
        _finite(header[key], key).reshape(count, count) for key in ("shortest_distances", "sparse_distances")
    )
    groups = np.array(header["radial_groups"], dtype=np.int64).reshape(count)
    if (
        not count
        or not 0 < len(states) <= MOST_STATES
        or not {at for each in states.by_formula.values() for at in each} <= {*range(len(states))}
        or (np.diff(numbers) <= 0).any()
        or not np.array_equal(np.unique(groups), np.arange(len(np.unique(groups))))
        or not ((distances > 0) & (distances < header["settings"]["cutoff"])).all()
        or not (sparse > 0).all()
    ):
        raise ValueError("the elements, states, groups or shortest distances are impossible")
    return Statistics(
        numbers, distances, sparse, groups, float(_finite(header["force_scale"], "force_scale")), states
    )


def _built_in(
    header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], statistics: Statistics
) -> EquivariantNetwork:
    keys = [each.name for each in dataclasses.fields(Architecture)]
    architecture = checked_architecture({key: header["settings"][key] for key in keys})
    builder = builder_of(architecture, statistics)
    descriptors = {"descriptors": (builder.elements, builder.descriptors)} if builder.descriptors else {}
    _check_shapes(arrays, builder, descriptors | {"gains": (architecture.layers,)})
    network = EquivariantNetwork(architecture, statistics)
    network.load_state_dict({name: torch.tensor(each) for name, each in arrays.items()})
    network.has_fragments = bool(header["has_fragments"])
    unfitted = {key: each for key, each in vars(network.prior).items() if key != "bindings"}
    fitted = {key: _finite(header[key], key).reshape(each.shape) for key, each in unfitted.items()}
    if not all(
        (fitted.get(key, np.ones(1)) > 0).all() for key in ("fewest_bonds", "most_bonds", "repulsion_reach")
    ):
        raise ValueError("the prior's limits must be positive")
    network.set_prior(bindings=_by_element(header, "binding_energies"), **fitted)
    return network


def _nequix(
    header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], statistics: Statistics
) -> nequix.Nequix:
    settings = header["settings"]
    shape = build(nequix.Shape, settings | {"channels": tuple(settings["channels"])}, "settings")
    _check_shapes(arrays, nequix.builder_of(shape, statistics), {})
    network = nequix.Nequix(shape, statistics)
    network.load_state_dict({name: torch.tensor(each) for name, each in arrays.items()})
    is_known = np.isin(header["elements"], header["nequix"]["free_atoms"])
    network.set_bindings(_by_element(header, "binding_energies"), is_known)
    return network


def _check_shapes(arrays: Mapping[str, np.ndarray], builder: Builder, others: Mapping[str, tuple]) -> None:
    """Before a network is made, so that a header cannot claim more memory than its file holds."""
    shapes = {f"weights.{name}": each.shape for name, each in builder.weights.items()}
    if {name: each.shape for name, each in arrays.items()} != {**shapes, **others}:
        raise ValueError("the weights do not fit the settings")


def _own_network(
    header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], statistics: Statistics, given: Model | None
) -> OwnNetwork:
    stored, cutoff = header["network"], header["settings"]["cutoff"]
    name = f"{stored['name']!r:.80}"
    if given is None:
        raise Mismatch(
            f"it holds a user's own network, {name}. Give an instance of it as `network`, in Python, to "
            "forcefield.load or forcefield.train."
        )
    try:
        inner, kind = copy_of(given), type(given).__name__
    except InputError as error:
        raise Mismatch(str(error)) from None
    if missing := [head for head in stored["heads"] if head not in inner.heads]:
        raise Mismatch(f"its network {name} has the head {missing[0]!r:.80}, which this {kind} lacks.")
    shapes = {key: each.shape for key, each in inner.state_dict().items()}
    if shapes != {key: each.shape for key, each in arrays.items()}:
        raise Mismatch(f"its network {name} has other weights than this {kind}.")
    inner.load_state_dict({key: torch.tensor(each) for key, each in arrays.items()})
    for key, found in _probe(inner, statistics, stored["heads"]).items():
        expected = stored["probe"][key]
        tolerance = 1e-3 * np.abs(expected).max() + 1e-6
        is_comparable = inner.cutoff == cutoff and len(found) == len(expected)
        if not (is_comparable and np.allclose(found, expected, 0, tolerance)):
            raise Mismatch(
                f"with these weights, this {kind} gives other {key} than {name} did, "
                f"whose cutoff was {cutoff} Å. Use the same code and arguments as in training."
            )
    network = OwnNetwork(inner, statistics.numbers)
    network.heads, is_known = tuple(stored["heads"]), np.isin(header["elements"], stored["free_atoms"])
    network.set_bindings(_by_element(header, "binding_energies"), is_known)
    return network


def _probe(network: Model, statistics: Statistics, heads: Sequence[str]) -> dict[str, list[float]]:
    """What tells the same code from other code."""
    try:
        found = probe(copy_of(network).eval(), statistics.numbers)
    except Exception as error:  # of the user's code, so the file is not to blame
        raise Mismatch(f"this {type(network).__name__} fails on four atoms: {error!r}") from error
    return {key: found[key].flatten().tolist() for key in ("energies", *heads)}


def _by_element(header: Mapping[str, Any], key: str) -> np.ndarray:
    return _finite([header[key][symbol] for symbol in header["elements"]], key)


def _finite(values: Any, name: str) -> np.ndarray:
    _check_finite({name: (array := np.array(values, dtype=np.float64))})
    return array


def _check_finite(arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds a number that is not finite")
