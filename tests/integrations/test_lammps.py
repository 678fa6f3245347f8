import importlib.util
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms, units

import forcefield
from tests.support import ROOT, assert_relative, doc_blocks, sample, tiny_config

pytestmark = [pytest.mark.xdist_group("lammps"), pytest.mark.slow]

# The energy and the pressure in eV and eV/Å³, and a step of 0.25 fs.
UNITS = {"metal": (1, units.bar, 0.00025), "real": (units.kcal / units.mol, 1.01325 * units.bar, 0.25)}
SET_UP = """
units {units}
atom_style {atom_style}
{before}
read_data {name}.data
pair_style {style}
pair_coeff * * {elements}
{after}
"""
SOUND = {
    "molecule": {"system": "molecule", "order": "O H C", "units": "real", "looks": 12},
    "crystal": {"looks": 12},
    "permuted": {"order": "C Si"},
    "thin": {"system": "thin"},
    "lopsided": {"system": "lopsided", "order": "H C O", "before": "boundary f f f\nprocessors * 1 1"},
    "one_layer": {"system": "one_layer", "state": {"charge": 1}},
    "quartet": {"system": "quartet", "state": {"charge": 1, "spin": 4}},
    "charged_atoms": {"system": "one_layer", "atom_style": "charge", "after": "set atom 1*4 charge 0.25"},
    "delayed": {"after": "neigh_modify every 2 delay 4\nmass 2 13.003", "looks": 1},
    "overlay": {
        "style": "hybrid/overlay ${forcefield} zero 3",
        "elements": "mliap Si C\npair_coeff * * zero",
    },
    "lone": {"system": "lone", "order": "H C O"},
    "own_network": {"system": "own_network"},
    "unguarded": {"system": "antisites", "state": {"max_uncertainty": None}},
}
UNSOUND = {
    "units": ({"units": "lj"}, "Use `units metal` or `units real`"),
    "swapped": ({"elements": "C Si"}, "Type 1 has the mass of Si, but `pair_coeff` makes it C"),
    "element": ({"elements": "Si Ge"}, "pair coefficients"),
    "guarded": ({"system": "antisites"}, "is uncertain by"),
    "limited": ({"state": {"max_uncertainty": 1e-4}}, "above max_uncertainty=0.0001"),
    "limited_lopsided": (SOUND["lopsided"] | {"state": {"max_uncertainty": 1e-4}}, "above max_uncertainty"),
    "newton": ({"before": "newton off"}, "newton pair on"),
    "overlap": ({"after": "set atom 1*2 x 1 y 1 z 1"}, "overlapping atoms"),
    "bonds": (
        {
            "atom_style": "full",
            "read": "extra/bond/types 1 extra/bond/per/atom 2 extra/special/per/atom 2",
            "system": "molecule",
            "order": "H C O",
            "after": "bond_style zero\nbond_coeff *\ncreate_bonds single/bond 1 1 2",
        },
        "special_bonds lj/coul 1 1 1",
    ),
    "foreign_mass": ({"after": "mass 1 72.63"}, "Type 1 has the mass of Ge, but `pair_coeff` makes it Si"),
    "sextet": ({"system": "one_layer", "state": {"charge": 1, "spin": 6}}, "the spin multiplicity is 6"),
    "unknown_charge": ({"atom_style": "charge", "after": "set atom 1 charge -1"}, "the charge is -1"),
    "heat_flux": (
        {
            "after": "compute k all ke/atom\ncompute p all pe/atom\ncompute s all stress/atom NULL virial\n"
            "compute flux all &\n heat/flux k p s"
        },
        "Remove `compute heat/flux`",
    ),
}
LONE = {"system": "lone", "order": "H C O"}
# The first atom flies to the second, from beyond the cutoff and the skin.
APPROACH = "timestep 0.0003\ngroup one id 1\nfix flight one move linear -1000 1000 0 units box\n"
HIDING = {
    "exclude_type": {"after": "neigh_modify exclude type 1 2"},
    "exclude_group": {"after": "group few id 1:9\nneigh_modify exclude group few few"},
    "exclude_molecule": {
        "atom_style": "full",
        "after": "set atom 1*9 mol 7\ngroup few id 1:9\nneigh_modify exclude molecule/intra few",
    },
    "exclude_in_a_second_run": {"after": "run 1\nneigh_modify exclude type 1 1"},
    "exclude_later": LONE | {"after": APPROACH + "neigh_modify exclude type 1 2\nrun 25"},
    # With a shell, LAMMPS refuses this itself.
    "include": {
        "system": "one_layer",
        "after": "group few id 1:9\natom_modify first few\nneigh_modify include few",
    },
    "once": LONE | {"after": APPROACH + "neigh_modify once yes\nrun 25"},
    "every": LONE | {"after": APPROACH + "timestep 0.0005\nneigh_modify every 15 check no\nrun 15"},
}
UNSOUND |= {name: (each, "LAMMPS hides neighbours") for name, each in HIDING.items()}
SHALLOW = {"cutoff": {"after": "comm_modify cutoff 7"}, "no_ghosts": {"style": "mliap unified EXISTS 0"}}


def example_network():
    return forcefield.ExampleNetwork(cutoff=3.0, channels=6, layers=2)


@pytest.fixture(scope="module")
def launch():
    """Runs LAMMPS's Python on that many ranks."""
    python = ROOT / ".venv" / "lammps" / "bin" / "python"
    if not python.exists():
        if not importlib.util.find_spec("lammps"):
            pytest.skip("LAMMPS is not installed; `make lammps` does that")
        python = Path(sys.executable)
    options = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1", "OMP_NUM_THREADS": "1"}
    options |= {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm", "PYTHONPATH": str(ROOT)}  # no network

    def launch(ranks, folder, *arguments):
        mpi = (
            [python.with_name("mpirun"), "--oversubscribe", "--bind-to", "none", "-np", ranks]
            if ranks > 1
            else []
        )
        command = [*map(str, [*mpi, python, *arguments])]
        return subprocess.run(
            command,
            cwd=folder,
            env=os.environ | options,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )

    return launch


@pytest.fixture(scope="module")
def systems(launch, cases, tmp_path_factory):
    (molecule, molecule_model), (crystal, crystal_model) = cases["molecule"], cases["crystal"]
    frames, ion = sample("crystal_test", ":6"), crystal.copy()
    for atoms in (ion, *frames[3:]):
        atoms.info["charge"] = 1
    quartet = ion.copy()
    quartet.info["spin"] = frames[4].info["spin"] = frames[5].info["spin"] = 4
    config = tiny_config(tmp_path_factory.mktemp("model"), frames, model={"layers": 1})
    one_layer = forcefield.train(config).model_path
    config = {
        "data": {"train": frames[:3]},
        "training": {"epochs": 2},
        "output": tmp_path_factory.mktemp("own"),
    }
    own_network = forcefield.train(config, network=example_network()).model_path
    lopsided = Atoms(molecule.numbers, sample("ethanol_test").positions + 5, cell=[60, 10, 10])
    thin = Atoms(
        "SiC", [[0, 0, 0], [1.5, 0.9, 0.7]], cell=[[3.2, 0, 0], [1.5, 2.8, 0], [1.55, 0.9, 2.6]], pbc=True
    )
    return cases | {
        "thin": (thin, crystal_model),
        "antisites": (
            Atoms(np.sort(crystal.numbers), crystal.positions, cell=crystal.cell, pbc=True),
            crystal_model,
        ),
        "lopsided": (lopsided, molecule_model),  # one of two ranks has no atoms
        "one_layer": (ion, one_layer),
        "quartet": (quartet, one_layer),
        "own_network": (crystal, own_network),
        "lone": (Atoms("HCO", np.eye(3) * 9, cell=[20, 20, 20], pbc=True), molecule_model),
    }


@pytest.fixture(scope="module", params=[1, 2], ids=["one_rank", "two_ranks"])
def outcomes(request, launch, systems, tmp_path_factory):
    folder, inputs = tmp_path_factory.mktemp("lammps"), {}
    for name, given in (
        SOUND | {name: each for name, (each, _) in UNSOUND.items()} | SHALLOW | {"atom_virials": {}}
    ).items():
        case = {
            "system": "crystal",
            "order": "Si C",
            "units": "metal",
            "style": "${forcefield}",
            "atom_style": "atomic",
            "before": "",
            "after": "",
        } | given
        atoms, model = systems[case["system"]]
        ase.io.write(
            folder / f"{name}.data",
            atoms,
            "lammps-data",
            specorder=case["order"].split(),
            masses=True,
            atom_style=case["atom_style"],
        )
        text = SET_UP.format(name=name, **{"elements": case["order"]} | case).replace(
            ".data", f".data {case.get('read', '')}"
        )
        step = UNITS.get(case["units"], [0])[-1]
        inputs[name] = {"model": str(model), "input": text, "step": step, "looks": case.get("looks", 0)}
        inputs[name]["state"] = case.get("state", {})
    (folder / "cases.json").write_text(json.dumps(inputs))
    finished = launch(request.param, folder, Path(__file__).with_name("lammps_driver.py"), "outcomes.json")
    assert finished.returncode == 0, finished.stderr
    return json.loads((folder / "outcomes.json").read_text()) | {"ranks": request.param}


def test_lammps_equals_the_calculator(outcomes, systems):
    for name, case in SOUND.items():
        (atoms, model), found = systems[case.get("system", "crystal")], outcomes[name]
        assert "error" not in found, (name, found)
        energy, pressure, _ = UNITS[case.get("units", "metal")]
        model = forcefield.load(model, example_network()) if name == "own_network" else model
        calculator, columns = (
            forcefield.Calculator(model, "float64", max_uncertainty=None),
            np.array(found["atoms"]),
        )
        assert_relative(found["thermo"][0] * energy, calculator.get_potential_energy(atoms), 1e-10)
        assert_relative(columns[:, 3] * energy, calculator.get_potential_energies(atoms), 1e-10)
        assert_relative(columns[:, :3] * energy, calculator.get_forces(atoms))
        if atoms.pbc.all():
            stress = calculator.get_stress(atoms)
            assert_relative(-np.array(found["thermo"][2:]) * pressure, stress)


def test_a_stop_carries_the_whole_frame_and_the_calculators_uncertainty(outcomes, systems):
    for name, system in {
        "guarded": "antisites",
        "limited": "crystal",
        "limited_lopsided": "lopsided",
    }.items():
        (atoms, model), found = systems[system], outcomes[name]
        stopped = Atoms(**found["frame"])
        assert (stopped.numbers == atoms.numbers).all() and np.allclose(stopped.cell, atoms.cell)
        calculator = forcefield.Calculator(model, "float64")
        for each in (atoms, stopped):
            assert_relative(found["uncertainty"], calculator.get_property("force_uncertainty", each), 1e-3)


def test_the_function_runs_a_script_with_a_potential_and_variables(outcomes):
    assert outcomes["function"] == pytest.approx(outcomes["own_network"]["thermo"][0], rel=1e-12)


def test_lammps_has_virials_per_atom_on_one_rank_and_refuses_them_on_two(outcomes, systems):
    found, (atoms, _) = outcomes["atom_virials"], systems["crystal"]
    if outcomes["ranks"] > 1:
        assert "Remove `compute stress/atom`" in found["error"]
    else:
        virial = np.array(found["atoms"])[:, [4, 5, 6, 9, 8, 7]].sum(axis=0) * units.bar
        assert_relative(virial / atoms.get_volume(), atoms.get_stress())


def test_lammps_conserves_energy(outcomes):
    for name in ("molecule", "crystal"):
        potentials, totals = np.transpose(outcomes[name]["energies"])
        assert np.ptp(totals) < 0.01 * np.ptp(potentials)


def test_lammps_refuses_what_cannot_be_right(outcomes):
    for name, (_, message) in UNSOUND.items():
        assert message in outcomes[name].get("error", ""), name
    for name in SHALLOW:
        assert ("comm_modify cutoff 12" in outcomes[name].get("error", "")) == (outcomes["ranks"] > 1), name


def test_each_rank_asks_for_a_gpu_of_its_own(outcomes):
    assert outcomes["gpus"] == ([[0], [1]] if outcomes["ranks"] > 1 else [[None]])


def test_attach_names_a_wrong_argument(outcomes):
    assert len(outcomes["mistakes"]) == 5
    for name, is_ours, message in outcomes["mistakes"]:
        assert is_ours and name.removesuffix("_path") in message


def test_the_log_does_not_replace_the_input(command, crystal_model, tmp_path):
    (path := tmp_path / "in.lmp").write_text("units metal\n")
    status, _, message = command("lammps", "--model", crystal_model, path, "--log", path)
    assert status == 2 and "also an input" in message


def test_the_lammps_page_runs(launch, crystal_model, tmp_path):
    (text,), (commands,), (script,) = (
        doc_blocks("engines.md#LAMMPS through Python", each, crystal=crystal_model)
        for each in ("lammps", "sh", "python")
    )
    (tmp_path / "in.lmp").write_text(text)
    words = [shlex.split(line) for line in commands.splitlines()]
    runs = [(1 + ("mpirun" in each), "-m", *each[each.index("forcefield") :]) for each in words]
    last = []
    for ranks, *arguments in [*runs, (1, "-c", script)]:
        finished = launch(ranks, tmp_path, *arguments)
        assert finished.returncode == 0, finished.stderr
        last.append(
            np.array((tmp_path / "log.lammps").read_text().split("\nLoop time")[0].split()[-5:], float)
        )
    for each in last:
        np.testing.assert_allclose(each[:4], last[0][:4], rtol=1e-4)
    assert last[0][0] == 100

    (tmp_path / "in.lmp").write_text(text.replace("${forcefield}", "zero 3").replace("* * Si C", "* *"))
    assert "never ran the model" in launch(1, tmp_path, *runs[0][1:]).stderr
    (tmp_path / "in.lmp").write_text(text.replace("* * Si C", "* * C Si"))
    finished = launch(1, tmp_path, *runs[0][1:])
    assert (
        finished.returncode == 2
        and "error: Type 1 has the mass" in finished.stderr
        and "Traceback" not in finished.stderr
    )


def test_lammps_refuses_electrostatics(launch, polar_crystal_model, tmp_path):
    (tmp_path / "in.lmp").write_text("units metal\n")
    finished = launch(1, tmp_path, "-m", "forcefield", "lammps", "--model", polar_crystal_model, "in.lmp")
    assert finished.returncode == 2 and "Use ASE, OpenMM or i-PI" in finished.stderr


def test_without_lammps_one_line_says_what_to_install(command, crystal_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "lammps", None)
    status, _, message = command("lammps", "--model", crystal_model, __file__)
    assert status == 2 and message.count("\n") == 1 and "conda install -c conda-forge lammps" in message
