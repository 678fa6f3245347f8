"""The installed package works away from the checkout."""

import os
import shutil
import subprocess

import pytest

from tests.support import ROOT, python, sample, tiny_config

OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]


def succeed(finished):
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


@pytest.mark.parametrize("route", ["wheel", "git"])
@pytest.mark.slow
def test_an_installed_copy_trains_and_predicts(tmp_path, route):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    for package in ("forcefield", "ops"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        succeed(python("-m", "pip", "wheel", *OFFLINE, "--wheel-dir", tmp_path, source))
        (requirement,) = tmp_path.glob("forcefield_kit-*-py3-none-any.whl")
    else:
        git = [
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        for step in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            subprocess.run([*git, *step], cwd=source, check=True, capture_output=True)
        requirement = f"git+{source.as_uri()}"
    succeed(python("-m", "pip", "install", *OFFLINE, "--target", site, requirement))

    work.mkdir()
    options = {"cwd": work, "env": os.environ | {"PYTHONPATH": str(site)}}
    homes = succeed(
        python(
            "-c",
            "import importlib.util as u; print(*(u.find_spec(p).origin for p in ('forcefield', 'ops')))",
            **options,
        )
    )
    assert homes.count(str(site)) == 2
    modules = [
        {path.relative_to(folder) for name in ("forcefield", "ops") for path in (folder / name).rglob("*.py")}
        for folder in (ROOT, site)
    ]
    assert modules[0] == modules[1]
    config = tiny_config(work, sample("ethanol_test", ":6"))
    succeed(python(site / "bin/forcefield", "train", "--config", config, **options))
    assert (
        succeed(
            python(
                site / "bin/forcefield",
                "predict",
                "--model",
                "run/model.safetensors",
                "frames.xyz",
                **options,
            )
        ).count("REF_energy")
        == 6
    )
