"""Long dynamics with briefly trained models: hot acetylacetone and liquid water, and what `assess` says."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import ase.io
import numpy as np
import sets
from ase import Atoms
from tqdm import tqdm

import forcefield
from forcefield.analysis.bonds import Bonds
from forcefield.analysis.dynamics import Snapshot, Trajectory
from forcefield.data.neighbors import find_neighbors

_COPIES, _SPACING = 20, 300.0  # Å; that far apart, each copy has a trajectory of its own


def looks(model: Path, start: Atoms, temperature: float, picoseconds: float) -> Iterator[Snapshot]:
    calculator = forcefield.Calculator(model, max_uncertainty=None)
    trajectory = Trajectory(start, calculator, temperature, np.random.default_rng(0))
    elapsed = 0.0
    with tqdm(total=picoseconds, unit="ps", disable=None) as bar:
        while elapsed < picoseconds:
            if (look := trajectory.advance()) is None:
                raise SystemExit(f"{model} exploded after {elapsed:.2f} ps at {temperature:g} K.")
            bar.update(look.picoseconds - elapsed)
            elapsed = look.picoseconds
            yield look


def hot_molecules(model: Path, molecules: Sequence[Atoms], picoseconds: float) -> str:
    start = Atoms()
    for place, atoms in zip(np.ndindex(3, 3, 3), molecules, strict=False):
        start += Atoms(atoms.numbers, atoms.positions + _SPACING * np.array(place))
    bonds, broken = Bonds(start), set()
    for look in looks(model, start, 1000, picoseconds):
        now = {first // len(molecules[0]) for first, _ in bonds.broken(look.atoms)}
        broken |= now
    return (
        f"None of {len(molecules)} trajectories of {picoseconds:g} ps at 1000 K exploded. {len(broken)} had "
        f"a broken bond at some time, and {len(now)} at the end."
    )


def first_peak(frames: Sequence[Atoms]) -> tuple[float, float]:
    """Of the O–O pair distribution: its place in Å and its height, from a parabola through the top."""
    edges, counts = np.linspace(2.2, 3.6, 57), np.zeros(56)
    for atoms in frames:
        oxygens = atoms[atoms.numbers == 8]
        near = find_neighbors(oxygens.positions, oxygens.cell.array, oxygens.pbc, edges[-1])
        counts += (
            np.histogram(np.linalg.norm(near.vectors, axis=1), edges)[0]
            * atoms.get_volume()
            / len(oxygens) ** 2
        )
    heights, middles = counts / len(frames) / np.diff(4 / 3 * np.pi * edges**3), (edges[1:] + edges[:-1]) / 2
    top = heights > 0.8 * heights.max()
    parabola = np.polynomial.Polynomial.fit(middles[top], heights[top], 2)
    (place,) = parabola.deriv().roots()
    return float(place), float(parabola(place))


def liquid(model: Path, data: Sequence[Atoms], picoseconds: float) -> str:
    frames = [look.atoms for look in looks(model, data[0], 300, picoseconds)]
    settled = frames[len(frames) // 5 :]
    moves = settled[-1].positions - settled[0].positions
    ours, theirs = ("{:.3f} Å and {:.2f}".format(*first_peak(each)) for each in (settled, data))
    distance, broken = np.sqrt(3 * moves.var(axis=0).mean()), Bonds(data[0]).broken(frames[-1])
    return (
        f"Water at 300 K has its first O–O peak at {ours}, and the data at {theirs}. Its atoms moved by "
        f"{distance:.1f} Å, and {len(broken)} bonds broke."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--minutes", type=float, default=2, help="of training")
    parser.add_argument("--length", type=float, default=1, help="a factor on the trajectories' lengths")
    arguments = parser.parse_args()

    budget, files = (
        {"training.minutes": arguments.minutes},
        {name: sets.files_of(name, arguments.data) for name in ("acac", "water")},
    )
    molecules = [*ase.io.iread(files["acac"][0])]
    acac = sets.trained("acac", arguments, "stable-acac", budget)
    print(
        hot_molecules(acac, molecules[:: len(molecules) // _COPIES][:_COPIES], 20 * arguments.length),
        flush=True,
    )
    water, boxes = sets.trained("water", arguments, "stable-water", budget), files["water"][1]["test"]
    print(
        liquid(water, [each.to_atoms() for each in forcefield.data.read(boxes)], 10 * arguments.length),
        flush=True,
    )

    ase.io.write(few := arguments.output / "four.xyz", molecules[:4])
    poor = sets.trained("acac", arguments, "poor-acac", {"data.train": str(few), "training.epochs": 1})
    for model, structures in [(acac, files["acac"][0]), (water, boxes), (poor, few)]:
        print(sets.verdict(model, structures), flush=True)


if __name__ == "__main__":
    main()
