"""Using a trained model from other programs: `lammps.attach`, `openmm.create_force` and `ipi.serve`."""

import importlib
from types import ModuleType

__all__ = ["ipi", "lammps", "openmm"]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
