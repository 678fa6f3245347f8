"""Small builders that several test modules use."""

import subprocess
import sys
from pathlib import Path

import ase.io
import yaml

from forcefield.data.options import ReadOptions
from forcefield.data.reading import iter_labelled, usable

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "data"
TINY_MODEL = {"channels": 8, "max_degree": 1}


def sample(name, index=0):
    """Frames of one of the project's sample files, as ASE reads them."""
    return ase.io.read(SAMPLES / f"{name}.xyz", index)


def read_labelled(path, **options):
    """As training and evaluation read a file."""
    return [*map(usable, iter_labelled(path, ReadOptions(**options)))]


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


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=200, check=False, **options)


def random_potential(frames, backend="auto", **architecture):
    """An untrained float64 potential for these frames, in which every weight matters."""
    import torch

    from forcefield.graph import Graph
    from forcefield.model.settings import Architecture
    from forcefield.potential import Potential
    from forcefield.training.survey import survey

    settings = Architecture(**architecture)
    potential = Potential(settings, survey(frames, frames, settings.cutoff), backend=backend).double()
    potential.network.weights["readout"].data.normal_(generator=torch.Generator().manual_seed(1))
    structures = [potential.prepare(frame).structure for frame in frames]
    potential.normalize(Graph.join(structures))
    return potential
