"""The native pair style: a step beside a calculator call, two ranks beside one, and an estimate for many."""

import argparse
import logging
import os
import re
import subprocess
import tempfile
from pathlib import Path

import ase.io
import numpy as np
import sets
from ase.build import bulk
from contenders.forcefield_toolkit import barely_trained
from scaling import call_seconds

import forcefield
from forcefield.model.programs import network_program

_INPUT = """units metal
read_data silicon.data
pair_style forcefield model.lmp max_uncertainty none
pair_coeff * * Si
neighbor {skin} bin
fix move all nve
timestep 1e-9
run 2
run {steps}
"""
_SKIN, _STEPS = 1.0, 8  # Å
# What the estimate assumes of a cluster.
_BANDWIDTH, _LATENCY = 0.5e9, 5e-6  # bytes per second for each rank, and seconds per message
_GUARD_STRIDE = 40  # steps


def step_seconds(lmp: Path, folder: Path, ranks: int) -> float:
    command = [str(lmp.with_name("mpirun")), "-np", str(ranks)] * (ranks > 1) + [str(lmp), "-in", "in.lmp"]
    environment = os.environ | {"LAMMPS_PLUGIN_PATH": str(folder), "OMP_NUM_THREADS": "1"}
    said = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=True
    ).stdout
    return float(re.findall(r"Loop time of (\S+)", said)[-1]) / _STEPS


def estimates(potential: forcefield.Potential, density: float, seconds: float) -> str:
    """From the `seconds` per atom and step, for cubic domains. Each exchange has six messages in turn."""
    program = network_program(potential)
    assert program is not None
    schedule = program.replay.plans(False).schedule
    widths = [24, 24, *(4 * key.width for keys in (*schedule.shared, *schedule.scattered) for key in keys)]
    rows = []
    for atoms in (500, 8000):
        ghosts = ((atoms / density) ** (1 / 3) + 2 * (potential.cutoff + _SKIN)) ** 3 * density - atoms
        compute, volume = atoms * seconds, ghosts * sum(widths)
        waits = [
            volume / _BANDWIDTH + (6 * len(widths) + ranks / _GUARD_STRIDE) * _LATENCY
            for ranks in (100, 1000)
        ]
        shares = [f"{compute / (compute + each):.0%}" for each in waits]
        rows.append([str(atoms), f"{1e3 * compute:.0f}", f"{ghosts:.0f}", f"{volume / 1e6:.1f}", *shares])
    header = [
        "Atoms per rank",
        "Computing, ms",
        "Ghosts",
        "Exchanged, MB",
        "Estimate for 100 ranks",
        "For 1000",
    ]
    return f"{sets.table(header, rows)}\n\nA ghost takes {sum(widths)} bytes in {len(widths)} exchanges."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    prefix = sets.ROOT / ".venv" / "lammps"
    parser.add_argument("--lmp", type=Path, default=prefix / "bin" / "lmp")
    parser.add_argument("--headers", type=Path, default=next(prefix.glob("lammps-*.whl"), None))
    parser.add_argument("--preset", default="default")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # of made-up labels
    atoms, lmp = bulk("Si", cubic=True) * 10, arguments.lmp.absolute()
    atoms.rattle(0.05)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = bulk("Si", cubic=True) * 2
        small.rattle(0.05)
        potential = forcefield.load(barely_trained([small], folder, {"model.preset": arguments.preset}))
        forcefield.export(potential, folder / "model.lmp")
        forcefield.plugin(folder, lmp=lmp, headers=arguments.headers)
        ase.io.write(folder / "silicon.data", atoms, "lammps-data", masses=True)
        (folder / "in.lmp").write_text(_INPUT.format(skin=_SKIN, steps=_STEPS))
        calculator = forcefield.Calculator(potential, max_uncertainty=None, relative_energies=True)
        calculator.get_forces(atoms)
        timers = [
            lambda: step_seconds(lmp, folder, 1),
            lambda: call_seconds(calculator, atoms, 1),
            lambda: step_seconds(lmp, folder, 2),
        ]
        rounds = np.array([[each() for each in timers] for _ in range(arguments.rounds)])
    rows = [
        [
            title,
            *(f"{1e3 * each:.1f}" for each in np.median(rounds[:, [0, other]], axis=0)),
            f"{np.median(rounds[:, 0] / rounds[:, other]):.2f}",
        ]
        for other, title in ((1, "A step, and a calculator call"), (2, "One rank, and two"))
    ]
    print(sets.table([f"{len(atoms)} atoms", "First, ms", "Second, ms", "Ratio"], rows), end="\n\n")
    print(estimates(potential, len(atoms) / atoms.get_volume(), float(np.median(rounds[:, 0])) / len(atoms)))


if __name__ == "__main__":
    main()
