"""One safetensors file per model: the weights, and a versioned JSON header with all else.

docs/model-file.md describes the format. Nothing in a file is ever run.
"""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch
from ase.data import atomic_numbers

from forcefield.errors import InputError, located
from forcefield.files import replacing
from forcefield.model.domain import Domain
from forcefield.model.network import weight_shapes
from forcefield.model.settings import Architecture, checked_architecture
from forcefield.potential import Potential
from forcefield.schema import field_names

FORMAT_VERSION = 1
_HEADER_KEY, _CHECKSUM_KEY = "forcefield", "sha256"
_PICKLE_STARTS = (b"PK\x03\x04", *(bytes([0x80, protocol]) for protocol in range(2, 6)))


def save(potential: Potential, path: Path, provenance: Mapping[str, Any], errors: Mapping[str, Any]) -> None:
    domain = potential.domain
    header = json.dumps(
        {
            "format_version": FORMAT_VERSION,
            "units": {"energy": "eV", "length": "Angstrom"},
            "settings": dataclasses.asdict(potential.network.architecture),
            "elements": domain.symbols,
            "radial_groups": domain.groups.tolist(),
            "charge": domain.charge,
            "spins": domain.spins,
            "force_scale": domain.force_scale,
            "shortest_distances": domain.shortest_distances.tolist(),
            "core_heights": potential.repulsion.core_heights.tolist(),
            "bare_heights": potential.repulsion.bare_heights.tolist(),
            "reference_energies": dict(
                zip(domain.symbols, potential.baseline.references.tolist(), strict=True)
            ),
            "binding_energies": dict(zip(domain.symbols, potential.baseline.bindings.tolist(), strict=True)),
            "provenance": provenance,
            "errors": errors,
        },
        allow_nan=False,
    )
    arrays = {name: tensor.float().numpy() for name, tensor in potential.network.state_dict().items()}
    _check_finite(arrays)
    content = safetensors.numpy.save(arrays, {_HEADER_KEY: header, _CHECKSUM_KEY: _checksum(header, arrays)})
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def load(path: str | os.PathLike[str]) -> Potential:
    """The trained model in `path`, as a `torch.nn.Module` in float32."""
    return _open(Path(path))[0]


def describe(path: Path) -> dict[str, Any]:
    """The header of a model file that loads, with its cutoff and its number of parameters."""
    potential, header = _open(path)
    return {
        "cutoff": potential.cutoff,
        "parameters": sum(each.numel() for each in potential.parameters()),
        **header,
    }


def _open(path: Path) -> tuple[Potential, dict[str, Any]]:
    with located(path):
        text, arrays = _read(path)
        try:
            header = json.loads(text)
            return _rebuild(header, arrays), header
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"the model's header is not valid ({type(error).__name__}: {error}).") from error


def _read(path: Path) -> tuple[str, dict[str, np.ndarray]]:
    if path.is_dir():
        raise InputError(f"this is a folder. Name a model file, such as {path / 'model.safetensors'}.")
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise InputError(f"the file cannot be read: {error.strerror}.") from error
    try:
        with safetensors.safe_open(path, framework="np") as stored:
            metadata = stored.metadata() or {}
            if _HEADER_KEY not in metadata:
                raise InputError("this safetensors file was not written by `forcefield train`.")
            _check_version(metadata[_HEADER_KEY])
            arrays = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118 - not a mapping
    except (safetensors.SafetensorError, TypeError) as error:
        if start.startswith(_PICKLE_STARTS):
            raise InputError(
                "this is a pickle or a zip archive, which can run code when loaded, so it is not opened. "
                "Give the model.safetensors that `forcefield train` wrote."
            ) from None
        raise InputError(f"this is not a model file, or it is cut off ({error}).") from error
    if metadata.get(_CHECKSUM_KEY) != _checksum(metadata[_HEADER_KEY], arrays):
        raise InputError("the file is damaged: its checksum does not match. Copy it again.")
    return metadata[_HEADER_KEY], arrays


def _check_version(text: str) -> None:
    try:
        version = json.loads(text)["format_version"]
    except (KeyError, TypeError, ValueError, RecursionError):
        raise InputError("the file is damaged: its header states no format version.") from None
    if version != FORMAT_VERSION:
        raise InputError(
            f"the model has format version {version}, but this release reads up to version {FORMAT_VERSION}. "
            "Upgrade forcefield-kit."
        )


def _rebuild(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> Potential:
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
        charge=float(header["charge"]),
        spins={formula: int(spin) for formula, spin in dict(header["spins"]).items()},
    )
    references, bindings = (
        np.array([header[key][symbol] for symbol in symbols], dtype=np.float64)
        for key in ("reference_energies", "binding_energies")
    )
    _check_finite(
        {
            **arrays,
            "energies": references + bindings + domain.force_scale,
            "the repulsion": core_heights + bare_heights,
        }
    )
    if (
        not symbols
        or (np.diff(domain.numbers) <= 0).any()
        or not np.array_equal(np.unique(domain.groups), np.arange(len(np.unique(domain.groups))))
        or not ((distances > 0) & (distances < architecture.cutoff)).all()
    ):
        raise ValueError("the elements, their groups or their shortest distances are impossible")
    # Compared before the network is made, so that a header cannot claim more memory than its file holds.
    if {name: array.shape for name, array in arrays.items()} != weight_shapes(architecture, domain):
        raise ValueError("the weights do not fit the settings")

    potential = Potential(architecture, domain)
    potential.network.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
    potential.baseline.references, potential.baseline.bindings = references, bindings
    potential.repulsion.core_heights, potential.repulsion.bare_heights = core_heights, bare_heights
    return potential


def _check_finite(arrays: Mapping[str, np.ndarray]) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds a number that is not finite")


def _checksum(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()
