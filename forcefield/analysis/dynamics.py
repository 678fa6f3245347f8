"""Short trajectories with ASE's integrators, with a snapshot every few steps."""

import logging
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms, units
from ase.md.langevin import Langevin
from ase.md.nptberendsen import NPTBerendsen
from ase.md.verlet import VelocityVerlet

from forcefield.data.frame import Frame
from forcefield.errors import InputError
from forcefield.integrations.ase import Calculator

logger = logging.getLogger(__name__)

STRIDE = 10  # steps between two snapshots
TEMPERATURES = (1.0, 20_000.0)  # K

_HYDROGEN_STEP, _LONGEST_STEP = 0.5, 2.0  # fs
_FRICTION = 0.01 / units.fs
_BERENDSEN: dict[str, Any] = {
    "taut": 100 * units.fs,
    "taup": 200 * units.fs,
    "compressibility_au": 0.01 / units.GPa,
}
_MOST_ENERGY, _MOST_KT = 10.0, 40.0  # eV plus kT: no atom of a sound trajectory moves that fast


def check_cell(frame: Frame, cutoff: float) -> None:
    """An atom moves together with its images, so a small cell shows few of the crystal's motions."""
    if frame.pbc.any() and len(frame.numbers) == 1:
        raise InputError(
            f"{frame.origin} is a cell of one atom, in which no force ever acts. Repeat the cell."
        )
    if frame.narrowest_width < cutoff:
        message = "%s is only %.1f Å wide, which says little about larger cells. Repeat it to %g Å or more."
        logger.warning(message, frame.origin, frame.narrowest_width, cutoff)


class Snapshot(NamedTuple):
    atoms: Atoms  # a copy
    picoseconds: float
    energy: float  # eV, potential plus kinetic
    forces: np.ndarray  # [atoms, 3] eV/Å
    uncertainty: np.ndarray  # [atoms] eV/Å; zero if the model has none


class Trajectory:
    """It begins with a thermostat, at thermal velocities. `start` keeps its positions.

    With a `pressure` (GPa), the cell keeps its shape and finds its volume.
    """

    def __init__(
        self,
        start: Atoms,
        calculator: Calculator,
        temperature: float,
        rng: np.random.Generator,
        pressure: float | None = None,
    ) -> None:
        self._atoms = atoms = start.copy()
        atoms.calc, self._calculator, self.steps = calculator, calculator, 0
        self.has_uncertainty = "force_uncertainty" in calculator.potential.properties
        masses, thermal = atoms.get_masses(), units.kB * temperature
        atoms.set_momenta(rng.normal(size=(len(atoms), 3)) * np.sqrt(masses * thermal)[:, None])
        self._femtoseconds = min(_HYDROGEN_STEP * masses.min() ** 0.5, _LONGEST_STEP)
        self._limits = 2 * masses * (_MOST_ENERGY + _MOST_KT * thermal)  # squared momenta
        step = self._femtoseconds * units.fs
        self.has_barostat = pressure is not None
        thermostat: dict[str, Any] = {"temperature_K": temperature, "fixcm": False}
        self._integrator: Any = (
            Langevin(atoms, step, friction=_FRICTION, rng=rng, **thermostat)
            if pressure is None
            else NPTBerendsen(atoms, step, pressure_au=pressure * units.GPa, **_BERENDSEN, **thermostat)
        )

    def drop_thermostat(self) -> None:
        self._integrator = VelocityVerlet(self._atoms, self._femtoseconds * units.fs)

    def snapshot(self) -> Snapshot:
        atoms, uncertainty = self._atoms, np.zeros(len(self._atoms))
        if self.has_uncertainty:
            uncertainty = self._calculator.get_property("force_uncertainty", atoms)
        picoseconds = self.steps * self._femtoseconds / 1000
        return Snapshot(atoms.copy(), picoseconds, atoms.get_total_energy(), atoms.get_forces(), uncertainty)

    @np.errstate(over="ignore", invalid="ignore")
    def advance(self) -> Snapshot | None:
        """None if it has exploded."""
        forces = self._atoms.get_forces()
        for _ in range(STRIDE):
            try:
                forces = self._integrator.step(forces)
            except InputError:  # atoms at one point, or nowhere
                return None
            if not (np.square(self._atoms.get_momenta()).sum(axis=1) < self._limits).all():
                return None
            self.steps += 1
        return self.snapshot()
