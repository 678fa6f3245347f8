import importlib.util
import re
import shlex
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import units

import forcefield
from forcefield.errors import InputError
from forcefield.integrations import ipi
from tests.support import ROOT, assert_relative, doc_blocks, sample, started

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ipi"), reason="i-PI is not installed")

CONSTANT_ENERGY = """
<simulation verbosity="quiet" floatformat="%24.15e">
  <output prefix="nve">
    <properties filename="out"> [ conserved, potential, virial_md ] </properties>
    <trajectory filename="forces" format="ase" stride="1000"> forces </trajectory>
  </output>
  <total_steps> 100 </total_steps>
  <ffsocket name="model" mode="unix" pbc="false"> <address> crystal </address> </ffsocket>
  <system>
    <initialize nbeads="1">
      <file mode="ase"> start.xyz </file>
      <velocities mode="thermal" units="kelvin"> 300 </velocities>
    </initialize>
    <forces> <force forcefield="model"/> </forces>
    <ensemble> <temperature units="kelvin"> 300 </temperature> </ensemble>
    <motion mode="dynamics">
      <dynamics mode="nve"> <timestep units="femtosecond"> 0.25 </timestep> </dynamics>
    </motion>
  </system>
</simulation>
"""


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def server(text):
    """Yields its address, which no other has, and its process."""
    address = uuid.uuid4().hex
    Path("input.xml").write_text(re.sub("<address>.*</address>", f"<address>{address}</address>", text))
    try:
        with started(Path(sys.executable).with_name("i-pi"), "input.xml") as process:
            yield address, process
    finally:
        Path(ipi.actualunixsocketname(address)).unlink(missing_ok=True)


@pytest.mark.parametrize("name", ["molecule", "crystal"])
def test_ipi_equals_the_calculator_and_conserves_energy(cases, name):
    atoms, model = cases[name]
    ase.io.write("start.xyz", atoms.copy())
    start = ase.io.read("start.xyz")
    start.calc = atoms.calc
    with server(CONSTANT_ENERGY) as (address, process):
        assert ipi.serve(model, start, address, dtype="float64") > 100
        process.wait(60)
    totals, potentials, *virials = np.loadtxt("nve.out").T
    stress = -np.array(virials)[[0, 1, 2, 5, 4, 3], 0] * units.Hartree / units.Bohr**3
    assert_relative(potentials[0] * units.Hartree, start.get_potential_energy())
    assert_relative(ase.io.read("nve.forces_0.extxyz", 0).get_forces(), start.get_forces())
    assert_relative(stress, start.get_stress())
    assert np.ptp(totals) < 0.01 * np.ptp(potentials)


@pytest.mark.slow
def test_a_structure_without_a_cell_is_refused_only_where_ipis_cell_matters(molecule_model):
    atoms, folding = sample("ethanol_test").copy(), CONSTANT_ENERGY.replace('pbc="false"', 'pbc="true"')
    atoms.positions += [6.5, 0, 0] - atoms.positions.mean(axis=0)  # on a face of i-PI's cell
    ase.io.write("start.xyz", ase.Atoms(atoms, cell=[13, 14, 15], pbc=True))
    with (
        server(folding.replace("> 100 <", "> 2 <")) as (address, _),
        pytest.raises(InputError, match="meet across"),
    ):
        ipi.serve(molecule_model, atoms, address)
    with server(CONSTANT_ENERGY.replace("> 100 <", "> 2 <")) as (address, _):
        assert (calls := ipi.serve(molecule_model, atoms, address)) > 2
    with server(CONSTANT_ENERGY.replace("> 100 <", "> 2 <")) as (address, _):
        assert forcefield.ipi(forcefield.load(molecule_model), atoms, address) == calls


def test_ipis_cell_matters_for_an_unwrapped_crystal_but_not_as_a_placeholder():
    crystal, molecule = sample("crystal_test"), sample("ethanol_test")
    for pbc in ([False] * 3, [True, True, False]):
        with pytest.raises(InputError, match="meet across"):
            ipi._check_open_faces(crystal.positions + 30, crystal.cell.array, np.array(pbc), 5.0)
    assert not ipi._check_open_faces(molecule.positions, np.eye(3), molecule.pbc, 5.0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"atoms": "start.xyz"}, "atoms must be"),
        ({"address": 31415}, "address must be"),
        ({"address": "a" * 200}, "address must be"),
        ({"dtpye": "float64"}, "Did you mean 'dtype'"),
    ],
)
def test_serve_names_a_wrong_argument(molecule_model, mistake, message):
    with pytest.raises(InputError, match=message):
        ipi.serve(molecule_model, **{"atoms": sample("ethanol_test"), "address": uuid.uuid4().hex} | mistake)


@pytest.mark.slow
def test_the_ipi_page_runs_and_another_structure_is_refused(command, crystal_model, tmp_path):
    (tmp_path / "data").symlink_to(ROOT / "data")
    (text,), (commands,) = (
        doc_blocks("engines.md#i-PI", each, crystal=crystal_model) for each in ("xml", "sh")
    )
    arguments = shlex.split(commands.splitlines()[1])[1:-1]
    with server(text) as (address, process):
        assert command(*arguments, address)[0] == 0
        process.wait(60)
    steps, conserved, potentials, _ = np.loadtxt("pimd.out").T
    assert steps[-1] == 40 and np.ptp(conserved) < 0.05 * np.ptp(potentials)

    ase.io.write("fewer.xyz", ase.io.read("data/crystal_test.xyz")[:5])
    with server(text) as (address, _):
        status, _, message = command("ipi", "--model", crystal_model, "fewer.xyz", "--address", address)
    assert status == 2 and "i-PI has 16 atoms, but the structure 5" in message


def test_a_client_without_an_ipi_server_says_so(command, crystal_model, monkeypatch):
    monkeypatch.setattr(ipi, "_PATIENCE", 0)
    status, _, message = command(
        "ipi", "--model", crystal_model, ROOT / "data/crystal_test.xyz", "--address", uuid.uuid4().hex
    )
    assert status == 1 and "Start i-PI" in message


@pytest.mark.parametrize("shift", [0, 0.3], ids=["the_same_frame", "another_frame"])
def test_a_client_whose_atoms_are_in_another_order_is_stopped(command, molecule_model, shift):
    atoms = sample("ethanol_test").copy()
    ase.io.write("start.xyz", ase.Atoms(atoms, cell=[30, 30, 30], pbc=True))
    atoms.positions += shift
    ase.io.write("sorted.xyz", atoms[np.argsort(atoms.numbers)])
    with server(CONSTANT_ENERGY) as (address, _):
        status, _, message = command("ipi", "--model", molecule_model, "sorted.xyz", "--address", address)
    if shift:
        (path,) = Path().glob("uncertain-*.xyz")
        assert status == 1 and str(path) in message and "--max-uncertainty none" in message
        assert ase.io.read(path).arrays["force_uncertainty"].max() > 0.5
    else:
        assert status == 2 and "its atom 0 lies where the structure has C, not H" in message


def test_another_order_is_seen_in_a_crystal_that_ipi_has_wrapped():
    atoms = sample("crystal_test")
    moved = atoms.positions + atoms.cell[0] * (np.arange(len(atoms)) % 3 - 1)[:, None]
    ipi._check_order(moved, atoms)
    with pytest.raises(InputError, match="another order"):
        ipi._check_order(moved, atoms[np.argsort(atoms.numbers)])
