"""Structures in memory read like their file."""

import dataclasses

import ase.io
import numpy as np
import pytest
import yaml
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from ase.units import Hartree

import forcefield
from forcefield.data import read
from forcefield.data.checking import check
from forcefield.data.converting import convert
from forcefield.data.reading import iter_frames, sources_of
from forcefield.errors import InputError
from tests.support import SAMPLES, TINY_MODEL, relabelled, sample, weights_of

FILE = SAMPLES / "ethanol_test.xyz"


def copper():
    atoms = bulk("Cu", cubic=True)
    atoms.rattle(0.05, seed=1)
    atoms.calc = EMT()
    return atoms


def essence(frames):
    return [(each.energy, each.positions.tolist(), each.forces.tolist()) for each in frames]


def test_every_kind_of_collection_reads_like_the_file(tmp_path):
    images, expected = sample("ethanol_test", ":4"), read(FILE)[:4]
    ase.io.write(tmp_path / "a.traj", images)
    with ase.io.Trajectory(tmp_path / "a.traj") as trajectory:
        for data in (images, iter(images), trajectory, expected, [images[:2], expected[2], images[3]]):
            assert essence(read(data)) == essence(expected)
    assert essence(read(images[0])) == essence(read(expected[0])) == essence(expected[:1])


def test_each_run_of_structures_is_one_source_with_its_own_name():
    atoms = sample("ethanol_test")
    sources = sources_of([atoms, atoms, FILE, atoms], {})
    assert [each.name for each in sources] == ["Atoms in memory", str(FILE), "Atoms in memory (2)"]
    assert [each.path for each in sources] == [None, FILE, None]


def test_keys_units_weights_and_state_apply_and_the_atoms_stay_as_they_were():
    atoms = sample("ethanol_test").copy()
    atoms.info = info = {"REF_energy": -2.0, "config_weight": 3.0, "charge": 1}
    atoms.arrays["REF_forces"], before = np.ones((9, 3)), dict(info)
    (frame,) = read(atoms, energy_unit="Hartree")
    assert (frame.energy, frame.weight, frame.charge) == (-2 * Hartree, 3, 1)
    assert (frame.forces == Hartree).all()
    assert atoms.info == before and (atoms.arrays["REF_forces"] == 1).all()


def test_no_calculation_is_started_and_no_constraint_is_applied():
    atoms = copper()
    assert read(atoms)[0].energy is None and not atoms.calc.results
    forces = atoms.get_forces()
    atoms.constraints = [FixAtoms([0])]
    (frame,) = read(atoms)
    assert np.array_equal(frame.forces, forces)
    assert frame.arrays["move_mask"].tolist() == [False, True, True, True]


def test_results_for_another_geometry_are_no_labels():
    atoms = copper()
    atoms.get_forces()
    atoms.positions[0] += 0.01
    with pytest.raises(InputError, match="Atoms in memory, frame 0: its positions changed"):
        read(atoms)
    (frame,) = iter_frames(sources_of(atoms, {})[0], labels_used=False)
    assert frame.energy is None and np.array_equal(frame.positions, atoms.positions)


def test_a_generator_may_move_the_same_atoms_on():
    atoms, energies = copper(), []

    def steps():
        for _ in range(3):
            atoms.positions[0] += 0.05
            energies.append(atoms.get_potential_energy())
            yield atoms

    assert [each.energy for each in read(steps())] == energies


def test_frames_are_checked_and_never_converted_twice():
    frame = read(FILE)[0]
    with pytest.raises(InputError, match="Leave out the option energy_unit"):
        read(frame, energy_unit="Hartree")
    with pytest.raises(InputError, match="'energy' is not finite"):
        read(dataclasses.replace(frame, energy=np.nan))
    with pytest.raises(InputError, match=r"forces must be an array of shape \[9, 3\]"):
        read(dataclasses.replace(frame, forces=frame.forces[1:]))


def test_check_and_convert_take_atoms(tmp_path):
    images = sample("ethanol_test", ":12")
    assert convert(images, tmp_path / "a.store") == 12
    assert essence(read(tmp_path / "a.store")) == essence(read(FILE)[:12])
    images[5] = relabelled(images[5], energy=np.nan)
    (error,) = check(images).errors
    assert str(error).startswith("Atoms in memory, frame 5")


def test_training_from_atoms_is_training_from_their_file(tmp_path):
    images = sample("ethanol_test", ":12")
    ase.io.write(tmp_path / "a.traj", images)

    def train(data, name, **flags):
        sets = {"train": data, "test": {"few": {"path": images[:2], "energy_key": "energy"}}}
        config = {"data": sets, "model": TINY_MODEL, "training": {"epochs": 1, "threads": 1}}
        return forcefield.train(config | {"output": tmp_path / name}, **flags)

    outcome = train(images, "memory")
    assert weights_of(outcome).equal(weights_of(train(tmp_path / "a.traj", "file")))
    written = tmp_path / "memory" / "config.yaml"
    assert yaml.safe_load(written.read_text())["data"]["train"] == [{"in_memory": "12 structure(s)"}]
    with pytest.raises(InputError, match=r"12 structure\(s\) in memory.*resume=True"):
        forcefield.train(written, resume=True)
    with pytest.raises(InputError, match=r"data\.train in memory differs"):
        train(images[::-1], "memory", resume=True)
    assert train(images, "memory", resume=True).errors.keys() == outcome.errors.keys()


def test_a_result_for_another_charge_is_no_label(molecule_model):
    atoms = sample("ethanol_test")
    atoms.info["charge"] = 1  # which only describes a stored result
    assert read(atoms)[0].charge == 1
    atoms.info["charge"], atoms.calc = 0, forcefield.Calculator(molecule_model)
    assert atoms.get_potential_energy() == read(atoms)[0].energy
    atoms.info["charge"] = 1
    with pytest.raises(InputError, match="charge or spin changed"):
        read(atoms)
