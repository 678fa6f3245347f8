import json

import ase.io
import numpy as np
import pytest

from tests.support import ROOT, python, sample

pytestmark = pytest.mark.slow


def test_the_accuracy_benchmark_takes_its_data_from_the_given_folder(tmp_path):
    (tmp_path / "acac").mkdir()
    for name in ("train_300K", "test_MD_300K", "test_MD_600K"):
        ase.io.write(tmp_path / "acac" / f"{name}.xyz", sample("ethanol_test", ":6"))
    settings = ["training.epochs=1", "model.channels=8", "model.max_degree=1"]
    finished = python(
        ROOT / "scripts/benchmarks/accuracy.py",
        *settings,
        "--data",
        tmp_path,
        "--output",
        tmp_path,
        "--sets",
        "acac",
    )
    assert finished.returncode == 0, finished.stderr
    errors = json.loads((tmp_path / "acac-0" / "metrics.json").read_text())["600K"]["forces"]
    assert finished.stdout.splitlines()[-1].startswith("| acac 600K | 0 |")
    assert finished.stdout.endswith(f"{errors['mae']:.2f} / {errors['rmse']:.2f} |\n")


def test_the_comparison_writes_its_tables_and_its_plot(tmp_path):
    """Without the peers, whose environments take gigabytes."""
    for name in ("acac", "rmd17"):
        (tmp_path / name).mkdir()
    frames = sample("ethanol_test", ":6")
    for name in ("train_300K", "test_MD_300K", "test_MD_600K"):
        ase.io.write(tmp_path / "acac" / f"{name}.xyz", frames)
    np.savez(
        tmp_path / "rmd17" / "rmd17_aspirin_train_01.npz",
        nuclear_charges=frames[0].numbers,
        coords=[frames[0].positions],
        energies=[0.0],
        forces=[frames[0].get_forces()],
    )
    options = ["--data", tmp_path, "--output", tmp_path, "--minutes", 0.01, "--rounds", 1]
    finished = python(ROOT / "scripts/benchmarks/compare.py", *options, "--sets", "acac", "--peers")
    assert finished.returncode == 0, finished.stderr
    folder = tmp_path / "comparison"
    results = json.loads((folder / "comparison.json").read_text())
    errors = results["training"]["acac"]["forcefield"]["errors"]["600K"]["forces"]
    assert finished.stdout == (folder / "comparison.md").read_text()
    assert finished.stdout.endswith(f"{errors['mae']:.2f} / {errors['rmse']:.2f} |\n")
    assert [*results["calls"]] == [f"forcefield, {preset}" for preset in ("accurate", "default", "fast")]
    assert (folder / "error-against-time.png").read_bytes().startswith(b"\x89PNG")

    (tmp_path / "acac" / "train_300K.xyz").unlink()  # a finished run is not repeated
    again = python(ROOT / "scripts/benchmarks/compare.py", *options[:-2], "--sets", "acac", "--peers")
    assert again.returncode == 0 and again.stdout == finished.stdout.partition("\n\n")[2]


def test_the_scatter_benchmark_reports_every_case():
    finished = python(
        ROOT / "scripts/benchmarks/scatter.py", "--counts", 1000, 100_000, "--widths", 3, "--seconds", 0
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("| 3 | ") >= 4 and finished.stdout.count("times torch's speed") == 2


def test_the_reading_benchmark_reports_both_tables(tmp_path):
    (tmp_path / "acac").mkdir()
    ase.io.write(tmp_path / "acac" / "train_300K.xyz", sample("ethanol_test", ":10"))
    options = [
        "--sets",
        "acac",
        "--atoms",
        180,
        "--rounds",
        1,
        "--files",
        12,
        "--frames",
        50,
        "--minutes",
        0.01,
    ]
    finished = python(
        ROOT / "scripts/benchmarks/reading.py", "--data", tmp_path, "--output", tmp_path, *options
    )
    assert finished.returncode == 0, finished.stderr
    assert "| acac | 20 | " in finished.stdout and finished.stdout.splitlines()[-1].startswith("| 50 | ")


def test_the_gpu_benchmark_runs_on_the_cpu_too(tmp_path):
    files = ("acac/train_300K.xyz", "mlearn/Si_train.xyz.xz")
    for name, frames in zip(
        (*files, "mlearn/Si_test.xyz.xz"), ("ethanol_test", "crystal_test", "crystal_test"), strict=True
    ):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        ase.io.write(tmp_path / name, sample(frames, ":5"))
    options = ["--device", "cpu", "--epochs", 2, "--cells", 1, 1, 2, "--without-mace"]
    finished = python(ROOT / "scripts/benchmarks/gpu.py", "--data", tmp_path, "--output", tmp_path, *options)
    assert finished.returncode == 0, finished.stderr
    assert "| reference | " in finished.stdout and finished.stdout.count("| 16 Si atoms") == 2
