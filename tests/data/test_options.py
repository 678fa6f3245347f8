import subprocess
import sys

import pytest

from forcefield.data import read
from forcefield.data.options import ReadOptions
from forcefield.errors import InputError


def test_names_are_normalised():
    options = ReadOptions(energy_unit="KCAL/MOL", length_unit="bohr", stress_unit="eV/Å^3", species="o, H")
    assert (options.energy_unit, options.length_unit) == ("kcal/mol", "Bohr")
    assert (options.stress_unit, options.species) == ("eV/Angstrom^3", ("O", "H"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"energy_unit": "kcal"}, "Did you mean 'kcal/mol'"),
        ({"stress_unit": "psi"}, "GPa, kbar, bar"),
        ({"energy_key": 3}, "energy_key must be a name"),
        ({"pressure": "no"}, "pressure must be true or false"),
        ({"species": ["O", "Hx"]}, "'Hx' in species is no element"),
        ({"species": [8, 1]}, "species must be element symbols"),
        ({"force_key": "f"}, "Unknown option 'force_key'. Did you mean 'forces_key'"),
    ],
)
def test_bad_options_are_refused_before_the_file_is_opened(options, message):
    with pytest.raises(InputError, match=message):
        read("absent.xyz", **options)


def test_importing_loads_nothing_heavy():
    code = "import sys, forcefield.data.options; print({'torch', 'ase.io', 'scipy'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
