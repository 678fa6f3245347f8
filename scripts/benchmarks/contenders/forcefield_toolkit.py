"""Our own calculator."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import forcefield


def build(frames: Sequence[Atoms], size: str) -> forcefield.Calculator:
    """`size` is a preset, or a model file."""
    if Path(size).suffix:
        return forcefield.Calculator(size)
    with tempfile.TemporaryDirectory() as folder:
        model = barely_trained(frames, Path(folder), {"model.preset": size})
        return forcefield.Calculator(model, max_uncertainty=None, relative_energies=True)


def barely_trained(frames: Sequence[Atoms], folder: Path, settings: dict[str, object]) -> Path:
    """A model file of the right shape, from an epoch on made-up forces."""
    rng, labelled = np.random.default_rng(0), [atoms.copy() for atoms in frames]
    for atoms in labelled:
        atoms.calc = SinglePointCalculator(atoms, forces=rng.normal(size=(len(atoms), 3)))
    folder.mkdir(exist_ok=True)
    ase.io.write(folder / "frames.xyz", labelled)
    config = folder / "train.yaml"
    config.write_text("{data: {train: frames.xyz, validation: 0, on_error: ignore}, output: run}")
    return forcefield.train(config, {"training.epochs": 1} | settings, overwrite=True).model_path
