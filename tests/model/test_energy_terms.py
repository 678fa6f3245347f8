import copy

import ase.io
import pytest
from ase import Atoms

import forcefield
from tests.support import ROOT, as_frame, random_potential, sample

RELEASE = ROOT / "tests" / "files" / "494f37b"


def terms_of(model, atoms):
    calculator = forcefield.Calculator(model, relative_energies=True)
    terms = calculator.get_property("energy_terms", atoms)
    assert sum(terms.values()) == pytest.approx(calculator.get_potential_energy(atoms), abs=1e-9)
    return terms


def squeezed(atoms):
    """With one bond short and one broken, so that every prior acts."""
    atoms = atoms.copy()
    atoms.set_distance(0, 1, 0.7, fix=0)
    atoms.positions[-1] += 1.5
    return atoms


@pytest.mark.parametrize("name", ["molecule_model", "polar_molecule_model", "molecule", "ions"])
def test_the_network_is_what_goes_with_the_readout(name, request):
    is_new = name.endswith("model")
    potential = forcefield.load(
        request.getfixturevalue(name) if is_new else RELEASE / f"models/{name}.safetensors"
    )
    atoms = squeezed(ase.io.read(RELEASE / "data/ions.xyz") if name == "ions" else sample("ethanol_test"))
    terms, bare = terms_of(potential, atoms), copy.deepcopy(potential)
    assert [*terms] == ["references", "network", "priors", *["electrostatics"] * (not potential.is_local)]
    assert all(abs(each) > 1e-3 for each in terms.values())
    bare.network.weights["readout"].data.zero_()
    assert terms_of(bare, atoms) == pytest.approx(terms | {"network": 0}, abs=1e-4)


def test_free_atoms_have_their_references_alone_and_a_close_pair_is_held_apart_by_the_priors(molecule_model):
    apart = terms_of(molecule_model, Atoms("CO", [[0, 0, 0], [9, 0, 0]]))
    references = forcefield.info(molecule_model)["reference_energies"]
    expected = {"references": references["C"] + references["O"], "network": 0, "priors": 0}
    assert apart == pytest.approx(expected, abs=1e-5)
    close = terms_of(molecule_model, Atoms("CO", [[0, 0, 0], [0.3, 0, 0]]))
    assert close["references"] == apart["references"] and close["priors"] > 5 * abs(close["network"])


def test_a_model_without_priors_has_none():
    atoms = sample("ethanol_test")
    potential = random_potential([as_frame(atoms)], "reference", priors="none", channels=8, max_degree=1)
    terms = terms_of(potential, squeezed(atoms))
    assert terms["priors"] == 0 and terms["network"]


def test_an_own_network_has_the_binding_energies_as_its_prior(tmp_path):
    frames = sample("ethanol_train", ":15")  # with the isolated atoms
    network = forcefield.ExampleNetwork(channels=4, layers=1)
    config = {"data": {"train": frames}, "training": {"epochs": 1}, "output": tmp_path}
    potential = forcefield.load(forcefield.train(config, network=network).model_path, network)
    free = {each.symbols[0]: each.get_potential_energy() for each in frames[:3]}
    bound = terms_of(potential, frames[-1])
    assert bound["references"] == pytest.approx(sum(free[each] for each in frames[-1].symbols))
    assert bound["priors"] < -10
    apart = terms_of(potential, Atoms("CO", [[0, 0, 0], [9, 0, 0]]))
    assert apart == pytest.approx({"references": free["C"] + free["O"], "network": 0, "priors": 0}, abs=1e-5)


def test_the_terms_are_refused_with_the_energy():
    with pytest.raises(ValueError, match="only up to a constant"):
        calculator = forcefield.Calculator(RELEASE / "models/crystal.safetensors", max_uncertainty=None)
        calculator.get_property("energy_terms", Atoms("Si2", [[0, 0, 0], [0, 0, 2]]))
