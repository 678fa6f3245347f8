"""Make the sample data: ethanol by GFN2-xTB and silicon carbide by GFN1-xTB. Needs tblite."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin
from tblite.ase import TBLite
from tqdm import tqdm

from forcefield.storage.files import replacing

TEMPERATURE = 500.0  # K
TIME_STEP = 0.5 * units.fs
FRICTION = 0.01 / units.fs
STEPS_BETWEEN_FRAMES = 120
GROUND_STATE_MULTIPLICITY = {"H": 2, "C": 3, "O": 3}

LATTICE_CONSTANT = 4.52  # Å, where this cell has no stress under GFN1-xTB
LARGEST_STRAIN = 0.03
RATTLE_RANGE = (0.02, 0.10)  # Å


def labelled(atoms: Atoms, method: str, multiplicity: int = 1) -> Atoms:
    """The bare structure with energy, forces and, if periodic, stress, from a fresh, tight calculation."""
    frame = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=atoms.pbc)
    calculator = TBLite(method=method, multiplicity=multiplicity, accuracy=0.1, verbosity=0)
    names = ["energy", "forces", "stress"] if frame.pbc.all() else ["energy", "forces"]
    labels = {name: calculator.get_property(name, frame) for name in names}
    frame.calc = SinglePointCalculator(frame, **labels)
    return frame


def isolated_atoms() -> Iterator[Atoms]:
    for symbol, multiplicity in GROUND_STATE_MULTIPLICITY.items():
        frame = labelled(Atoms(symbol), "GFN2-xTB", multiplicity)
        frame.info["config_type"] = "IsolatedAtom"
        yield frame


def ethanol_frames(count: int, warm_up_steps: int, rng: np.random.Generator) -> Iterator[Atoms]:
    """Frames from one Langevin trajectory."""
    atoms = molecule("CH3CH2OH")
    atoms.calc = TBLite(method="GFN2-xTB", verbosity=0)
    thermal_momenta = np.sqrt(atoms.get_masses() * units.kB * TEMPERATURE)
    atoms.set_momenta(rng.normal(size=(len(atoms), 3)) * thermal_momenta[:, None])
    dynamics = Langevin(atoms, TIME_STEP, temperature_K=TEMPERATURE, friction=FRICTION, fixcm=False, rng=rng)
    dynamics.run(warm_up_steps)
    for _ in tqdm(range(count), desc="ethanol", disable=None):
        dynamics.run(STEPS_BETWEEN_FRAMES)
        yield labelled(Atoms(atoms.numbers, atoms.positions - atoms.get_center_of_mass()), "GFN2-xTB")


def crystal_frames(count: int, rng: np.random.Generator) -> Iterator[Atoms]:
    """Strained and rattled cells of 3C silicon carbide. Three of every four are sheared, so triclinic."""
    # tblite samples the Γ point alone, so cells of another size would not share one energy surface.
    perfect = bulk("SiC", "zincblende", a=LATTICE_CONSTANT).repeat(2)
    for index in tqdm(range(count), desc="crystal", disable=None):
        strain = rng.uniform(-LARGEST_STRAIN, LARGEST_STRAIN) * np.eye(3)
        if index % 4:
            distortion = rng.uniform(-LARGEST_STRAIN, LARGEST_STRAIN, size=(3, 3))
            strain += (distortion + distortion.T) / 2
        atoms = perfect.copy()
        atoms.set_cell(perfect.cell @ (np.eye(3) + strain), scale_atoms=True)
        atoms.positions += rng.normal(scale=rng.uniform(*RATTLE_RANGE), size=(len(atoms), 3))
        yield labelled(atoms, "GFN1-xTB")


def save(path: Path, frames: list[Atoms]) -> None:
    with replacing(path) as scratch:
        ase.io.write(scratch, frames, format="extxyz")
    print(f"{path}: {len(frames)} frames")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--output", type=Path, default=Path("data"), metavar="DIR", help="folder to write to")
    parser.add_argument(
        "--ethanol",
        type=int,
        nargs=2,
        metavar=("TRAIN", "TEST"),
        default=(400, 100),
        help="numbers of frames",
    )
    parser.add_argument(
        "--crystal", type=int, nargs=2, metavar=("TRAIN", "TEST"), default=(120, 30), help="numbers of frames"
    )
    parser.add_argument("--warm-up", type=int, default=2000, metavar="STEPS", help="dynamics to discard")
    parser.add_argument("--seed", type=int, default=0, help="seed of all four files")
    args = parser.parse_args()
    if min(*args.ethanol, *args.crystal) < 1 or min(args.warm_up, args.seed) < 0:
        parser.error("numbers of frames must be at least 1, and --warm-up and --seed at least 0")

    args.output.mkdir(parents=True, exist_ok=True)
    # Each file has its own stream, so the size of one does not change another.
    streams = iter(np.random.default_rng(args.seed).spawn(4))
    for split, count in zip(("train", "test"), args.ethanol, strict=True):
        references = list(isolated_atoms()) if split == "train" else []
        frames = list(ethanol_frames(count, args.warm_up, next(streams)))
        save(args.output / f"ethanol_{split}.xyz", references + frames)
    for split, count in zip(("train", "test"), args.crystal, strict=True):
        save(args.output / f"crystal_{split}.xyz", list(crystal_frames(count, next(streams))))


if __name__ == "__main__":
    main()
