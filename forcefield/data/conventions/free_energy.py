"""The free energy in copies of a calculation with smeared occupations, whose gradient the forces are."""

from forcefield.data.conventions.candidates import free_twin_of
from forcefield.data.conventions.keys import label_set
from forcefield.data.options import remedy
from forcefield.data.record import Record
from forcefield.errors import InputError

REPLACED = "unused_energy_at_zero_smearing"  # the key of the energy that a free energy replaced, in eV

# Of the free energy less the energy, in eV per atom. Below the first they are one label, within the noise of
# the calculation. Outside the range one has another zero or another term, as a Gibbs energy has.
_NEGLIGIBLE = 2.5e-4
_SMEARING = (-0.3, 0.01)  # the entropy of Methfessel and Paxton may be negative


class FreeEnergies:
    """Holds the frames of one file to one of the two energies."""

    def __init__(self, is_strict: bool) -> None:
        self._is_strict = is_strict
        self._is_taken: bool | None = None

    def twin(self, record: Record, key: str, energy: float, unit: float) -> tuple[str, bool] | None:
        """The key of a free energy that differs from the `energy` under `key`, and whether it is the label.

        `energy` is as stored, and `unit` is its unit in eV.
        """
        name = label_set(key, "energy") or ""
        for other, value in record.info.items():
            if not (isinstance(value, float) and free_twin_of(label_set(other, "energy") or "", [name])):
                continue
            if not abs(excess := (value - energy) * unit / len(record.positions)) > _NEGLIGIBLE:
                continue
            is_taken = bool(record.pbc.any()) and _SMEARING[0] < excess < _SMEARING[1]
            if self._is_strict and self._is_taken not in (None, is_taken):
                raise InputError(
                    f"{record.origin}: '{other}' differs from '{key}' as smeared occupations would make it "
                    f"in some frames, but not in all. Name the one whose gradient the forces are, with "
                    f"{remedy('energy_key', 'KEY')}."
                )
            self._is_taken = is_taken
            return other, is_taken
        return None
