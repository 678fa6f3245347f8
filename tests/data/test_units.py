import pytest
from ase import units

from forcefield.data import read
from forcefield.data.conventions.units import size_of
from forcefield.errors import InputError


@pytest.mark.parametrize(
    ("label", "spelling", "size"),
    [
        ("energy", "kJ/mol", units.kJ / units.mol),
        ("forces", "kJ/mol/nm", units.kJ / units.mol / 10),
        ("forces", "(kcal/mol) / Angstrom", units.kcal / units.mol),
        ("stress", "eV/Ang/Ang/Ang", 1),
        ("stress", "Ha/Bohr**3", units.Hartree / units.Bohr**3),
        ("stress", "gpa", units.GPa),
    ],
)
def test_compound_units(label, spelling, size):
    assert size_of(label, spelling) == pytest.approx(size, rel=1e-12)


def test_forces_may_have_a_unit_of_their_own(xyz):
    path = xyz(("energy=-1.0", "forces:R:3", "0 0 1", "0 0 -1"))
    [frame] = read(path, energy_unit="Hartree", forces_unit="Hartree/Bohr")
    assert (frame.forces[0, 2], frame.positions[1, 2]) == (units.Hartree / units.Bohr, 1)
    with pytest.raises(InputError, match="no unit of the forces"):
        read(path, forces_unit="Hartree")
