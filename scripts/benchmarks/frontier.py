"""Test error against the cost of a step, on silicon and on nbmotaw, for our presets and the peers.

The SNAPs (Zuo et al., J. Phys. Chem. A 124, 731) and the MTP (Yin et al., Nat. Commun. 12, 4873) are the
published ones, and run in LAMMPS. Symmetrix and NEP have no published fit to these sets, so only their cost
is shown. Writes error-against-cost.png. A finished run under --output is used again.
"""

import argparse
import contextlib
import functools
import re
import shutil
import statistics
import subprocess
import zipfile
from pathlib import Path

import ase.io
import broad
import numpy as np
import sets
from ase import Atoms
from ase.build import bulk
from peers import Contender
from plot import plot_frontier

import forcefield
from forcefield.model.settings import PRESETS

_EPOCHS = {"silicon": 100, "nbmotaw": 12}
_ELEMENTS = {"silicon": ["Si"], "nbmotaw": ["Nb", "Mo", "Ta", "W"]}
_IN_LAMMPS = {
    "silicon": {
        "SNAP": "include Si_Zuo_JPCA2020.snap",
        "Quadratic SNAP": "include Si_Zuo_JPCA2020.quadratic.snap",
    },
    "nbmotaw": {"MTP": "pair_style mlip load_from=quaternary.mtp\npair_coeff * *"},
}
_COST_ALONE = {"symmetrix": ("Symmetrix, MACE 128", "128"), "nep": ("NEP", "50")}
_STEPS = 10


class Lammps:
    """A published potential, in a folder with its files."""

    def __init__(self, program: Path, folder: Path, elements: list[str], style: str) -> None:
        self._program, self._folder, self._elements, self._style = program, folder, elements, style

    def _run(self, structures: list[Atoms], commands: str) -> str:
        text = ""
        for number, atoms in enumerate(structures):
            ase.io.write(self._folder / f"{number}.data", atoms, "lammps-data", specorder=self._elements)
            text += f"clear\nunits metal\nbox tilt large\nread_data {number}.data\nmass * 1\n{self._style}\n"
            text += commands.format(number=number)
        options = {"cwd": self._folder, "capture_output": True, "check": True}
        return subprocess.run([self._program], input=text, text=True, **options).stdout  # type: ignore[call-overload]

    def force_error(self, frames: list[forcefield.Frame]) -> float:
        """The MAE in meV/Å, on the axes of the labels."""
        structures = [each.to_atoms() for each in frames]
        turns = [each.cell.standard_form()[1] for each in structures]
        self._run(
            structures, "dump all all custom 1 {number}.dump id fx fy fz\ndump_modify all sort id\nrun 0\n"
        )
        found = [
            np.loadtxt(self._folder / f"{at}.dump", skiprows=9, ndmin=2)[:, 1:] for at in range(len(frames))
        ]
        errors = [
            forces @ turn - each.forces for forces, turn, each in zip(found, turns, frames, strict=True)
        ]
        return 1000 * float(np.abs(np.concatenate(errors)).mean())

    def seconds(self, atoms: Atoms) -> float:
        said = self._run([atoms], f"timestep 1e-9\nfix move all nve\nrun {_STEPS}\n")
        return float(re.findall(r"Loop time of (\S+)", said)[-1]) / _STEPS


def timed_structure(name: str) -> Atoms:
    atoms = bulk("Si", cubic=True) * 3 if name == "silicon" else bulk("Nb", a=3.24, cubic=True) * 5
    atoms.symbols = np.random.default_rng(0).choice(_ELEMENTS[name], len(atoms))
    atoms.rattle(0.05)
    return atoms


def frames_of(name: str, data: Path) -> tuple[list[forcefield.Frame], list[forcefield.Frame]]:
    if name == "nbmotaw":
        train, tests = broad.split(name, data)
        return train, tests["test"]
    training, paths = sets.files_of(name, data)
    return forcefield.data.read(training), forcefield.data.read(paths["test"])


def trained(name: str, preset: str, train: list[forcefield.Frame], folder: Path) -> Path:
    if not ((run := folder / f"{name}-{preset}") / "metrics.json").exists():
        config = {"data": {"train": train, "on_error": "drop"}, "model": {"preset": preset}, "output": run}
        forcefield.train(config, {"training.epochs": _EPOCHS[name]}, overwrite=True)
    return run / "model.safetensors"


def points(name: str, arguments: argparse.Namespace, contenders: dict[str, Contender]) -> dict[str, tuple]:
    """By contender, µs per atom and step on one core, and the force MAE in meV/Å or None."""
    folder, (train, test), atoms = arguments.output, frames_of(name, arguments.data), timed_structure(name)
    ase.io.write(path := folder / f"{name}.xyz", atoms)
    timers, errors = dict[str, sets.Timer](), dict[str, float]()

    def timer(toolkit: str, size: object) -> sets.Timer:
        request = {"job": "time", "structure": str(path), "size": str(size), "seconds": 0.2}
        return functools.partial(contenders[toolkit].ask, **request)

    for preset in PRESETS:
        timers[preset] = timer("forcefield", model := trained(name, preset, train, folder))
        errors[preset] = float(broad.error_cells(model, test)[1])
    for title, style in _IN_LAMMPS[name].items():
        peer = Lammps(arguments.lammps / "bin" / "lmp", folder, _ELEMENTS[name], style)
        timers[title], errors[title] = functools.partial(peer.seconds, atoms), peer.force_error(test)
    for toolkit in arguments.peers:
        timers[_COST_ALONE[toolkit][0]] = timer(toolkit, _COST_ALONE[toolkit][1])
    rounds = [{title: each() for title, each in timers.items()} for _ in range(arguments.rounds)]
    return {
        title: (1e6 * statistics.median(each[title] for each in rounds) / len(atoms), errors.get(title))
        for title in (timers if rounds else ())
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sets.add_folders(parser)
    parser.add_argument("--sets", nargs="+", choices=_EPOCHS, default=[*_EPOCHS])
    parser.add_argument("--peers", nargs="*", choices=_COST_ALONE, default=[*_COST_ALONE])
    parser.add_argument("--rounds", type=int, default=7, help="of timing")
    parser.add_argument("--environments", type=Path, default=sets.ROOT / "runs" / "peers", metavar="DIR")
    parser.add_argument(
        "--lammps", type=Path, default=sets.ROOT / ".venv" / "lammps", help="of `make lammps`"
    )
    arguments = parser.parse_args()
    folder = arguments.output = arguments.output.resolve() / "frontier"
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(next(arguments.lammps.glob("lammps-*.whl"))) as wheel:
        for member in (each for each in wheel.namelist() if "Si_Zuo" in each):
            (folder / Path(member).name).write_bytes(wheel.read(member))
    if "nbmotaw" in arguments.sets:
        shutil.copyfile(arguments.data / "nbmotaw" / "quaternary.mtp", folder / "quaternary.mtp")

    with contextlib.ExitStack() as stack:
        contenders = {
            toolkit: stack.enter_context(
                Contender(toolkit, arguments.environments, 1, folder / "contenders.log")
            )
            for toolkit in ("forcefield", *arguments.peers)
        }
        found = {name: points(name, arguments, contenders) for name in arguments.sets}
    rows = [
        [name, title, f"{cost:.1f}", f"{error:.1f}" if error else "–"]
        for name, each in found.items()
        for title, (cost, error) in each.items()
    ]
    print(sets.table(["Set", "Model", "µs per atom and step", "Force MAE, meV/Å"], rows))
    plot_frontier(found, [*PRESETS], folder / "error-against-cost.png")


if __name__ == "__main__":
    main()
