"""What the prior and the bounded network give where the data are silent."""

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.morse import MorsePotential
from ase.md.langevin import Langevin
from tblite.ase import TBLite

import forcefield
from tests.support import TINY_MODEL, as_frame, random_potential, relabelled, sample


def trained(folder, frames, epochs, **model):
    config = {"data": {"train": frames}, "model": model, "training": {"epochs": epochs}, "output": folder}
    return forcefield.Calculator(
        forcefield.train(config).model_path, relative_energies=True, max_uncertainty=None
    )


def pulled(atoms, fixed, moved, distance):
    """The `moved` atoms leave along the bond from `fixed` to the first of them."""
    atoms, axis = atoms.copy(), atoms.get_distance(fixed, moved[0], vector=True)
    atoms.positions[moved] += distance * axis / np.linalg.norm(axis)
    return atoms


def cost_and_hump(calculator, *bond):
    curve = [calculator.get_potential_energy(pulled(*bond, each)) for each in [*np.arange(0, 4, 0.1), 7]]
    return curve[-1] - curve[0], max(curve) - curve[-1]


def test_bonds_break_at_a_cost_and_without_a_hump_though_the_data_have_no_free_atoms(shared, tmp_path):
    calculator = trained(tmp_path, str(shared / "data/g2/train.xyz.xz"), epochs=3)
    for name in ("H2", "CO", "CH4", "H2O"):
        cost, hump = cost_and_hump(calculator, molecule(name), 0, [1])
        assert cost > 2 and hump < 0.5, name


def test_a_multiple_bond_is_learned_down_to_the_short_end_of_its_data(tmp_path):
    def nitrogen(length):
        atoms = Atoms("N2", [[0, 0, 0], [0, 0, length]])
        atoms.calc = MorsePotential(epsilon=9.9, r0=1.1, rho0=2.96)
        atoms.get_forces()
        return atoms

    lengths = np.sort(np.random.default_rng(0).normal(1.1, 0.03, 300))
    calculator = trained(tmp_path, [*map(nitrogen, lengths)], epochs=20)
    for length in (lengths[5], lengths[0]):
        atoms = nitrogen(length)
        assert calculator.get_forces(atoms)[1, 2] == pytest.approx(atoms.get_forces()[1, 2], rel=0.1)


@pytest.mark.parametrize("element", ["C", "H"])
def test_with_free_atoms_a_bond_costs_about_what_the_labels_theory_says(molecule_model, element):
    atoms = sample("ethanol_test")
    bonded = (atoms.get_all_distances() < 1.7) & (atoms.get_all_distances() > 0)
    hydrogens = {at: np.flatnonzero(bonded[at] & (atoms.numbers == 1)).tolist() for at in range(len(atoms))}
    other, methyl = sorted(np.flatnonzero(atoms.numbers == 6), key=lambda at: len(hydrogens[at]))
    bond = (other, [methyl, *hydrogens[methyl]]) if element == "C" else (methyl, hydrogens[methyl][:1])
    whole, moved, rest = (
        TBLite(verbosity=0).get_potential_energy(each)
        for each in (atoms, atoms[bond[1]], atoms[np.delete(np.arange(len(atoms)), bond[1])])
    )
    cost, hump = cost_and_hump(forcefield.Calculator(molecule_model, max_uncertainty=None), atoms, *bond)
    assert cost == pytest.approx(moved + rest - whole, abs=2) and hump < 0.5


@pytest.fixture(scope="module")
def silicon_frames(shared):
    return ase.io.read(shared / "data/mlearn/Si_train.xyz.xz", ":")


@pytest.fixture(scope="module")
def silicon(silicon_frames, tmp_path_factory):
    return trained(tmp_path_factory.mktemp("silicon"), silicon_frames[::2], epochs=4)


@pytest.mark.xdist_group("silicon")
def test_the_cohesive_energy_is_near_the_true_one(silicon):
    free, crystal = map(silicon.get_potential_energy, (Atoms("Si"), bulk("Si", a=5.47)))
    assert free - crystal / 2 == pytest.approx(4.6, abs=1)


@pytest.mark.xdist_group("silicon")
@pytest.mark.parametrize("kind", ["diamond", "sc", "bcc", "fcc", "hcp"])
def test_the_energy_of_a_crushed_crystal_rises(silicon, kind):
    """From 10 Å³ per atom, as so brief a training does not yet place the minima of the dense phases."""
    unit = bulk("Si", kind, a=1.0)
    lengths = (np.linspace(10, 3, 15) * len(unit) / unit.get_volume()) ** (1 / 3)
    energies = [silicon.get_potential_energy(bulk("Si", kind, a=each)) for each in lengths]
    assert (np.diff(energies) > 0).all()


@pytest.mark.xdist_group("silicon")
def test_inside_the_shortest_bond_of_the_data_only_the_repulsion_changes(silicon):
    dimers = [Atoms("Si2", [[0, 0, 0], [length, 0, 0]]) for length in np.linspace(1.6, 0.8, 9)]
    terms = [silicon.get_property("energy_terms", each) for each in dimers]
    network, priors = (np.diff([each[name] for each in terms]) for name in ("network", "priors"))
    assert (np.abs(network) < 0.05 * priors).all()


@pytest.mark.xdist_group("silicon")
def test_no_atom_leaves_a_liquid_slab(silicon, silicon_frames):
    slab = max((each for each in silicon_frames if len(each) == 64), key=Atoms.get_potential_energy).copy()
    slab.wrap()
    slab.cell[2] *= 4
    slab.calc, rng = silicon, np.random.default_rng(0)
    Langevin(slab, 2 * units.fs, temperature_K=2000, friction=0.1, fixcm=False, rng=rng).run(500)
    assert np.sort(slab.get_all_distances(mic=True))[:, 1].max() < 3.2


def test_distant_neutral_molecules_keep_their_charges_and_hardly_interact(polar_molecule_model):
    calculator = forcefield.Calculator(
        polar_molecule_model, "float64", max_uncertainty=None, relative_energies=True
    )
    first, second = sample("ethanol_test"), molecule("H2O")
    second.positions += [80, 0, 0]
    apart = sum(map(calculator.get_potential_energy, (first, second)))
    assert calculator.get_potential_energy(first + second) == pytest.approx(apart, abs=1e-3)
    charges = calculator.get_charges(first + second)
    assert abs(charges[: len(first)].sum()) < 1e-9 < 1e-3 < np.abs(charges).max()


def test_no_density_gives_the_network_an_absurd_energy():
    rng = np.random.default_rng(0)

    def cell(volume_per_atom):
        length = (8 * volume_per_atom) ** (1 / 3)
        numbers = [1, 8, 26, 74] * 2
        return as_frame(Atoms(numbers, scaled_positions=rng.random((8, 3)), cell=[length] * 3, pbc=True))

    usual = [cell(20) for _ in range(4)]
    potential = random_potential(usual, priors="none")
    near, far = (
        max(np.abs(found.energies).max() for _, found in potential.predict(frames))
        for frames in (usual, [*map(cell, np.geomspace(0.5, 500, 12))])
    )
    assert far < 30 * near


def test_without_priors_a_small_difference_of_two_theories_stays_small(tmp_path):
    differences = [
        relabelled(each, energy=0.01 * each.get_potential_energy(), forces=0.01 * each.get_forces())
        for each in sample("ethanol_train", "-60:")
    ]
    calculator = trained(tmp_path, differences, epochs=4, priors="none", **TINY_MODEL)
    dimers = [Atoms("CO", [[0, 0, 0], [each, 0, 0]]) for each in np.linspace(0.2, 6, 30)]
    assert np.ptp([*map(calculator.get_potential_energy, dimers)]) < 0.5
