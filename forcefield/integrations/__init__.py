"""Using a trained model from other programs: `lammps.attach`, `openmm.create_force` and `ipi.serve`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["ase", "ipi", "lammps", "openmm"])
