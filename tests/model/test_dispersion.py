import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import fcc111, molecule
from ase.lattice.hexagonal import Graphite

import forcefield
from forcefield.model.long_range import dispersion
from tests.support import TINY_MODEL, as_frame, assert_relative, log_of, relabelled, sample

DFTD3 = pytest.importorskip("dftd3.ase").DFTD3


def library(method="pbe"):
    return DFTD3(method=method, damping="d3bj")


@pytest.fixture(params=["molecule", "crystal"])
def case(request):
    name = request.param
    return request.getfixturevalue(f"{name}_model"), sample(
        "ethanol_test" if name == "molecule" else "crystal_test"
    )


def test_it_adds_what_the_librarys_calculator_gives(case):
    model, atoms = case
    plain, both = (forcefield.Calculator(model, dispersion=each) for each in (None, "B3LYP"))
    (predicted,) = forcefield.predict(model, atoms, dispersion="b3lyp")
    for name in ("energy", "forces", "stress")[: 2 + atoms.pbc.any()]:
        expected = library("b3lyp").get_property(name, atoms)
        for calculator in (both, predicted.calc):
            assert_relative(
                calculator.get_property(name, atoms) - plain.get_property(name, atoms), expected, 1e-4
            )
    terms = both.get_property("energy_terms", atoms)
    assert terms.pop("dispersion") == pytest.approx(library("b3lyp").get_potential_energy(atoms))
    assert terms == pytest.approx(plain.get_property("energy_terms", atoms))


def test_the_hessian_includes_it(case):
    model, atoms = case
    plain, both = (forcefield.Calculator(model, "float64", dispersion=each) for each in (None, "pbe"))
    move, forces = np.random.default_rng(0).normal(0, 1e-6, (len(atoms), 3)), []
    for sign in (-1, 1):
        moved = atoms.copy()
        moved.positions += sign * move
        forces.append(library().get_forces(moved).ravel())
    assert_relative(
        (both.get_hessian(atoms) - plain.get_hessian(atoms)) @ move.ravel(), np.subtract(*forces) / 2, 1e-3
    )


def test_what_cannot_include_it_refuses(crystal_model):
    calculator, atoms = forcefield.Calculator(crystal_model, dispersion="pbe"), sample("crystal_test")
    calculator.get_forces(atoms)
    for name in ("energies", "stresses"):
        with pytest.raises(forcefield.InputError, match="dispersion has no parts per atom"):
            calculator.get_property(name, atoms)
    assert next(calculator.potential.predict(atoms))[1].energies is None
    with pytest.raises(forcefield.InputError, match="includes dispersion"):
        calculator.potential(atoms.numbers, atoms.positions)
    for wrong in ("pbf", True):
        with pytest.raises(forcefield.InputError, match=r"dispersion must .* such as pbe"):
            forcefield.Calculator(crystal_model, dispersion=wrong)


@pytest.mark.parametrize("height", [0, 8, 200])
def test_a_slab_has_no_images_along_its_open_axis(height):
    slab = fcc111("Cu", (2, 2, 3))
    slab.rattle(0.1)
    roomy = slab.copy()
    roomy.cell[2, 2], roomy.pbc, slab.cell[2, 2] = 100, True, height
    slab.positions[0] += 9 * slab.cell[0]
    found = dispersion.correction(as_frame(slab), "pbe")
    assert found.energy == pytest.approx(library().get_potential_energy(roomy), rel=1e-5)
    assert_relative(found.forces, library().get_forces(roomy), 1e-4)
    if height:
        assert_relative(found.stress[0, 0] * height, library().get_stress(roomy)[0] * 100, 1e-4)


def test_labels_that_include_it_leave_the_network_the_rest(tmp_path):
    frames = sample("crystal_train", ":8")
    names = ("energy", "forces", "stress")
    totals = [
        relabelled(
            each, **{name: each.calc.results[name] + library().get_property(name, each) for name in names}
        )
        for each in frames
    ]

    def trained(name, data, model, resume=False, **training):
        config = {
            "data": {"train": data},
            "model": model,
            "training": {"epochs": 1, "learning_rate": 1e-9, **training},
        }
        return forcefield.train(config | {"output": tmp_path / name}, resume=resume)

    plain, whole = (
        trained("plain", frames, TINY_MODEL),
        trained("whole", totals, TINY_MODEL | {"dispersion": "PBE"}),
    )
    for name in ("energy", "forces", "stress"):
        assert whole.errors["train"][name]["mae"] == pytest.approx(
            plain.errors["train"][name]["mae"], rel=1e-3
        )
    losses = [  # in eV/Å
        float(log_of(each.model_path.parent)[0]["train_loss"])
        * forcefield.info(each.model_path)["force_scale"]
        for each in (plain, whole)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    energies = [
        forcefield.Calculator(whole.model_path, dispersion=each).get_potential_energy(frames[0])
        for each in (None, "pbe")
    ]
    assert energies[0] == energies[1]
    with pytest.raises(forcefield.InputError, match="trained with that of pbe"):
        forcefield.Calculator(whole.model_path, dispersion="b3lyp")
    with pytest.raises(forcefield.InputError, match=r"model\.dispersion was pbe, and is now none"):
        trained("whole", totals, TINY_MODEL, resume=True)
    for name, model, expected in (("kept", {}, "pbe"), ("dropped", {"dispersion": "none"}, None)):
        child = trained(name, totals, model, start_from=str(whole.model_path))
        assert forcefield.info(child.model_path)["dispersion"] == expected


def test_a_model_as_the_reference_gives_labels_with_the_students_dispersion(small_nequix, tmp_path):
    options = {"max_labels": 8, "rounds": 1, "minutes": 0.01, "model": TINY_MODEL | {"dispersion": "pbe"}}
    outcome = forcefield.learn(molecule("CH3OH"), "nequix-oam-1", tmp_path, **options)
    label = ase.io.read(outcome.labels_path)
    teacher = forcefield.Calculator("nequix-oam-1", dispersion="pbe")
    assert label.get_potential_energy() == pytest.approx(teacher.get_potential_energy(label), abs=1e-4)
    assert forcefield.load(outcome.model_path).dispersion == "pbe"
    with pytest.raises(forcefield.InputError, match="another choice of weights"):
        forcefield.learn(molecule("CH3OH"), outcome.model_path, tmp_path, **options)
    with pytest.raises(forcefield.InputError, match="atom 0 is N"):
        forcefield.learn(Atoms("N2", [[0, 0, 0], [1.1, 0, 0]]), "nequix-oam-1", tmp_path / "other")


def test_graphites_layers_bind_with_it(shared):
    """Measured are 3.35 Å and about 50 meV per atom."""
    spacings, found = np.append(np.arange(3.1, 4.6, 0.05), 20), {}
    cells = [Graphite("C", latticeconstant={"a": 2.467, "c": 2 * each}) for each in spacings]
    for functional in (None, "pbe"):
        results = forcefield.predict(shared / "pretrained/nequix-oam-1.nqx", cells, dispersion=functional)
        energies = np.array([each.get_potential_energy() / len(each) for each in results])
        found[functional] = spacings[energies.argmin()], energies[-1] - energies.min()
    assert found[None][1] < 0.02
    assert 3.2 < found["pbe"][0] < 3.6 and 0.03 < found["pbe"][1] < 0.08
