"""Writing a few frames as the public sets have them."""

import json

import h5py
import numpy as np
import pytest
from ase import units
from ase.data import chemical_symbols

KBAR = 1e3 * units.bar


def structure(frame):
    places = zip(frame.numbers, frame.positions, frame.positions @ np.linalg.inv(frame.cell), strict=True)
    sites = [
        {"species": [{"element": chemical_symbols[number], "occu": 1}], "abc": [*abc], "xyz": [*xyz]}
        for number, xyz, abc in places
    ]
    return {"@class": "Structure", "charge": None, "lattice": {"matrix": frame.cell.tolist()}, "sites": sites}


def mptrj_record(frame):
    return {
        "structure": structure(frame),
        "uncorrected_total_energy": frame.energy,
        "corrected_total_energy": frame.energy - 1,
        "energy_per_atom": (frame.energy - 1) / len(frame.numbers),
        "force": frame.forces.tolist(),
        "stress": (-frame.stress / KBAR).tolist(),
        "magmom": None,
    }


def write_mptrj(path, frames):
    records = {f"mp-1-0-{number}": mptrj_record(each) for number, each in enumerate(frames)}
    path.write_text(json.dumps({"mp-0": {}, "mp-1": records}))


def write_spice(path, frames, smiles="[O:1]([H:2])[H:3].[O:4]([H:5])[H:6]"):
    with h5py.File(path, "w") as file:
        file["filtered out/conformations"] = np.zeros(0)
        group, atoms = file.create_group("water"), len(frames[0].numbers)
        if smiles:
            group.create_dataset("smiles", data=[smiles], dtype=h5py.string_dtype())
        group["atomic_numbers"] = frames[0].numbers
        group["conformations"] = [each.positions / units.Bohr for each in frames]
        group["dft_total_energy"] = [each.energy / units.Hartree for each in frames]
        group["dft_total_gradient"] = [-each.forces * units.Bohr / units.Hartree for each in frames]
        group["formation_energy"] = np.ones(len(frames))
        group["scf_dipole"] = np.ones((len(frames), 3))
        group["mbis_charges"] = np.full((len(frames), atoms, 1), -0.999 / atoms)
        group["mayer_indices"] = np.ones((len(frames), atoms, atoms))


def write_lmdb(path, frames, **data):
    backend = pytest.importorskip("ase_db_backends.aselmdb")
    with backend.LMDBDatabase(path) as database:
        for frame in frames:
            database.write(frame.to_atoms(), data=data)
    path.with_name(f"{path.name}-lock").unlink()
