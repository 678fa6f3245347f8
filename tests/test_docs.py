import operator
import re
import shutil

import ase.io
import numpy as np
import pytest
from ase import units
from ase.optimize import BFGS
from ase.vibrations import VibrationsData

import forcefield
from forcefield.model.pretrained import catalogue
from tests import manual
from tests.support import ROOT, doc_text

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def run(tmp_path, monkeypatch, molecule_model, small_nequix):
    monkeypatch.chdir(tmp_path)

    def run(*pages, count=None, **models):
        manual.furnish(demo=molecule_model, **models)
        found = [each for page in pages for each in manual.examples(doc_text(page))]
        assert found
        return manual.run(found[:count])

    run.folder = tmp_path
    return run


@pytest.mark.parametrize(
    "pages",
    [
        "../README.md",
        "data.md, checks.md",
        "training.md, runs.md#Stopping and resuming",
        "prediction.md#ASE, python.md",
        "active-learning.md#Uncertainty, active-learning.md#`select`",
        "ops.md",
        "development.md",
    ],
)
def test_the_examples_run(pages, run):
    assert not any(run(*pages.split(", "))["statuses"])


def test_the_electrostatics_examples_run(run, polar_molecule_model):
    found = run("model.md", ions=polar_molecule_model)
    assert found["ionisation_energy"] == pytest.approx(10, abs=0.2)
    assert found["charges"].sum() == pytest.approx(1)


@pytest.mark.slow
def test_the_examples_of_pretrained_models_run(run, monkeypatch, shared):
    pytest.importorskip("dftd3")
    monkeypatch.undo()  # the fixture's model of random weights
    monkeypatch.chdir(run.folder)
    monkeypatch.setenv(catalogue.FOLDER_VARIABLE, str(shared / "pretrained"))
    found = run("pretrained.md")
    assert found["crystal"].cell.lengths() == pytest.approx(2 * 4.25, abs=0.05)  # PBE's
    assert found["statuses"] == [0, 0, 0] and found["outcome"].labels == 16


def test_the_vibration_examples_agree_with_each_other(run, crystal_model):
    pytest.importorskip("phonopy")
    found = run("prediction.md#Vibrations", crystal=crystal_model)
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


@pytest.mark.slow
def test_the_tutorials_guard_stops_an_unfit_model_and_lets_a_fit_one_run(run, capsys):
    pytest.importorskip("tblite")
    found = run("active-learning.md#From a molecule", count=3)
    assert found["outcome"].labels == 16 and found["statuses"] == [
        1
    ]  # so brief a training must be found unfit
    assert found["dynamics"].nsteps < 60 and "above max_uncertainty=0.5" in capsys.readouterr().out
    unguarded = forcefield.Calculator(found["outcome"].model_path)
    assert unguarded.get_property("force_uncertainty", found["aspirin"]).max() > 0.5

    shutil.copy("model.safetensors", found["outcome"].model_path)
    rest = [
        *manual.examples(doc_text("active-learning.md#From a molecule"))[2:],
        *manual.examples(doc_text("active-learning.md#`assess`")),
    ]
    found = manual.run(rest, **found | {"aspirin": ase.io.read("start.xyz")})
    assert found["dynamics"].nsteps == 60 and "max_uncertainty" not in capsys.readouterr().out
    assert (
        found["statuses"] == [0, 0] and ase.io.read("runs/next.xyz").arrays["force_uncertainty"].max() < 0.5
    )


def test_the_manual_shows_the_example_network_as_it_is():
    source = (ROOT / "forcefield/model/networks/example.py").read_text()
    assert source[source.index("class ") :] in doc_text("development.md#The idea")


def test_one_page_lists_the_public_names():
    rows = re.findall(r"^\| (`.*?) \|", doc_text("python.md#Public names"), re.MULTILINE)
    names = [name for row in rows for name in re.findall(r"`([\w.]+)[^`]*`", row)]
    assert {name.split(".")[0] for name in names} == {*forcefield.__all__}
    assert {name.removeprefix("data.") for name in names if name.startswith("data.")} == {
        *forcefield.data.__all__
    }
    assert all(operator.attrgetter(*names)(forcefield))


def test_the_readme_lists_every_page_and_there_are_at_most_14():
    listed = re.findall(r"^\| \[.*\]\(docs/(.*)\) \|", PAGES[0].read_text(), re.MULTILINE)
    assert sorted(listed) == [page.name for page in PAGES[1:]] and len(listed) <= 14


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "data/README.md"], ids=lambda page: str(page.relative_to(ROOT))
)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (name or page.name)).read_text(errors="replace")  # it may be an image
        headings = [
            re.sub("[`,']", "", each).lower().replace(" ", "-")
            for each in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
        assert not anchor or headings.count(anchor) == 1, f"{name}#{anchor}"
