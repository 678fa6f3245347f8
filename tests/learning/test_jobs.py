"""The `files` reference: jobs go out, and a quantum code's outputs come back."""

import dataclasses
import re

import ase.io
import numpy as np
import pytest
import yaml
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator

import forcefield
from forcefield.data.options import ReadOptions
from forcefield.learning.jobs import Matcher
from tests.data.formats.codes import outputs
from tests.support import SAMPLES, TINY_MODEL, as_frame, python, started, succeed, wait_for

QUICK = {"model": TINY_MODEL, "training": {"epochs": 2}, "minutes": 0.001, "rounds": 2}


def with_labels(atoms):
    atoms.calc = EMT()
    results = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
    results |= {"stress": atoms.get_stress()} if atoms.pbc.all() else {}
    atoms.calc = SinglePointCalculator(atoms, **results)
    return atoms


def outcar(job, **options):
    """As VASP gives it: sorted by element, and here also turned and wrapped."""
    atoms = ase.io.read(job)
    atoms = atoms[np.argsort(-atoms.numbers, kind="stable")]
    atoms.rotate(40, (1, 1, 0), rotate_cell=True)
    atoms.translate([0.3, -2, 1])
    atoms.wrap()
    (frame,) = forcefield.data.read(with_labels(atoms))
    gold, copper = (int((atoms.numbers == each).sum()) for each in (79, 29))
    text = outputs.outcar([frame], electrons=11 * len(atoms), **options)
    text = re.sub(r"ZVAL   = +\S+", "ZVAL   =   11.000", text).replace("2   4", f"{gold}   {copper}", 1)
    return text.replace("O_s", "Au").replace("H1.25", "Cu")


@pytest.mark.slow
def test_twice_round_with_failed_jobs_and_a_kill(tmp_path):
    config = QUICK | {"structures": str(SAMPLES / "Cu3Au.cif"), "reference": "files", "output": "run"}
    (tmp_path / "learn.yaml").write_text(yaml.safe_dump(config | {"max_labels": 24, "max_atoms": 16}))
    command, run = ["-m", "forcefield", "learn", "--config", tmp_path / "learn.yaml"], tmp_path / "run"
    assert "12 structures wait" in succeed(python(*command))
    first = sorted(run.glob("jobs/*"))
    texts = {job.stem: outcar(job) for job in first}
    for job in first[2:]:
        (run / "results" / job.stem).mkdir()
        (run / "results" / job.stem / "OUTCAR").write_text(texts[job.stem])
        (run / "results" / job.stem / "INCAR").write_text("ENCUT = 500\n")
    (run / "results/unconverged").write_text(outcar(first[0], bad=[0]))
    (run / "results/cut_off").write_text(texts[first[1].stem][:1500])
    (run / "results/foreign").write_text(outputs.outcar(outputs.crystals()))

    with started(*command) as process:
        wait_for((run / "round-00/run").exists, process)
        process.kill()
        messages = process.communicate()[1]
    for name in ("unconverged", "cut_off", "foreign", first[0].stem, first[1].stem):
        assert name in messages
    assert "INCAR" not in messages
    for path in run.glob("results/*/OUTCAR"):
        path.unlink()  # what was read is safe without them
    assert "12 structures wait" in succeed(python(*command))
    assert len(ase.io.read(run / "labels.xyz", ":")) == 10 and (run / "model.safetensors").exists()

    second = sorted(run.glob("jobs/*"))
    assert second[:2] == first[:2] and len(second) == 2 + 12
    for number, job in enumerate(second[2:]):
        (run / f"results/{number}.out").write_text(outcar(job))
    (run / "results/cut_off").write_text(texts[first[1].stem])  # late
    assert "ended with 23 labels" in succeed(python(*command)) and [*run.glob("jobs/*")] == first[:1]
    labels = ase.io.read(run / "labels.xyz", ":")
    assert len(labels) == 23 == forcefield.info(run / "model.safetensors")["provenance"]["frames"] + 3
    for atoms in labels:
        np.testing.assert_allclose(atoms.get_forces(), EMT().get_forces(atoms), atol=1e-6)
        np.testing.assert_allclose(atoms.get_stress(), EMT().get_stress(atoms), atol=1e-6)


def test_it_waits_for_half_and_keeps_its_jobs_and_a_file_that_was_labelled_in_place(tmp_path):
    def learn(atoms, **changes):
        return forcefield.learn(atoms, "files", tmp_path, max_labels=20, **QUICK | changes)

    jobs = learn(water := molecule("H2O")).jobs
    texts = [each.read_text() for each in jobs]
    assert len(jobs) == 10 and [each.read_text() for each in learn(water, seed=5).jobs] == texts
    with pytest.raises(forcefield.InputError, match="another choice of structures"):
        learn(molecule("NH3"))
    labelled = [with_labels(ase.io.read(each)) for each in jobs[:4]]
    ase.io.write(tmp_path / "results/all.xyz", labelled * 2)
    ase.io.write(jobs[0], labelled[0])
    outcome = learn(water)
    assert (outcome.jobs, outcome.labels, outcome.failures) == (jobs[4:], 4, 0)
    assert jobs[0].exists() and not jobs[1].exists() and not outcome.model_path.exists()


def test_a_result_must_be_of_the_jobs_geometry_and_state_and_whole(tmp_path, caplog):
    job = molecule("CH3OH")
    job.rattle(0.03)
    boxed, moved, ion, bare = job[::-1], job.copy(), job.copy(), job.copy()
    boxed.center(6)
    boxed.pbc, ion.info["charge"] = True, 1
    moved.positions[3, 1] += 0.03
    bare.calc = SinglePointCalculator(bare, energy=1.0)
    for name, atoms in {"boxed": boxed, "moved": moved, "ion": ion}.items():
        ase.io.write(tmp_path / f"{name}.xyz", with_labels(atoms))
    ase.io.write(tmp_path / "bare.xyz", bare)
    asked = dataclasses.replace(as_frame(job), info={"structure": 0})
    ((name, label),) = Matcher({"job": asked}, ReadOptions()).labels_in(tmp_path).items()
    assert name == "job" and label.info == asked.info and label.stress is None and not label.pbc.any()
    np.testing.assert_allclose(label.forces, EMT().get_forces(job), atol=1e-6)
    for words in ("moved.xyz is not of a structure", "has charge 1", "lacks the energy or the forces"):
        assert words in caplog.text


def test_late_corrected_and_linked_outputs(tmp_path, caplog):
    def learn():
        return forcefield.learn(molecule("H2O"), "files", tmp_path / "run", max_labels=26, **QUICK)

    def deliver(jobs, shift=0.0):
        for job in jobs:
            atoms = with_labels(ase.io.read(job) if job.exists() else kept[job])
            kept[job] = atoms.copy()
            atoms.calc.results["energy"] += shift
            ase.io.write(tmp_path / "scratch" / job.name, atoms)

    first, kept = learn().jobs, {}
    (tmp_path / "scratch").mkdir()
    (tmp_path / "scratch/crashed.out").write_text("Segmentation fault\n")
    (tmp_path / "run/results/link").symlink_to(tmp_path / "scratch")
    deliver(first[:2], shift=1.0)
    assert learn().labels == 2 and "crashed.out" in caplog.text
    deliver(first[:8])
    second = learn().jobs
    assert len(second) == 13 and "replaces the label of job-00-00000" in caplog.text
    deliver([*first[8:], *second[:3]])
    assert learn().jobs == second[3:]  # the late ones do not count towards its half
    deliver(second[:9])
    assert (learn().labels, learn().failures) == (22, 4)
    deliver(second[9:])
    outcome = learn()
    assert (outcome.labels, outcome.failures) == (26, 0)
    assert forcefield.info(outcome.model_path)["provenance"]["frames"] == 26 - 3
    for atoms in ase.io.read(outcome.labels_path, ":"):
        assert atoms.get_potential_energy() == pytest.approx(EMT().get_potential_energy(atoms), abs=1e-6)


def test_flipped_forces_stop_it_before_any_new_job_until_they_are_replaced(tmp_path):
    def deliver(sign):
        results = [with_labels(each.copy()) for each in structures]
        for atoms in results:
            atoms.calc.results["forces"] *= sign
        ase.io.write(tmp_path / "results/all.xyz", results)
        return forcefield.learn(bulk("Cu"), "files", tmp_path, **options)

    options = QUICK | {"max_labels": 40, "max_atoms": 16}
    structures = [*map(ase.io.read, forcefield.learn(bulk("Cu"), "files", tmp_path, **options).jobs)]
    with pytest.raises(forcefield.InputError, match="uphill"):
        deliver(-1)
    assert not [*tmp_path.glob("jobs/job-01-*")] and len(deliver(1).jobs) == 20
    for atoms in ase.io.read(tmp_path / "round-00/train.xyz", ":"):
        np.testing.assert_allclose(atoms.get_forces(), EMT().get_forces(atoms), atol=1e-6)
