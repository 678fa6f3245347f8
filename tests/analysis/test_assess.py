import json

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.morse import MorsePotential

import forcefield
from forcefield.analysis.bonds import Bonds
from forcefield.analysis.holes import find_holes
from forcefield.data import read
from forcefield.model.blocks.prior import nuclear_constants
from forcefield.model.dimers import scan_dimers
from forcefield.model.evaluator import Evaluator
from tests.support import SAMPLES, relabelled, sample, tiny_config


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ase.io.write("one.xyz", sample("ethanol_test"))


def assessed(model, temperature=300):
    return forcefield.assess(model, read("one.xyz"), temperature, seconds=0, seed=0)


def test_a_trained_model_passes(command, molecule_model, tmp_path):
    status, output, _ = command(
        "assess", "--model", molecule_model, "one.xyz", "--seconds=0", "--temperature=300", "--json"
    )
    found = json.loads(output)
    assert (
        status == 0 and found["fit"] and (found["pairs"], found["holes"], found["offending"]) == (6, 0, None)
    )
    assert [each["picoseconds"] for each in found["trajectories"]] == pytest.approx([0.1] * 4, rel=0.01)
    assert [path.name for path in tmp_path.iterdir()] == ["one.xyz"]


@pytest.mark.slow
def test_a_crystal_passes_and_a_long_file_is_sampled(command, crystal_model):
    ase.io.write("cells.xyz", [bulk("SiC", "zincblende", 4.52) * 2] * 30)
    status, output, _ = command(
        "assess", "--model", crystal_model, "cells.xyz", "--seconds=0", "--temperature=100"
    )
    assert "16 of the 30 structures" in output and "Fit for dynamics at 100 K" in output and status == 0


def test_a_model_of_four_frames_fails_and_leaves_its_frames(command, tmp_path):
    config = tiny_config(tmp_path, sample("ethanol_test", ":4"), training={"epochs": 1})
    model = forcefield.train(config).model_path
    (tmp_path / "offending.xyz").write_text("earlier")
    status, output, messages = command("assess", "--model", model, "one.xyz", "--seconds=0")
    assert status == 1 and "Unfit" in output and "extrapolates" in output and "breaks the bond" in output
    assert "offending-2.xyz" in messages and (tmp_path / "offending.xyz").read_text() == "earlier"
    assert [f"- {each.info['reason']}" for each in ase.io.read("offending-2.xyz", ":")] == output.split(
        "K.\n"
    )[1].splitlines()


def test_a_hole_is_found_and_the_dynamics_explode_in_it(molecule_model, monkeypatch):
    def with_attraction(numbers):
        strengths, decays = nuclear_constants(numbers)
        strengths[[1, len(numbers)]] *= -1e4  # of H–C and C–H
        return strengths, decays

    monkeypatch.setattr("forcefield.model.blocks.prior.nuclear_constants", with_attraction)
    potential = forcefield.load(molecule_model)
    holes = find_holes(potential, [*map(potential.prepare, read("one.xyz"))])
    # On its way to another hydrogen, one falls into their carbon.
    assert [(each.pair, len(each.frame.numbers)) for each in holes] == [("H–C", 2), ("H–H", 9), ("H–C", 9)]
    found = assessed(potential, temperature=5000)
    assert found.holes == 3 and any(each.exploded for each in found.trajectories)
    assert "exploded after" in " ".join(found.reasons) and len(found.offending) == len(found.reasons)


def test_a_deep_bond_is_no_hole_but_a_well_that_no_electrons_could_make_is(tmp_path, monkeypatch):
    frames = [relabelled(Atoms(symbol), energy=0.0) for symbol in "CNOW"]
    for symbols, length, depth in [("CO", 1.13, 16), ("N2", 1.1, 18), ("W2", 2.05, 18)]:
        morse = MorsePotential(epsilon=depth, r0=length, rho0=2)
        for share in np.linspace(0.93, 1.1, 8):
            atoms = Atoms(symbols, [[0, 0, 0], [0, 0, share * length]], calculator=morse)
            frames.append(relabelled(atoms, energy=atoms.get_potential_energy(), forces=atoms.get_forces()))
    potential = forcefield.load(forcefield.train(tiny_config(tmp_path, frames)).model_path)
    dimers = [potential.prepare(each) for each in read(tmp_path / "frames.xyz")[7::8]]
    assert len(dimers) == 3 and all(result.energy < -15 for _, result in potential.predict_prepared(dimers))
    assert not find_holes(potential, dimers)

    def with_wells(potential, pairs, distances):
        energies, pushes = scan_dimers(potential, pairs, distances)
        return energies - 50 * (pairs == 3).all(axis=1)[:, None] * np.exp(-((distances - 4) ** 2) * 4), pushes

    monkeypatch.setattr("forcefield.analysis.holes.scan_dimers", with_wells)
    assert [each.pair for each in find_holes(potential, dimers)] == ["W–W"]


def test_forces_that_are_no_gradient_show_as_drift(molecule_model, monkeypatch):
    real = Evaluator.__call__

    def stirring(*arguments):
        prediction = real(*arguments)
        prediction.forces = prediction.forces + 0.1
        return prediction

    monkeypatch.setattr(Evaluator, "__call__", stirring)
    assert "drifts in energy" in " ".join(assessed(molecule_model).reasons)


def test_a_proton_may_hop_but_not_leave():
    def bridge(place, **options):
        return Atoms("OHO", [[0, 0, 0], [place, 0, 0], [2.7, 0, 0]], **options)

    bonds = Bonds(bridge(0.97))
    assert not any(bonds.broken(bridge(place)) for place in np.linspace(0.9, 1.8, 30))
    assert bonds.broken(bridge(-1.7)) == [(0, 1)]
    assert not bonds.broken(bridge(20.97, cell=[20, 20, 20], pbc=True))
    assert not Bonds(Atoms("Cu2", [[0, 0, 0], [2.4, 0, 0]])).broken(Atoms("Cu2", [[0, 0, 0], [9, 0, 0]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["one.xyz", "--temperature=-5"], "--temperature must lie between"),
        (["one.xyz", "--temperature=nan"], "--temperature must lie between"),
        (["one.xyz", "--output=one.xyz"], "also an input"),
        (["one.xyz", "--output=frames.txt"], "extended XYZ"),
        ([SAMPLES / "crystal_test.xyz"], "is Si, but the model"),
        (["atom.xyz"], "only free atoms"),
    ],
)
def test_mistakes_are_refused(command, molecule_model, arguments, message):
    ase.io.write("atom.xyz", Atoms("H"))
    status, _, messages = command("assess", "--model", molecule_model, *arguments)
    assert status == 2 and message in messages
