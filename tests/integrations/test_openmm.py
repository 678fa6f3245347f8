import copy
import sys

import numpy as np
import pytest
from ase import units

import forcefield
from forcefield.errors import InputError
from forcefield.integrations.openmm import create_force
from tests.support import ROOT, assert_relative, doc_blocks, sample

openmm = pytest.importorskip("openmm", reason="OpenMM is not installed")
ENERGY = units.kJ / units.mol


def context_of(atoms, force, platform="Reference", is_periodic=False):
    system = openmm.System()
    for mass in atoms.get_masses():
        system.addParticle(mass)
    if atoms.cell.rank == 3:
        system.setDefaultPeriodicBoxVectors(*atoms.cell.array / 10)
    system.addForce(force)
    if is_periodic:
        system.addForce(classical := openmm.NonbondedForce())
        classical.setNonbondedMethod(classical.CutoffPeriodic)
        classical.setCutoffDistance(0.5)
        for _ in atoms:
            classical.addParticle(0, 0.1, 0)
    context = openmm.Context(
        system, openmm.VerletIntegrator(0.00025), openmm.Platform.getPlatformByName(platform)
    )
    context.setPositions(atoms.positions / 10)
    return context


def results(context):
    """The potential and the kinetic energy in eV, and forces in eV/Å."""
    state = context.getState(energy=True, forces=True)
    quantities = (state.getPotentialEnergy(), state.getKineticEnergy(), state.getForces(asNumpy=True) / 10)
    return [each.value_in_unit_system(openmm.unit.md_unit_system) * ENERGY for each in quantities]


@pytest.mark.parametrize("name", ["molecule", "crystal", "ion"])
def test_openmm_equals_the_calculator_and_conserves_energy(cases, name):
    atoms, model = cases[name]
    force = create_force(
        model, atoms.numbers, periodic=True, dtype="float64", charge=atoms.info.get("charge", 0)
    )
    context = context_of(atoms, force)
    energy, _, forces = results(context)
    assert_relative(energy, atoms.get_potential_energy(), 1e-10)
    assert_relative(forces, atoms.get_forces())
    context.setVelocitiesToTemperature(300, 1)
    history = np.array([context.getIntegrator().step(10) or results(context)[:2] for _ in range(12)])
    assert np.ptp(history.sum(axis=1)) < 0.01 * np.ptp(history[:, 0])


def test_openmm_sees_the_pressure_through_a_changing_box(cases):
    relaxed, model = cases["crystal"]
    atoms = relaxed.copy()
    atoms.calc = relaxed.calc
    atoms.set_cell(0.97 * atoms.cell, scale_atoms=True)  # a pressure near zero has no relative error
    context, energies = (
        context_of(atoms, create_force(model, atoms.numbers, periodic=True, dtype="float64")),
        [],
    )
    for scale in (1 - 1e-6, 1 + 1e-6):
        context.setPeriodicBoxVectors(*atoms.cell.array * scale / 10)
        context.setPositions(atoms.positions * scale / 10)
        energies.append(results(context)[0])
    assert_relative(np.diff(energies) / 2e-6 / atoms.get_volume(), atoms.get_stress()[:3].sum())


@pytest.mark.parametrize("platform", ["Reference", "CPU"])
def test_an_openmm_force_on_a_permuted_subset_sees_nothing_else(molecule_model, platform):
    atoms, particles = sample("crystal_test")[:4] + sample("ethanol_test"), [8, 4, 12, 5, 11, 6, 10, 7, 9]
    atoms.pbc, atoms.cell = False, [4, 4, 4]
    force = create_force(molecule_model, atoms.numbers[particles], particles=particles, dtype="float64")
    energy, _, forces = results(context_of(atoms, copy.deepcopy(force), platform))
    calculator = forcefield.Calculator(molecule_model, dtype="float64")
    assert_relative(energy, calculator.get_potential_energy(atoms[4:]), 1e-10)
    assert_relative(forces, [[0, 0, 0]] * 4 + calculator.get_forces(atoms[4:]).tolist())


@pytest.mark.parametrize("sign", ["box", "force", "subset"])
def test_a_periodic_system_is_refused_until_the_force_is_told_what_to_do(cases, sign):
    wrapped, model = cases["molecule"]
    atoms, options = wrapped.copy(), {"dtype": "float64"}
    if sign == "force":
        atoms.cell = None
    elif sign == "subset":
        atoms, options = atoms + atoms[:1], options | {"particles": range(9)}
        atoms.positions[-1] += 3

    def energy(force):
        return results(context_of(atoms, force, is_periodic=sign != "box"))[0]

    force = create_force(model, wrapped.numbers, **options)
    for each in (copy.deepcopy(force), force):
        with pytest.raises(Exception, match="periodic=True"):
            energy(each)
    assert results(context_of(sample("ethanol_test"), create_force(model, wrapped.numbers)))[0] < 0
    assert (
        energy(create_force(model, wrapped.numbers, periodic=False, max_uncertainty=None, **options))
        > wrapped.get_potential_energy() + 1
    )


@pytest.mark.parametrize("case", ["2 nm", "box of the context", "subset", "nested"])
def test_a_wrapped_molecule_is_refused_wherever_the_box_is(molecule_model, case):
    atoms, width = sample("ethanol_test").copy(), 20 if case == "2 nm" else 12
    atoms.center(about=0)
    force = create_force(molecule_model, atoms.numbers, particles=range(9) if case == "subset" else None)
    if case == "subset":
        atoms += atoms[:1]
    if case == "nested":
        force, inner = openmm.CustomCVForce("model"), force
        force.addCollectiveVariable("model", inner)
    context = context_of(atoms, force)
    context.setPeriodicBoxVectors(*np.eye(3) * width / 10)
    assert results(context)[0] < 0 and not context.getSystem().usesPeriodicBoundaryConditions()
    context.setPositions(atoms.positions % width / 10)
    with pytest.raises(Exception, match=r"in pieces.*periodic=True"):
        results(context)


def test_a_crystal_is_refused_inside_another_force(cases):
    atoms, model = cases["crystal"]
    force = openmm.CustomCVForce("model")
    force.addCollectiveVariable("model", create_force(model, atoms.numbers))
    with pytest.raises(Exception, match="has a periodic box"):
        results(context_of(atoms, force))


def test_openmm_runs_a_composition_whose_energy_is_only_relative(crystal_model):
    atoms = sample("crystal_test")[:5]
    atoms.cell, atoms.pbc, atoms.numbers = None, False, [14] * 5
    expected = forcefield.Calculator(crystal_model, max_uncertainty=None, relative_energies=True).get_forces(
        atoms
    )
    force = create_force(forcefield.load(crystal_model), atoms.numbers, max_uncertainty=None)
    assert_relative(results(context_of(atoms, force))[2], expected, 1e-5)


@pytest.mark.parametrize(
    ("numbers", "options", "message"),
    [
        (["C", "H"], {}, "one integer per atom"),
        ([1, [1, 8]], {}, "one integer per atom"),
        (None, {}, "one integer per atom"),
        ([1, 8], {"periodic": "no"}, "periodic must be true or false"),
        ([1, 8], {"periodc": True}, "Did you mean 'periodic'"),
        ([1, 8], {"particles": [0, [1]]}, "particles must be"),
        ([1, 8], {"spin": "triplet"}, "'spin' must be one number"),
        ([1, 14], {}, "atom 1 is Si"),
        ([1, 8], {"charge": -1}, "charge is -1"),
        ([1, 8], {"particles": [2, 2]}, "2 different indices"),
    ],
)
def test_mistakes_in_an_openmm_force_are_refused(molecule_model, numbers, options, message):
    with pytest.raises(InputError, match=message):
        create_force(molecule_model, numbers, **options)


def test_an_openmm_system_of_another_size_is_refused(molecule_model):
    with pytest.raises(Exception, match="2 atomic numbers, but the system 9 particles"):
        results(context_of(sample("ethanol_test"), create_force(molecule_model, [1, 8])))


def test_the_openmm_page_runs(molecule_model, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec(*doc_blocks("engines.md#OpenMM", "python", demo=molecule_model), {})
    assert float(capsys.readouterr().out.split()[0]) * ENERGY == pytest.approx(
        sample("ethanol_test").get_potential_energy(), abs=1
    )


def test_without_openmm_one_line_says_what_to_install(molecule_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "openmm", None)
    with pytest.raises(ImportError, match=r"^This needs openmm, which is not installed: pip install openmm$"):
        create_force(molecule_model, [1, 1])


def test_the_guard_stops_a_torn_molecule_unless_it_is_switched_off(molecule_model):
    atoms = sample("ethanol_test").copy()
    atoms.positions *= 1.5
    with pytest.raises(Exception, match=r"is uncertain by.*the context's positions"):
        results(context_of(atoms, create_force(molecule_model, atoms.numbers)))
    assert results(context_of(atoms, create_force(molecule_model, atoms.numbers, max_uncertainty=None)))[
        2
    ].any()


@pytest.mark.parametrize("number", range(4))
def test_the_wild_trial_steps_of_the_minimiser_are_not_stopped(molecule_model, number):
    atoms = sample("ethanol_test", number).copy()
    context = context_of(atoms, create_force(molecule_model, atoms.numbers, dtype="float64"))
    openmm.LocalEnergyMinimizer.minimize(context)
    assert np.abs(results(context)[2]).max() < 0.05
