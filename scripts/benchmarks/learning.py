"""Active learning on aspirin with GFN2-xTB, beside training on frames of plain xTB dynamics."""

import argparse
import shutil
import time
from pathlib import Path

import ase.io
import numpy as np
import sets
from ase import Atoms, units
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin
from tblite.ase import TBLite
from tqdm import tqdm

import forcefield
from forcefield.analysis.metrics import measure_errors

_START, _TEMPERATURE = sets.ROOT / "data" / "aspirin.xyz", 500
_WARM_UP, _SPACING = 500, 40  # steps of 1 fs


def plain_dynamics(steps: int, seed: int) -> list[Atoms]:
    """A labelled frame per step, after a warm-up."""
    atoms, rng, frames = ase.io.read(_START), np.random.default_rng(seed), []
    assert isinstance(atoms, Atoms)
    atoms.calc = TBLite(method="GFN2-xTB", verbosity=0)
    atoms.set_momenta(
        rng.normal(size=(len(atoms), 3)) * np.sqrt(atoms.get_masses() * units.kB * _TEMPERATURE)[:, None]
    )
    dynamics = Langevin(
        atoms, units.fs, temperature_K=_TEMPERATURE, friction=0.01 / units.fs, fixcm=False, rng=rng
    )
    for _ in tqdm(range(_WARM_UP + steps), disable=None):
        dynamics.step()
        frames.append(Atoms(atoms.numbers, atoms.positions))
        frames[-1].calc = SinglePointCalculator(
            frames[-1], energy=atoms.get_potential_energy(), forces=atoms.get_forces()
        )
    return frames[_WARM_UP:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=sets.ROOT / "runs" / "benchmarks", metavar="DIR")
    parser.add_argument("--labels", type=int, default=200)
    parser.add_argument("--minutes", type=float, default=6)
    arguments = parser.parse_args()

    folder, count = arguments.output.absolute() / "learning", arguments.labels
    shutil.rmtree(folder, ignore_errors=True)
    began, reference = time.monotonic(), TBLite(method="GFN2-xTB", verbosity=0)
    outcome = forcefield.learn(
        ase.io.read(_START), reference, folder / "loop", _TEMPERATURE, count, minutes=arguments.minutes
    )
    print(
        f"The loop took {(time.monotonic() - began) / 60:.1f} minutes. "
        f"{sets.verdict(outcome.model_path, _START)}",
        flush=True,
    )
    models = {"`learn`": (outcome.labels + outcome.failures, outcome.model_path)}

    frames = plain_dynamics(count * _SPACING, seed=1)
    for spacing in (1, _SPACING):
        ase.io.write(path := folder / f"every-{spacing}.xyz", frames[::spacing][:count])
        # As long as the loop trained, over all of its rounds.
        settings = {"data.train": path, "data.test": None, "training.minutes": 0.7 * arguments.minutes}
        trained = forcefield.train(
            sets.CONFIGS["aspirin"], settings | {"data.energy_unit": "eV", "output": path.with_suffix("")}
        )
        models[f"Plain dynamics, a frame every {spacing} fs"] = _WARM_UP + count * spacing, trained.model_path

    ase.io.write(folder / "test.xyz", plain_dynamics(count * _SPACING // 2, seed=2)[::_SPACING])
    test, rows = forcefield.data.read(folder / "test.xyz"), []
    for title, (calls, model) in models.items():
        errors = measure_errors(forcefield.load(model).predict(test))
        rows.append([title, str(calls), *sets.error_cells(errors, ["energy", "forces"])])
    print(sets.table([f"{count} frames from", "xTB calls", "MAE / RMSE: energy, meV", "forces, meV/Å"], rows))


if __name__ == "__main__":
    main()
