import json

import ase.io

from tests.support import ROOT, python, sample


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


def test_the_scatter_benchmark_reports_every_case():
    finished = python(
        ROOT / "scripts/benchmarks/scatter.py", "--counts", 1000, 100_000, "--widths", 3, "--seconds", 0
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("| 3 | ") >= 4 and finished.stdout.count("times torch's speed") == 2
