import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from tblite.ase import TBLite

ROOT = Path(__file__).resolve().parents[2]


def run(*arguments):
    script = ROOT / "scripts/make_sample_data.py"
    return subprocess.run([sys.executable, script, *arguments], capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sample")
    result = run("--output", folder, "--ethanol", "2", "1", "--crystal", "1", "1", "--warm-up", "0")
    assert result.returncode == 0, result.stderr
    return {path.stem: ase.io.read(path, ":") for path in folder.iterdir()}


def test_writes_four_files_with_the_isolated_atoms_first(tiny):
    sizes = {name: [len(frame) for frame in frames] for name, frames in tiny.items()}
    assert sizes == {
        "ethanol_train": [1, 1, 1, 9, 9],
        "ethanol_test": [9],
        "crystal_train": [16],
        "crystal_test": [16],
    }
    kinds = [frame.info.get("config_type") for frame in tiny["ethanol_train"]]
    assert kinds == ["IsolatedAtom"] * 3 + [None] * 2
    assert np.abs(tiny["ethanol_train"][3].positions - tiny["ethanol_test"][0].positions).max() > 0.05


@pytest.mark.parametrize("name", ["ethanol_train", "crystal_train", "crystal_test"])
def test_the_script_remakes_the_first_shipped_frame(tiny, name):
    made, shipped = tiny[name][0], ase.io.read(ROOT / "data" / f"{name}.xyz", 0)
    np.testing.assert_allclose(made.positions, shipped.positions, atol=1e-7)
    assert made.calc.results.keys() == shipped.calc.results.keys()
    for label, value in shipped.calc.results.items():
        np.testing.assert_allclose(made.calc.results[label], value, atol=1e-3)


def test_shipped_stress_matches_finite_strain():
    frame = ase.io.read(ROOT / "data/crystal_test.xyz", 1)
    direction = np.array([[1.0, 0.3, -0.7], [0.3, 0.5, 0.9], [-0.7, 0.9, -0.2]])
    energies = []
    for step in (1e-4, -1e-4):
        strained = frame.copy()
        strained.set_cell(frame.cell @ (np.eye(3) + step * direction), scale_atoms=True)
        energies.append(TBLite(method="GFN1-xTB", accuracy=0.1, verbosity=0).get_potential_energy(strained))
    slope = (energies[0] - energies[1]) / 2e-4 / frame.get_volume()
    assert slope == pytest.approx(np.sum(frame.get_stress(voigt=False) * direction), rel=1e-2)


def test_an_empty_set_is_refused(tmp_path):
    result = run("--output", tmp_path, "--crystal", "0", "1")
    assert result.returncode == 2
    assert "at least 1" in result.stderr
    assert not list(tmp_path.iterdir())
