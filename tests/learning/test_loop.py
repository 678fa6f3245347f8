import json
import shutil

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms

import forcefield
from forcefield import info
from forcefield.analysis import verdict
from forcefield.data.options import ReadOptions
from forcefield.errors import InputError, RunError
from forcefield.learning import loop
from forcefield.learning.folder import LoopFolder
from forcefield.learning.structures import as_structures, digest
from forcefield.storage.locking import lock
from tests.support import ROOT

QUICK = {"minutes": 0.001, "preset": "fast", "temperature": 300, "rounds": 2}
QUICK |= {"explore": "dynamics", "max_atoms": 4}


class Moody(EMT):
    """Raises the given exceptions at those calls, counted from zero."""

    def __init__(self, troubles=()):
        super().__init__()
        self.troubles, self.seen = dict(troubles), []

    def calculate(self, atoms, *arguments):
        self.seen.append(atoms.copy())
        trouble = self.troubles.get(len(self.seen) - 1)
        if isinstance(trouble, BaseException):
            raise trouble
        super().calculate(atoms, *arguments)
        if trouble == "nan":
            self.results["forces"] = self.results["forces"] * np.nan


def copper():
    return bulk("Cu", cubic=True)


@pytest.mark.slow
def test_a_loop_survives_failures_and_an_interruption_and_asks_nothing_twice(tmp_path, caplog):
    first = Moody({2: RuntimeError("no convergence\n<b>"), 4: "nan", 13: KeyboardInterrupt()})
    with pytest.raises(KeyboardInterrupt):
        forcefield.learn(copper(), first, tmp_path / "a", max_labels=20, **QUICK)
    assert len([*tmp_path.glob("a/round-*/label-*.xyz")]) == 11 and caplog.text.count("which is skipped") == 2
    assert "no convergence" in ase.io.read(tmp_path / "a/round-00/failed-00002.xyz").info["reason"]

    second, folder = Moody(), (tmp_path / "a").rename(tmp_path / "b")
    outcome = forcefield.learn(copper(), second, folder, max_labels=20, **QUICK)
    assert (outcome.labels, outcome.failures, outcome.is_confident, len(second.seen)) == (18, 2, False, 7)
    assert second.seen[0] == first.seen[13]
    for atoms in ase.io.read(outcome.labels_path, ":"):
        np.testing.assert_allclose(atoms.get_forces(), EMT().get_forces(atoms), atol=1e-8)
        np.testing.assert_allclose(atoms.get_stress(), EMT().get_stress(atoms), atol=1e-8)
    provenance = info(outcome.model_path)["provenance"]
    assert provenance["frames"] == 16 and provenance["training"]["start_from"]

    model = outcome.model_path.read_bytes()
    assert forcefield.learn(copper(), second, folder, max_labels=20, **QUICK) == outcome
    assert len(second.seen) == 7 and outcome.model_path.read_bytes() == model
    assert forcefield.learn(copper(), second, folder, max_labels=22, **QUICK).labels == 20


@pytest.mark.slow
def test_a_confident_model_ends_the_loop_and_the_reference_sees_the_whole_structure(tmp_path):
    cluster, reference = Atoms(copper().numbers, copper().positions, magmoms=[1, 0, 0, 0]), Moody()
    cluster.set_constraint(FixAtoms([0]))
    options = QUICK | {"max_labels": 100, "tolerance": 1e9, "rounds": 10}
    outcome = forcefield.learn([cluster, copper()], reference, tmp_path, **options)
    assert forcefield.learn([cluster, copper()], reference, tmp_path, **options) == outcome
    assert outcome.is_confident and outcome.labels == len(reference.seen) == 20
    assert [each.name for each in sorted(tmp_path.glob("round-*"))] == ["round-00", "round-01", "round-02"]
    clusters = [each for each in reference.seen if not each.pbc.any()]
    assert all(not each.positions[0].any() and each.get_initial_magnetic_moments()[0] for each in clusters)
    assert ase.io.read(outcome.labels_path, 0).get_forces()[0].any()


def test_a_broken_reference_stops_it_early_and_another_loop_is_not_touched(tmp_path):
    broken = Moody(dict.fromkeys(range(99), OSError("no such program")))
    with pytest.raises(RunError, match="5 times in a row, last with OSError: no such program"):
        forcefield.learn(copper(), broken, tmp_path)
    assert len(broken.seen) == 5
    with pytest.raises(KeyboardInterrupt):  # without a label, nothing is settled yet
        forcefield.learn(copper(), Moody({1: KeyboardInterrupt()}), tmp_path, preset="default", seed=1)
    other = Moody()
    other.parameters["method"] = "another"
    for structures, reference, word in [
        (copper() * (2, 1, 1), Moody(), "structures"),
        (copper(), EMT(), "reference"),
        (copper(), other, "method"),
        (Atoms(copper(), magmoms=[1] * 4), Moody(), "structures"),
    ]:
        with pytest.raises(InputError, match=f"another choice of {word}"):
            forcefield.learn(structures, reference, tmp_path)
    with lock(tmp_path), pytest.raises(InputError, match="Another run"):
        forcefield.learn(copper(), Moody(), tmp_path)
    with pytest.raises(InputError, match="already holds"):
        forcefield.learn(copper(), Moody(), tmp_path / "round-00")
    ase.io.write(tmp_path / "labels.xyz", [copper()] * 2)
    with pytest.raises(InputError, match="labels that the rounds' folders lack"):
        forcefield.learn(copper(), Moody(), tmp_path)
    header = json.loads((tmp_path / "learn.json").read_text())
    (tmp_path / "learn.json").write_text(json.dumps(header | {"format_version": 3}))
    with pytest.raises(InputError, match="Upgrade"):
        forcefield.learn(copper(), Moody(), tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_label": 5}, "Did you mean 'max_labels'"),
        ({"max_labels": 5}, "max_labels must lie between 8"),
        ({"temperature": "hot"}, "temperature must be a number"),
        ({"structures": "copper.xyz"}, "no such file"),
        ({"structures": []}, "must be ASE Atoms"),
        ({"structures": [copper(), Atoms("Cu")]}, "structure 1: no two atoms"),
        ({"structures": bulk("Cu"), "reference": EMT(kpts=[9, 9, 9])}, "cell of one atom"),
        ({"reference": EMT(charge=1)}, "has charge 0, but the reference is set to 1"),
        ({"output": None}, "output must be"),
        ({"model": "old.safetensors"}, "model must hold keys"),
        ({"model": {"electrostatic": True}}, "Did you mean 'model.electrostatics'"),
        ({"model": {"preset": "fast"}, "preset": "accurate"}, "Leave one out"),
        ({"model": {"electrostatics": True}, "structures": Atoms(copper(), pbc=[1, 1, 0])}, "Add vacuum"),
        ({"reference": EMT}, "must be an ASE calculator"),
    ],
)
def test_mistakes_are_refused_before_any_call(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        forcefield.learn(**{"structures": copper(), "reference": EMT(), "output": tmp_path / "a"} | changes)
    assert not (tmp_path / "a").exists()


def test_training_waits_for_a_label_of_each_structure_and_trains_on_it(tmp_path):
    structures = [copper(), bulk("Au", cubic=True)]
    reference = Moody(dict.fromkeys(range(1, 10, 2), OSError("no pseudopotential")) | {10: OSError("again")})
    outcome = forcefield.learn(structures, reference, tmp_path, max_labels=20, **QUICK)
    assert all(each.symbols[0] == "Au" for each in reference.seen[10:])
    assert forcefield.load(outcome.model_path).elements == ["Cu", "Au"]


def test_five_failures_in_a_row_stop_it_across_rounds_and_the_same_call_goes_on(tmp_path, monkeypatch):
    options = QUICK | {"max_labels": 20, "rounds": 10}  # of two labels each, after the first eight
    monkeypatch.setattr(loop.Loop, "_train", lambda self, this, is_last: None)
    broken, mended = Moody(dict.fromkeys(range(8, 99), OSError("disk full"))), Moody({2: KeyboardInterrupt()})
    with pytest.raises(RunError, match="5 times in a row"):
        forcefield.learn(copper(), broken, tmp_path, **options)
    assert len(broken.seen) == 13 and (tmp_path / "round-03/failed-00000.xyz").exists()
    with pytest.raises(KeyboardInterrupt):
        forcefield.learn(copper(), mended, tmp_path, **options)
    assert len([*tmp_path.glob("round-*/label-*.xyz")]) == 10


@pytest.mark.slow
def test_it_learns_a_model_with_electrostatics(tmp_path):
    options = QUICK | {"max_labels": 10, "tolerance": 0}
    outcome = forcefield.learn(copper(), EMT(), tmp_path, model={"electrostatics": True}, **options)
    assert outcome.labels == 10 and (tmp_path / "round-01/run/model.safetensors").exists()
    assert forcefield.Calculator(outcome.model_path).get_charges(copper()).shape == (4,)
    with pytest.raises(InputError, match="another choice of model"):
        forcefield.learn(copper(), EMT(), tmp_path, **options)


def test_the_digest_of_a_radical_is_the_released_one():
    radical = Atoms("OH", [[0, 0, 0], [0, 0, 1]], magmoms=[1, 0])
    assert digest(as_structures(radical, ReadOptions())).startswith("2ae92a04b7620226")


def test_a_folder_of_format_version_1_goes_on(tmp_path):
    folder, reference = shutil.copytree(ROOT / "tests/files/learn_v1", tmp_path / "loop"), Moody()
    options = QUICK | {"explore": None, "max_atoms": 72}
    outcome = forcefield.learn(copper(), reference, folder, max_labels=10, **options)
    assert (outcome.labels, outcome.failures, len(reference.seen)) == (9, 1, 7)
    assert forcefield.learn(copper(), reference, folder, max_labels=12, **options).labels == 11
    assert {len(each) for each in reference.seen} == {4}  # it keeps its cell


def test_a_folder_of_version_1_whose_reference_was_a_model_goes_on(tmp_path):
    header = {"structures": "digest", "reference": "Calculator", "preset": "fast"}
    folder = shutil.copytree(ROOT / "tests/files/learn_v1", tmp_path / "loop")
    (folder / "learn.json").write_text(json.dumps(header | {"format_version": 1, "settings": {}}))
    identity = header | {"model": {}, "start_from": ""}
    LoopFolder(folder).open(identity, {"weights": "first"})
    with pytest.raises(InputError, match="another choice of weights"):
        LoopFolder(folder).open(identity, {"weights": "second"})


@pytest.mark.slow
def test_a_failed_training_is_not_published_and_fails_the_loop_only_if_it_is_the_last(tmp_path, monkeypatch):
    real = loop.train

    def train(config, changes, **options):
        if config.parent.name != "round-01":
            return real(config, changes, **options)
        with monkeypatch.context() as patch:
            patch.setattr(verdict, "_FAILED_AT_ONCE", 0)
            return real(config, changes, **options)

    monkeypatch.setattr(loop, "train", train)
    for _ in range(2):
        with pytest.raises(RunError, match=r"last training has failed.*that of round-00"):
            forcefield.learn(copper(), EMT(), tmp_path, max_labels=16, **QUICK)
    first = (tmp_path / "round-00/run/model.safetensors").read_bytes()
    assert (tmp_path / "model.safetensors").read_bytes() == first
    outcome = forcefield.learn(copper(), EMT(), tmp_path, max_labels=18, **QUICK)
    assert outcome.labels == 18 and outcome.model_path.read_bytes() != first
    assert "round-00" in (tmp_path / "round-02/train.yaml").read_text()
