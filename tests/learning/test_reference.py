"""Labels are of the state and the theory that the folder records."""

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from ase.calculators.emt import EMT
from ase.calculators.espresso import Espresso, EspressoProfile
from ase.calculators.gamess_us import GAMESSUS
from ase.calculators.mixing import SumCalculator
from ase.calculators.nwchem import NWChem
from ase.calculators.orca import ORCA, OrcaProfile
from ase.calculators.vasp import Vasp

import forcefield
from forcefield.data import read
from forcefield.errors import InputError, RunError
from forcefield.learning import loop

TBLite = pytest.importorskip("tblite.ase").TBLite


class Labelled(BaseException):
    pass


@pytest.fixture
def first_labels(tmp_path, monkeypatch):
    """Runs `learn` up to its first training."""

    def stop(*arguments, **options):
        raise Labelled

    def first_labels(atoms, reference):
        with pytest.raises(Labelled):
            forcefield.learn(atoms, reference, "loop", max_labels=8)
        return read("loop/labels.xyz")

    monkeypatch.setattr(loop, "train", stop)
    monkeypatch.chdir(tmp_path)
    return first_labels


def water(**given):
    return Atoms(molecule("H2O"), **given)


@pytest.mark.parametrize(
    ("given", "settings", "charge", "spin"),
    [
        ({"info": {"charge": 2}}, {}, 2, None),
        ({"info": {"charge": 2}, "charges": [0, 0, 0]}, {}, 2, None),
        ({"info": {"charge": 0}, "charges": [2, 0, 0]}, {}, 0, None),
        ({"info": {"spin": 3}, "magmoms": [0, 0, 0]}, {}, 0, 3),
        ({"info": {"spin": 1}, "magmoms": [2, 0, 0]}, {}, 0, 1),
        ({"magmoms": [0, -1, -1]}, {}, 0, 3),
        ({"info": {"charge": 1, "spin": 4}}, {"charge": 1, "multiplicity": 4}, 1, 4),
    ],
)
def test_labels_are_of_the_recorded_state(first_labels, given, settings, charge, spin):
    label = first_labels(water(**given), TBLite(verbosity=0, **settings))[0]
    exact = TBLite(verbosity=0, charge=charge, multiplicity=spin or 1)
    assert (label.charge, label.spin) == (charge, spin)
    assert label.energy == pytest.approx(
        exact.get_potential_energy(ase.io.read("loop/labels.xyz", 0)), abs=1e-4
    )


@pytest.mark.parametrize(
    ("info", "reference", "message"),
    [
        ({}, lambda: TBLite(multiplicity=3), "has spin 1, but the reference is set to 3"),
        ({}, lambda: TBLite(charge=np.int64(2)), "has charge 0, but the reference is set to 2"),
        ({}, lambda: EMT(uhf=2), "set to 3, by uhf=2"),
        ({}, lambda: EMT(spin=2), "by spin=2"),
        ({}, lambda: SumCalculator([EMT(), TBLite(charge=2)]), "by 1.charge=2"),
        ({}, lambda: NWChem(dft={"mult": 3}), "by dft.mult=3"),
        ({}, lambda: GAMESSUS(contrl={"icharg": 2}, userscr="."), "by contrl.icharg=2"),
        ({}, lambda: Vasp(nupdown=2, icharg=1), "by nupdown=2"),
        (
            {},
            lambda: Espresso(profile=EspressoProfile("pw.x", "."), input_data={"system": {"tot_charge": 2}}),
            "tot_charge=2",
        ),
        ({"charge": 2}, lambda: Vasp(), "Vasp takes that from its own settings only"),
        ({"spin": 3}, lambda: ORCA(profile=OrcaProfile("orca")), "ORCA takes that from its own settings"),
    ],
)
def test_a_reference_in_another_state_is_refused(first_labels, info, reference, message):
    with pytest.raises(InputError, match=message):
        first_labels(water(info=info), reference())


@pytest.mark.parametrize("result", [{"charges": np.array([2.0, 0, 0])}, {"magmom": -2.0}])
def test_a_result_that_reports_another_state_is_no_label(first_labels, result):
    class Wilful(EMT):
        def calculate(self, *arguments):
            super().calculate(*arguments)
            self.results |= result

    with pytest.raises(RunError, match="the result has"):
        first_labels(water(), Wilful())


def test_only_settings_that_leave_the_labels_alone_may_change(first_labels):
    first_labels(water(), TBLite(verbosity=0))
    assert len(first_labels(water(), TBLite(verbosity=1, max_iterations=500, mixer_damping=0.2))) == 8
    for change in [{"electronic_temperature": 5000.0}, {"electric_field": np.array([0, 0, 0.1])}]:
        with pytest.raises(InputError, match=f"another choice of {next(iter(change))}"):
            first_labels(water(), TBLite(verbosity=0, **change))
