"""The calculator's path without torch, against the potential's own."""

import numpy as np
import pytest
from ase.build import bulk

from forcefield.model.evaluator import Evaluator
from forcefield.model.programs import network_program
from forcefield.model.settings import PRESETS
from ops.forms.cpu import tiling
from ops.forms.cpu.driver import Storage
from tests.support import as_frame, assert_relative, random_potential


@pytest.mark.parametrize("threads", [1, 2], indirect=True)
@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("layers", [1, 3])
def test_it_follows_changing_atoms_and_cells(layers, is_large, threads, monkeypatch):
    atoms, rng = bulk("SiC", "zincblende", 4.4, cubic=True) * (2, 1, 1), np.random.default_rng(0)
    potential = random_potential([as_frame(atoms)], channels=4, max_degree=1, layers=layers)
    evaluator = Evaluator(potential)
    for step in range(6):
        atoms.set_cell(atoms.cell * 0.99, scale_atoms=True)
        atoms.rattle(0.03, rng=rng)
        atoms = atoms[1:] if step == 3 else atoms
        ((_, expected),) = potential.predict(atoms)
        with monkeypatch.context() as patch:
            patch.setattr(tiling, "LARGE_BYTES", 0 if is_large else 1 << 60)
            found = evaluator(evaluator.prepare(as_frame(atoms)))
        assert vars(found).keys() == vars(expected).keys()
        for name, value in vars(expected).items():
            assert_relative(getattr(found, name), value, 1e-11)


def test_a_large_call_keeps_a_fraction_of_the_numbers():
    potential = random_potential([as_frame(bulk("Si"))], "reference", **PRESETS["default"].shape)
    potential.use_backend("auto")
    replay, rows = network_program(potential).replay, {"atoms": 1, "edges": 34}
    usual, large = (
        sum(
            key.width * rows[key.rows]
            for key, kind in replay.plans(each).tables.stored.items()
            if kind != Storage.TILE
        )
        for each in (False, True)
    )
    assert large < 0.4 * usual
