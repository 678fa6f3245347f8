"""One safetensors file per model: the weights, and a versioned JSON header with all else.

docs/model-file.md describes the format. Nothing in a file is ever run.
"""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ase.data import atomic_numbers

from forcefield.errors import InputError
from forcefield.model.compositions import Compositions
from forcefield.model.domain import Domain
from forcefield.model.network import weight_shapes
from forcefield.model.settings import Architecture, checked_architecture
from forcefield.model.states import MOST_STATES, State, States
from forcefield.model.uncertainty import Uncertainty
from forcefield.model.upgrade import upgraded
from forcefield.potential import Potential
from forcefield.schema import field_names
from forcefield.tensorfile import Contents, Format, prefixed

FORMAT = Format("model", key="forcefield", version=2)


def save(potential: Potential, path: Path, provenance: Mapping[str, Any], errors: Mapping[str, Any]) -> None:
    header, arrays = contents_of(potential)
    FORMAT.write(path, Contents(header | {"provenance": provenance, "errors": errors}, arrays))


def load(path: str | os.PathLike[str]) -> Potential:
    """The trained model in `path`, as a `torch.nn.Module` in float32."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a model file, not {path!r:.80}.")
    return load_described(Path(path))[0]


def describe(path: Path) -> dict[str, Any]:
    """The header of a model file that loads, with its cutoff and its number of parameters."""
    return load_described(path)[1]


def load_described(path: Path) -> tuple[Potential, dict[str, Any]]:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a model file, such as {path / 'model.safetensors'}.")
    contents = FORMAT.read(path)
    with FORMAT.interpreting(path):
        potential = rebuild(contents)
    contents.header["compositions"] = potential.compositions.basis
    parameters = sum(each.numel() for each in potential.parameters())
    return potential, {"cutoff": potential.cutoff, "parameters": parameters, **contents.header}


def contents_of(potential: Potential) -> Contents:
    """All that its predictions depend on."""
    domain, baseline = potential.domain, potential.baseline
    header = {
        "format_version": FORMAT.version,
        "units": {"energy": "eV", "length": "Angstrom"},
        "settings": dataclasses.asdict(potential.network.architecture),
        "elements": domain.symbols,
        "radial_groups": domain.groups.tolist(),
        "states": [
            state._asdict() | {"energy": float(energy)}
            for state, energy in zip(domain.states.known, baseline.state_energies, strict=True)
        ],
        "formulas": domain.states.by_formula,
        "compositions": potential.compositions.basis,
        "hydrogen_bonds": domain.hydrogen_bonds.tolist(),
        "force_scale": domain.force_scale,
        "shortest_distances": domain.shortest_distances.tolist(),
        "core_heights": potential.repulsion.core_heights.tolist(),
        "bare_heights": potential.repulsion.bare_heights.tolist(),
        "reference_energies": dict(zip(domain.symbols, baseline.references.tolist(), strict=True)),
        "binding_energies": dict(zip(domain.symbols, baseline.bindings.tolist(), strict=True)),
    }
    arrays = {name: tensor.float().cpu().numpy() for name, tensor in potential.network.state_dict().items()}
    if potential.uncertainty:
        arrays |= prefixed("uncertainty", vars(potential.uncertainty))
    _check_finite(arrays)
    return Contents(header, arrays)


def rebuild(contents: Contents) -> Potential:
    header, arrays = upgraded(contents)
    architecture = checked_architecture(
        {name: header["settings"][name] for name in field_names(Architecture)}
    )
    symbols = header["elements"]
    distances, core_heights, bare_heights = (
        np.array(header[key], dtype=np.float64).reshape(len(symbols), len(symbols))
        for key in ("shortest_distances", "core_heights", "bare_heights")
    )
    domain = Domain(
        numbers=np.array([atomic_numbers[symbol] for symbol in symbols], dtype=np.int64),
        shortest_distances=distances,
        groups=np.array(header["radial_groups"], dtype=np.int64).reshape(len(symbols)),
        force_scale=float(header["force_scale"]),
        states=States(
            tuple(State(float(each["charge"]), int(each["excess"])) for each in header["states"]),
            {name: [*map(int, each)] for name, each in dict(header["formulas"]).items()},
        ),
        hydrogen_bonds=np.array(header["hydrogen_bonds"], dtype=np.float64).reshape(len(symbols)),
    )
    references, bindings = (
        np.array([header[key][symbol] for symbol in symbols], dtype=np.float64)
        for key in ("reference_energies", "binding_energies")
    )
    state_energies = np.array([each["energy"] for each in header["states"]], dtype=np.float64)
    _check_finite(
        {
            "states": state_energies,
            "hydrogen_bonds": domain.hydrogen_bonds,
            **arrays,
            "energies": references + bindings + domain.force_scale,
            "the repulsion": core_heights + bare_heights,
        }
    )
    if (
        not symbols
        or not 0 < len(domain.states) <= MOST_STATES
        or not {at for each in domain.states.by_formula.values() for at in each}
        <= {*range(len(domain.states))}
        or (np.diff(domain.numbers) <= 0).any()
        or not np.array_equal(np.unique(domain.groups), np.arange(len(np.unique(domain.groups))))
        or not ((distances > 0) & (distances < architecture.cutoff)).all()
    ):
        raise ValueError("the elements, states, groups or shortest distances are impossible")
    # Compared before the network is made, so that a header cannot claim more memory than its file holds.
    weights, posterior = weight_shapes(architecture, domain), contents.part("uncertainty")
    shapes = Uncertainty.shapes(len(symbols), weights["weights.readout"][1]) if posterior else {}
    shapes = weights | {f"uncertainty.{name}": shape for name, shape in shapes.items()}
    if {name: array.shape for name, array in arrays.items()} != shapes:
        raise ValueError("the weights do not fit the settings")

    potential = Potential(architecture, domain)
    potential.network.load_state_dict({name: torch.tensor(arrays[name]) for name in weights})
    potential.uncertainty = Uncertainty(**posterior) if posterior else None
    potential.baseline.references, potential.baseline.bindings = references, bindings
    potential.baseline.state_energies = state_energies
    potential.compositions = Compositions(domain, ((name, state) for name, state in header["compositions"]))
    potential.repulsion.core_heights, potential.repulsion.bare_heights = core_heights, bare_heights
    return potential


def _check_finite(arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds a number that is not finite")
