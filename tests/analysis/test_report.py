import base64
import dataclasses
import re
from html.parser import HTMLParser

import ase.io
import numpy as np
import pytest
from ase import units
from ase.build import bulk, fcc111
from ase.eos import EquationOfState

import forcefield
from forcefield.analysis import breakdown
from forcefield.analysis.breakdown import Breakdown
from forcefield.analysis.metrics import measure_errors
from forcefield.analysis.report import figures, physics
from forcefield.analysis.sampling import is_crystal
from forcefield.cli import main
from forcefield.model.dimers import scan_dimers
from forcefield.model.fitting.statistics import measure_statistics
from forcefield.model.networks.example import ExampleNetwork
from forcefield.model.potential import Potential
from tests.support import SAMPLES, as_frame, python, relabelled, sample, tiny_config, write_config

MARKUP = "<script>alert(1)<b a='$x^$' {{ 7 * 7 }}>&amp;"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def plots(self):
        images = [attributes for tag, attributes in self.tags if tag == "img"]
        for each in images:
            assert base64.b64decode(each["src"].removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
        return [each["alt"].removeprefix("Plot: ") for each in images]


def test_a_run_leaves_a_whole_page_that_needs_no_other_file(crystal_model):
    page = Page(crystal_model.with_name("report.html"))
    assert page.plots() == [
        "Loss",
        "Energy RMSE, meV/atom",
        "Forces RMSE, meV/Å",
        "Stress RMSE, meV/Å³",
        *("Energy", "Forces", "Stress", "C–C, C–Si, Si–Si", "Energy against volume", "Each atom's force"),
    ]
    links = [
        value for _, attributes in page.tags for key, value in attributes.items() if key in ("src", "href")
    ]
    assert all(link.startswith(("data:", "#")) for link in links)
    text = "\n".join(page.texts)
    assert "crystal_test.xyz, frame" in text and "stress_weight: 0.05" in text and "Shortest, Å" in text


def test_text_from_files_and_configs_stays_text(tmp_path):
    frames = sample("ethanol_test", ":8")
    frames[0].info["config_type"] = MARKUP
    ase.io.write(tmp_path / f"{MARKUP}.xyz", frames[:2])
    config = tiny_config(tmp_path, frames, data={"test": {MARKUP: f"{MARKUP}.xyz"}})
    page = Page(forcefield.train(config, {"output": tmp_path / MARKUP}).report_path)
    assert not [tag for tag, attributes in page.tags if tag == "script" or "a" in attributes]
    assert page.texts.count(MARKUP) >= 6 and f"{MARKUP}.xyz, frame 0" in page.texts


def test_evaluate_writes_the_page_and_finds_a_wrong_label(tmp_path, molecule_model):
    frames = [relabelled(each, forces=each.get_forces()) for each in sample("ethanol_test", ":")]
    frames[17].calc.results["forces"][4] += 3
    ase.io.write(tmp_path / "spoilt.xyz", frames)
    command = ["evaluate", "--model", str(molecule_model), str(tmp_path / "spoilt.xyz"), "--report"]
    assert main([*command, str(tmp_path / "page.html")]) == 0
    page = Page(tmp_path / "page.html")
    assert page.plots()[0] == "Forces"
    worst = [text for text in page.texts[page.texts.index("Worst frames") :] if text]
    at = next(at for at, text in enumerate(worst) if text.startswith("spoilt.xyz, frame"))
    assert worst[at] == "spoilt.xyz, frame 17" and any(text.startswith("4 (") for text in worst[at : at + 5])
    for bad in ("spoilt.xyz", "page.pdf", "absent/page.html"):
        assert main([*command, str(tmp_path / bad)]) == 2


@pytest.mark.slow
def test_drawing_changes_no_setting_of_matplotlib(tmp_path, molecule_model):
    script = """
import sys, matplotlib
from forcefield.cli import main
matplotlib.rcParams.update({"text.usetex": True, "font.size": 30})
before = [*dict.items(matplotlib.rcParams)]
assert main(["evaluate", *sys.argv[1:]]) == 0
assert [*dict.items(matplotlib.rcParams)] == before and "matplotlib.pyplot" not in sys.modules
"""
    arguments = ["--model", molecule_model, SAMPLES / "ethanol_test.xyz", "--report", tmp_path / "page.html"]
    finished = python("-c", script, *arguments)
    assert finished.returncode == 0, finished.stderr


def test_the_parts_of_a_breakdown_are_the_errors_of_those_frames_and_atoms(molecule_model):
    potential, frames = (
        forcefield.load(molecule_model),
        forcefield.data.read(SAMPLES / "ethanol_train.xyz")[3:],
    )
    found = [
        *potential.predict(
            dataclasses.replace(each, config_type=f"t{at % 80}") for at, each in enumerate(frames)
        )
    ]
    parts = Breakdown(potential, found)
    assert parts.total.errors() == measure_errors(found) and parts.by_type["t3"].errors() == measure_errors(
        found[3::80]
    )
    assert len(parts.by_type) == 51 and sum(each.errors()["frames"] for each in parts.by_type.values()) == 400

    errors = 1000 * np.array([result.forces - frame.forces for frame, result in found])
    carbon = errors[:, frames[0].numbers == 6]
    assert parts.by_element()["C"][:3] == pytest.approx(
        (800, np.abs(carbon).mean(), np.mean(carbon**2) ** 0.5)
    )
    order = np.argsort(-np.square(errors).sum(axis=(1, 2)))
    assert [each.origin for each in parts.worst_frames()[:5]] == [frames[at].origin for at in order[:5]]
    labels, predictions = parts.points["forces"].kept()
    assert len(labels) <= breakdown.RANDOM_POINTS + breakdown.WORST_POINTS < errors.size
    assert 1000 * np.abs(predictions - labels).max() == pytest.approx(np.abs(errors).max())


def row_after(page, heading, first, count):
    """The `count` cells that follow the cell `first` in that section."""
    texts = [text for text in page.texts[page.texts.index(heading) :] if text]
    return texts[texts.index(first) + 1 :][:count]


def test_the_physics_on_a_page_is_what_the_calculator_gives(crystal_model):
    page, calculator = Page(crystal_model.with_name("report.html")), forcefield.Calculator(crystal_model)
    headings = [page.texts.index(each) for each in ("The model has learned its data.", "Errors")]
    assert headings == sorted(headings)
    origin, _, volume, modulus = row_after(page, "Equation of state", "CSi", 4)
    name, number = origin.split(".xyz, frame ")
    crystal, volumes, energies = sample(name, int(number)), float(volume) * np.linspace(0.97, 1.03, 7), []
    for each in volumes:
        scaled = crystal.copy()
        scaled.set_cell(crystal.cell * (each * len(crystal) / crystal.get_volume()) ** (1 / 3), True)
        energies.append(calculator.get_potential_energy(scaled) / len(crystal))
    best, _, stiffness = EquationOfState(volumes, energies).fit()
    assert float(volume) == pytest.approx(best, rel=0.01)
    assert float(modulus) == pytest.approx(stiffness / units.GPa, rel=0.05)

    free = forcefield.Calculator(crystal_model, relative_energies=True)
    apart = np.mean([free.get_potential_energy(ase.Atoms(each)) for each in crystal.symbols])
    label, model, priors, learned = (
        float(each.replace("−", "-")) for each in row_after(page, "Cohesive energies", "CSi", 5)[1:]
    )
    assert model == pytest.approx(apart - free.get_potential_energy(crystal) / len(crystal), abs=1e-3)
    assert label == pytest.approx(apart - crystal.get_potential_energy() / len(crystal), abs=1e-3)
    assert priors + learned == pytest.approx(model, abs=2e-3)

    inside = [
        np.abs(result.forces - frame.forces) <= 1.645 * result.force_uncertainty[:, None]
        for frame, result in calculator.potential.predict(
            forcefield.data.read(SAMPLES / "crystal_test.xyz"), True
        )
    ]
    assert row_after(page, "Uncertainty", "test", 2) == ["480", f"{np.mean(inside):.0%}"]


def test_only_dense_cells_without_vacuum_count_as_crystals():
    boxed, slab = sample("ethanol_test").copy(), fcc111("Cu", (1, 1, 8), vacuum=5, periodic=True)
    boxed.cell, boxed.pbc = [5, 5, 5], True
    crystals = [bulk(each) for each in ("Cs", "C", "Ar", "W")]
    assert [is_crystal(as_frame(each)) for each in (boxed, slab, *crystals)] == [False, False, *[True] * 4]


def test_a_collapse_and_an_uncertainty_that_is_too_low_are_named():
    distances = np.linspace(0.5, 5, 50)
    wall, well = 50 * np.exp(-4 * distances), -3 * np.exp(-((distances - 1.5) ** 2))
    pairs = [physics.Dimer(name, distances, each, 1, 1) for name, each in [("A", wall + well), ("B", -wall)]]
    errors = np.random.default_rng(0).normal(size=(500, 3))
    sets = {
        name: physics.Calibration(np.full(500, size), errors) for name, size in [("fit", 1), ("bold", 0.3)]
    }
    pairs.append(physics.Dimer("C", distances, 8 * (wall + well), 1, 1))
    first, second, third = physics.concerns(pairs, [], sets)
    assert (
        first.endswith("collapse: B.") and second.endswith("bond: C.") and "too low on the set bold" in third
    )


def test_a_wild_label_does_not_set_the_axes():
    usual = np.random.default_rng(0).normal(size=200)
    assert figures._limits([np.append(usual, [1e4, np.nan])]) == (usual.min(), usual.max())
    assert figures._limits([usual, usual[:20] + 500])[1] > 500  # a whole set is never wild
    assert figures._limits([np.append(np.zeros(200), [-2, 3])]) == (-2, 3)


def test_many_elements_and_types_make_a_short_page(tmp_path):
    rng, frames = np.random.default_rng(0), []
    for number in range(1, 90):
        atoms = ase.Atoms([number, number % 89 + 1], [[0, 0, 0], [0, 0, 2.5]])
        frames.append(relabelled(atoms, forces=np.outer([1, -1], [0, 0, rng.normal()])))
        frames[-1].info["config_type"] = f"kind{number % 50}"
    ase.io.write(tmp_path / "broad.xyz", frames)
    statistics = measure_statistics(*[forcefield.data.read(tmp_path / "broad.xyz")] * 2, 5.0)
    potential = Potential.untrained(ExampleNetwork(channels=4, layers=1), statistics)
    forcefield.evaluate(potential, tmp_path / "broad.xyz", report=tmp_path / "page.html")
    shown = re.sub("<details.*?</details>", "", (tmp_path / "page.html").read_text("utf-8"), flags=re.DOTALL)
    places = {symbol: place for place, symbol in re.findall(r"grid-area: (.*?);.*?<b>(\w+)<", shown)}
    assert len({*places.values()}) == 89 and shown.count(">kind") <= 10 and shown.count("<tr>") < 50
    assert [places[each] for each in ("He", "B", "Fe", "Lu", "Ac")] == [
        "1 / 18",
        "2 / 13",
        "4 / 8",
        "8 / 17",
        "9 / 3",
    ]


def test_a_dimer_scan_is_what_the_calculator_gives(molecule_model):
    energies, pushes = scan_dimers(
        forcefield.load(molecule_model), np.array([[0, 2]]), np.array([[0.7, 1.1]])
    )
    calculator = forcefield.Calculator(molecule_model, max_uncertainty=None)
    apart = calculator.get_potential_energy(ase.Atoms("HO", [[0, 0, 0], [9, 0, 0]]))
    for distance, energy, push in zip([0.7, 1.1], energies[0], pushes[0], strict=True):
        dimer = ase.Atoms("HO", [[0, 0, 0], [distance, 0, 0]])
        assert calculator.get_potential_energy(dimer) - apart == pytest.approx(energy, abs=1e-4)
        assert calculator.get_forces(dimer)[1, 0] == pytest.approx(push, abs=1e-3)


def test_neither_a_page_nor_a_model_names_a_folder(tmp_path, monkeypatch, molecule_model):
    home, frames = tmp_path / "o'hara & co", sample("ethanol_test", ":8")
    paths = [home / "first" / "a.xyz", home / "second" / "a.xyz"]
    for path in paths:
        path.parent.mkdir(parents=True)
        ase.io.write(path, frames)
    monkeypatch.setenv("HOME", str(home))
    config = write_config(
        home,
        data={"train": "first/a.xyz", "test": {"hot/wet": "second/a.xyz"}},
        training={"epochs": 1, "start_from": str(molecule_model)},
        output=".",
    )
    outcome = forcefield.train(config)
    texts = Page(outcome.report_path).texts
    assert "hot/wet" in texts and any(each.startswith("a.xyz (2), frame") for each in texts)
    monkeypatch.chdir(tmp_path)
    inputs = [str(paths[0]), str(paths[1].relative_to(tmp_path))]
    assert main(["evaluate", "--model", str(outcome.model_path), *inputs, "--report", "page.html"]) == 0
    for path in (outcome.report_path, outcome.model_path, tmp_path / "page.html"):
        content = re.sub(rb"base64,[^\"]*", b"", path.read_bytes())
        assert b"hara" not in content and str(tmp_path.parent).encode() not in content
