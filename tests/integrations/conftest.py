import pytest

import forcefield
from tests.support import engine_cases


@pytest.fixture(scope="session")
def cases(molecule_model, crystal_model):
    """By name, a structure with its float64 calculator, and the model's path."""
    found = {}
    for (name, atoms), model in zip(engine_cases().items(), (molecule_model, crystal_model), strict=True):
        atoms.calc = forcefield.Calculator(model, dtype="float64")
        found[name] = atoms, model
    return found
