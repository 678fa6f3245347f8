import pytest

import forcefield
from tests.support import engine_cases


@pytest.fixture(scope="session")
def cases(molecule_model, crystal_model, polar_molecule_model):
    """By name, a structure with its float64 calculator, and the model's path."""
    found = {}
    for (name, atoms), model in zip(engine_cases().items(), (molecule_model, crystal_model), strict=True):
        atoms.calc = forcefield.Calculator(model, dtype="float64")
        found[name] = atoms, model
    ion = engine_cases()["molecule"]
    ion.info["charge"], ion.calc = 1, forcefield.Calculator(polar_molecule_model, dtype="float64")
    return found | {"ion": (ion, polar_molecule_model)}
