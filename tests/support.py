"""Small builders that several test modules use."""

import csv
import dataclasses
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import ase.io
import numpy as np
import yaml
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_labelled, usable
from forcefield.data.settings import Source
from forcefield.data.structure import frame_of

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "data"
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
TINY_MODEL = {"channels": 8, "max_degree": 1}


def sample(name, index=0):
    """Frames of one of the project's sample files, as ASE reads them."""
    return ase.io.read(SAMPLES / f"{name}.xyz", index)


def read_labelled(path, **options):
    """As training and evaluation read a file."""
    return [*map(usable, iter_labelled(Source(path, ReadOptions(**options))))]


def write_config(folder, **sections):
    path = folder / "train.yaml"
    path.write_text(yaml.safe_dump({"output": "run", **sections}))
    return path


def tiny_config(folder, frames, data=(), model=(), training=()):
    """A config that trains a very small model on `frames` for two epochs."""
    ase.io.write(folder / "frames.xyz", frames)
    return write_config(
        folder,
        data={"train": "frames.xyz", **dict(data)},
        model=TINY_MODEL | dict(model),
        training={"epochs": 2, **dict(training)},
    )


def python(*arguments, timeout=200, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, check=False, **options)


def succeed(finished):
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def installed(folder, route="wheel"):
    """The folder into which a copy of the package is installed, through a wheel or from git."""
    source, site = folder / "source", folder / "site"
    for package in ("forcefield", "ops"):
        shutil.copytree(ROOT / package, source / package, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if route == "wheel":
        succeed(python("-m", "pip", "wheel", *OFFLINE, "--wheel-dir", folder, source))
        (requirement,) = folder.glob("forcefield_kit-*-py3-none-any.whl")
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
    return site


@contextmanager
def started(*arguments, **environment):
    """A Python process that is killed at the end of the block. Its messages are in `stderr`."""
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for(condition, process):
    deadline = time.monotonic() + 200
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def relabelled(atoms, **labels):
    atoms = atoms.copy()
    atoms.calc = SinglePointCalculator(atoms, **labels)
    return atoms


def log_of(folder):
    if not (folder / "log.csv").exists():
        return []
    with (folder / "log.csv").open() as file:
        return list(csv.DictReader(file))


def weights_of(outcome):
    import torch

    import forcefield

    return torch.nn.utils.parameters_to_vector(forcefield.load(outcome.model_path).parameters())


def progress_in(folder):
    """That of the saved state."""
    from forcefield.training.runtime import checkpoint as state

    return state.FORMAT.read(folder / "state.safetensors").header["progress"]


def random_potential(frames, backend="auto", **architecture):
    """An untrained float64 potential for these frames, in which every weight matters."""
    import torch

    from forcefield.model.fitting.adaptation import adapt
    from forcefield.model.fitting.statistics import measure_statistics
    from forcefield.model.potential import Potential
    from forcefield.model.references import Compositions
    from forcefield.model.settings import Architecture

    settings = Architecture(**architecture)
    potential = Potential.untrained(settings, measure_statistics(frames, frames, settings.cutoff)).double()
    potential.use_backend(backend)
    structures = [potential.prepare(frame) for frame in frames]
    adapt(potential, structures, is_trained=False)
    potential.network.weights["readout"].data.normal_(generator=torch.Generator().manual_seed(1))
    states = range(-1, len(potential.statistics.states))
    compositions = Compositions(potential.statistics, itertools.product(potential.elements, states))
    potential.references = dataclasses.replace(potential.references, compositions=compositions)
    return potential


def doc_text(page):
    """A page of the manual, or one of its sections, as in "engines.md#LAMMPS"."""
    name, _, section = page.partition("#")
    text = (ROOT / "docs" / name).read_text()
    return text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text


def doc_blocks(page, language, **models):
    """The code of a manual page, with the paths of these models put in for those under runs/."""
    text = doc_text(page)
    for name, path in models.items():
        text = text.replace(f"runs/{name}/model.safetensors", path.as_posix())
    blocks = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
    assert blocks
    return blocks


def engine_cases():
    """A molecule cut by its box, and a triclinic crystal, both with cells in the form that engines want."""
    molecule = sample("ethanol_test").copy()
    molecule.cell, molecule.pbc = [13, 14, 15], True
    crystal = bulk("SiC", "zincblende", 4.52, cubic=True) * (3, 2, 2)
    crystal.set_cell(np.add(crystal.cell, [[0, 0, 0], [0.3, 0, 0], [-0.2, 0.25, 0.1]]), scale_atoms=True)
    crystal.rattle(0.05, seed=1)
    for atoms in (molecule, crystal):
        atoms.wrap()
    return {"molecule": molecule, "crystal": crystal[np.random.default_rng(0).permutation(len(crystal))]}


def assert_relative(found, expected, tolerance=1e-6):
    assert np.abs(np.subtract(found, expected)).max() <= tolerance * np.abs(expected).max()


def as_frame(atoms):
    return frame_of(atoms, "atoms")
