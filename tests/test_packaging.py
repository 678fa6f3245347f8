"""The installed package works away from the checkout."""

import os

import pytest

from tests.support import ROOT, installed, python, sample, succeed, tiny_config


@pytest.mark.parametrize("route", ["wheel", "git"])
@pytest.mark.slow
def test_an_installed_copy_trains_and_predicts(tmp_path, route):
    site, work = installed(tmp_path, route), tmp_path / "work"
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
