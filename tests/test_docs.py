import re
import shlex

import numpy as np
import pytest
from ase import units
from ase.optimize import BFGS
from ase.vibrations import VibrationsData

from forcefield.learning import loop
from tests.support import ROOT, doc_blocks

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def run_examples(page, **models):
    namespace = {}
    for example in doc_blocks(page, "python", **models):
        exec(example, namespace)
    return namespace


@pytest.mark.parametrize("page", ["ops.md", "kernels.md", "prediction.md", "trust.md"])
def test_the_examples_run(page, molecule_model, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert run_examples(page, demo=molecule_model)


def test_the_electrostatics_examples_run(polar_molecule_model, monkeypatch):
    monkeypatch.chdir(ROOT)
    found = run_examples("electrostatics.md", ions=polar_molecule_model)
    assert found["ionisation_energy"] == pytest.approx(10, abs=0.2) and found[
        "charges"
    ].sum() == pytest.approx(1)


def test_the_vibration_examples_agree_with_each_other(molecule_model, crystal_model, monkeypatch):
    pytest.importorskip("phonopy")
    monkeypatch.chdir(ROOT)
    found = run_examples("vibrations.md", demo=molecule_model, crystal=crystal_model)
    wavenumbers, crystal = np.sort(np.abs(found["modes"].get_frequencies())), found["crystal"]
    assert wavenumbers[5] < 20 < 100 < wavenumbers[6] and 3000 < wavenumbers[-1] < 4000
    at_gamma = VibrationsData.from_2d(crystal, crystal.calc.get_hessian(crystal)).get_frequencies()
    np.testing.assert_allclose(
        found["phonons"].qpoints.frequencies[0], np.abs(at_gamma) / 33.35641, atol=2e-3
    )
    crystal.set_cell(crystal.cell @ [[1, 0, 0], [0, 1, 5e-4], [0, 5e-4, 1]], scale_atoms=True)
    BFGS(crystal, logfile=None).run(fmax=1e-7)
    assert crystal.get_stress()[3] / 1e-3 / units.GPa == pytest.approx(
        found["elastic"][3, 3].item(), rel=1e-3
    )


def test_the_tutorial_runs_in_short_form(tmp_path, monkeypatch, command):
    pytest.importorskip("tblite")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loop, "_ROUNDS", 2)
    (tmp_path / "data").symlink_to(ROOT / "data")
    text, namespace, statuses = (ROOT / "docs" / "learning.md").read_text(), {}, []
    shorter = {
        "max_labels=200": "max_labels=16",
        "minutes=10": "minutes=0.01",
        "seconds 40": "seconds 0",
        "20_000": "60",
        "uncertainty=0.5": "uncertainty=1e9",
    }
    for long, short in shorter.items():
        assert long in text
        text = text.replace(long, short)
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, namespace)
        else:
            statuses.append(command(*shlex.split(code)[1:])[0])
    assert namespace["outcome"].labels == 16 and statuses == [1, 0]  # so brief a training must be found unfit
    assert (tmp_path / "runs" / "next.xyz").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (name or page.name)).read_text(errors="replace")  # it may be an image
        headings = [
            re.sub("[`,]", "", each).lower().replace(" ", "-")
            for each in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert not anchor or anchor in headings
