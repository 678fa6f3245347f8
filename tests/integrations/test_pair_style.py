"""The native pair style, built from an installed wheel, in a plain `lmp -in`."""

import os
import re
import shutil
import subprocess

import ase.io
import numpy as np
import pytest
import torch
from ase import Atoms, units
from ase.build import bulk

import forcefield
from forcefield.model.settings import PRESETS
from ops.kernels.compiler import host
from tests.model.nqx import write_nqx
from tests.support import (
    ROOT,
    as_frame,
    assert_relative,
    doc_blocks,
    engine_cases,
    installed,
    python,
    random_potential,
    sample,
)

pytestmark = [pytest.mark.xdist_group("pair_style"), pytest.mark.slow]

PREFIX = ROOT / ".venv" / "lammps"
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    **dict.fromkeys(("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"), "1"),
    **{"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"},  # which start at once, and use no network
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
UNITS = {
    "metal": (1, units.bar),
    "real": (units.kcal / units.mol, 1.01325 * units.bar),
}  # of energy and pressure
LAMMPS_TO_VOIGT = [0, 1, 2, 5, 4, 3]
RANKS = pytest.mark.parametrize("ranks", [1, 2])


@pytest.fixture(scope="module")
def wheel():
    if not (found := [*PREFIX.glob("lammps-*.whl")]):
        pytest.skip("LAMMPS is absent: make lammps")
    return found[0]


@pytest.fixture(scope="module")
def compiler():
    return {"CXX": shutil.which("c++") or str(PREFIX / "bin" / "x86_64-conda-linux-gnu-c++")}


@pytest.fixture(scope="module")
def plugin(wheel, compiler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    site, options = (
        installed(folder),
        ["--lmp", PREFIX / "bin" / "lmp", "--headers", wheel, "--output", "built"],
    )
    environment = os.environ | ENVIRONMENT | compiler | {"PYTHONPATH": str(site)}
    finished = python(site / "bin/forcefield", "plugin", *options, cwd=folder, env=environment)
    assert finished.returncode == 0, finished.stderr
    shutil.rmtree(site)
    return folder / "built"


@pytest.fixture
def lmp(plugin, tmp_path):
    """Runs an input, and gives what it prints. No Python is in reach."""

    def run(text, ranks=1, fails=False, folder=plugin):
        (tmp_path / "in.lmp").write_text(text)
        command = [PREFIX / "bin" / "lmp", "-in", "in.lmp"]
        command = [PREFIX / "bin" / "mpirun", "-np", str(ranks), *command] if ranks > 1 else command
        environment = ENVIRONMENT | {
            "LAMMPS_PLUGIN_PATH": str(folder),
            "HOME": str(tmp_path),
            "PATH": "",
        }
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 200}
        finished = subprocess.run(command, cwd=tmp_path, env=environment, check=False, **options)
        assert bool(finished.returncode) == fails, finished.stdout
        return finished.stdout

    return run


@pytest.fixture(scope="module")
def models(crystal_model, molecule_model, tmp_path_factory):
    """By name, a potential and its exported file."""
    folder, crystal = tmp_path_factory.mktemp("exported"), engine_cases()["crystal"]
    ion = crystal.copy()
    ion.info = {"charge": 1}
    found = {
        "default": forcefield.load(crystal_model),
        "molecule": forcefield.load(molecule_model),
        "accurate": random_potential([as_frame(crystal)], **PRESETS["accurate"].shape).float(),
        "fast": random_potential([as_frame(crystal)], **PRESETS["fast"].shape),
        "states": random_potential([as_frame(crystal), as_frame(ion)], channels=4, max_degree=1).float(),
        "nequix": forcefield.load(write_nqx(folder / "small.nqx", [1, 6, 14], [8, 4], 3, 8, 4.0)),
    }
    found["states"].references.states[1] = 7.0
    for name, each in found.items():
        forcefield.export(each, folder / name, dtype="float64" if each.dtype == torch.float64 else "float32")
    return {name: (each, folder / name) for name, each in found.items()}


def set_up(folder, atoms, file, options="", unit="metal", order=None, before="", style="atomic"):
    order = order or sorted({*atoms.symbols}, reverse=True)
    name = f"{len([*folder.glob('*.data')])}.data"
    ase.io.write(folder / name, atoms, "lammps-data", specorder=order, masses=True, atom_style=style)
    boundary = " ".join("p" if each else "f" for each in atoms.pbc)
    return (
        f"clear\nunits {unit}\natom_style {style}\nboundary {boundary}\n{before}\nread_data {name}\n"
        f"pair_style forcefield {file} {options}\npair_coeff * * {' '.join(order)}\n"
    )


def measuring(name, commands="run 0", columns=""):
    """Dumps the last step's atoms to the file `name`, and its totals to `name`.total."""
    return f"""
compute e all pe/atom
compute s all stress/atom NULL virial
compute p all pressure NULL virial
thermo_style custom step pe c_p[*]
dump d all custom 10 {name} id element x y z fx fy fz c_e c_s[*] {columns}
dump_modify d sort id format float %.17g
{commands}
print "$(pe:%.17g) {" ".join(f"$(c_p[{at}]:%.17g)" for at in range(1, 7))}" file {name}.total
"""


def assert_equals_the_calculator(path, start, potential, unit="metal", tolerance=2e-5):
    """Gives the further columns."""
    lines = path.read_text().splitlines()[-len(start) - 4 :]
    columns, bounds = (
        np.loadtxt(lines[4:], usecols=range(2, len(lines[4].split()))),
        np.loadtxt(lines[:3], ndmin=2),
    )
    atoms, (energy, pressure), totals = start.copy(), UNITS[unit], np.loadtxt(f"{path}.total")
    xy, xz, yz = bounds[:, 2] if bounds.shape[1] == 3 else np.zeros(3)
    lengths = bounds[:, 1] - bounds[:, 0] - [np.ptp([0, xy, xz, xy + xz]), abs(yz), 0]
    atoms.cell, atoms.positions = (
        np.diag(lengths) + np.array([[0, 0, 0], [xy, 0, 0], [xz, yz, 0]]),
        columns[:, :3],
    )
    dtype = "float64" if potential.dtype == torch.float64 else "float32"
    atoms.calc = forcefield.Calculator(potential, dtype, max_uncertainty=None, relative_energies=True)
    assert totals[0] * energy == pytest.approx(atoms.get_potential_energy(), abs=tolerance * len(atoms))
    assert_relative(columns[:, 3:6] * energy, atoms.get_forces(), 5 * tolerance)
    np.testing.assert_allclose(
        columns[:, 6] * energy, atoms.get_potential_energies(), rtol=0, atol=5 * tolerance
    )
    if atoms.pbc.all():
        assert_relative(-totals[1:][LAMMPS_TO_VOIGT] * pressure, atoms.get_stress(), max(5 * tolerance, 1e-6))
        virials = columns[:, 7:13][:, LAMMPS_TO_VOIGT] * pressure / atoms.get_volume()
        assert_relative(virials, atoms.get_stresses(), max(5 * tolerance, 1e-6))
    return atoms, columns[:, 13:]


@RANKS
def test_pair_style_equals_the_calculator(lmp, models, tmp_path, ranks):
    crystal, molecule = engine_cases()["crystal"], engine_cases()["molecule"]
    thin = Atoms(
        "SiC", [[0, 0, 0], [1.5, 0.9, 0.7]], cell=[[3.2, 0, 0], [1.5, 2.8, 0], [1.55, 0.9, 2.6]], pbc=True
    )
    lopsided = Atoms(molecule.numbers, sample("ethanol_test").positions + 5, cell=[60, 10, 10])
    ion = crystal.copy()
    ion.info = {"charge": 1}
    charged = ion.copy()
    charged.set_initial_charges(np.full(len(ion), 1 / len(ion)))
    levels = ["x86-64-v2", "x86-64-v3", "x86-64-v4"][: {16: 1, 32: 2, 64: 3}[host().vector_bytes]]
    cases = [(name, atoms, {}) for name in (*PRESETS, "nequix") for atoms in (crystal, thin)]
    cases += [("default", crystal, {"options": f"level {each} max_uncertainty none"}) for each in levels]
    cases += [
        ("default", crystal, {"order": ["C", "Si"]}),
        ("molecule", molecule, {"unit": "real"}),
        ("molecule", lopsided, {"before": "processors * 1 1"}),  # one of two ranks has no atoms
        ("states", crystal, {}),
        ("states", ion, {"options": "charge 1 spin 2"}),
        ("states", charged, {"style": "charge"}),
    ]
    inputs = (
        set_up(
            tmp_path, atoms, models[name][1], **{"options": "max_uncertainty none" * (atoms is thin)} | given
        )
        + measuring(f"{at}.dump")
        for at, (name, atoms, given) in enumerate(cases)
    )
    lmp("".join(inputs), ranks)
    for at, (name, atoms, given) in enumerate(cases):
        tolerance = 1e-9 if name == "fast" else 2e-5
        assert_equals_the_calculator(
            tmp_path / f"{at}.dump", atoms, models[name][0], given.get("unit", "metal"), tolerance
        )


@RANKS
def test_pair_style_follows_a_changing_box_and_a_restart_and_dumps_its_uncertainty(
    lmp, models, tmp_path, ranks
):
    (potential, file), crystal = models["default"], engine_cases()["crystal"]
    dynamics = "fix u all pair 10 forcefield uncertainty 0\nfix move all npt temp 600 600 0.1 tri 0 0 0.2\n"
    first = set_up(tmp_path, crystal, file) + "velocity all create 600 1 loop geom\n" + dynamics
    first += measuring("first", "run 30\nwrite_restart state\nrun 30", "f_u")
    second = f"clear\nread_restart state\npair_style forcefield {file}\npair_coeff * * Si C\n{dynamics}"
    lmp(first + second + measuring("second", "run 30", "f_u"), ranks)
    found = [
        assert_equals_the_calculator(tmp_path / name, crystal, potential) for name in ("first", "second")
    ]
    atoms, uncertainties = found[0]
    assert np.abs(atoms.cell - crystal.cell).max() > 0.01
    assert_relative(uncertainties[:, 0], atoms.calc.get_property("force_uncertainty", atoms), 1e-3)
    assert_relative(found[1][0].get_forces(), atoms.get_forces(), 1e-3)


@RANKS
def test_pair_style_adds_to_others_under_hybrid_overlay(lmp, models, tmp_path, ranks):
    (potential, file), crystal = models["default"], engine_cases()["crystal"]
    both = crystal + Atoms("Ar", [[1.1, 0.1, 0.2]])
    text = set_up(tmp_path, both, file).partition("pair_style")[0]
    other, own = "pair_coeff * * soft 0.5\n", "pair_coeff * * forcefield Si C NULL\n"
    dump = """
compute p all pressure NULL virial
thermo_style custom pe c_p[1]
run 0
write_dump all custom {0} id fx fy fz modify sort id format float %.17g
print "$(pe:%.17g) $(c_p[1]:%.17g)" file {0}.total
"""
    lmp(
        f"{text}pair_style hybrid/overlay forcefield {file} soft 7\n{own}{other}{dump.format('sum')}"
        f"{text}pair_style soft 7\npair_coeff * * 0.5\n{dump.format('soft')}",
        ranks,
    )
    forces = np.subtract(*(np.loadtxt(tmp_path / each, skiprows=9)[:, 1:] for each in ("sum", "soft")))
    energy, pressure = np.subtract(*(np.loadtxt(tmp_path / f"{each}.total") for each in ("sum", "soft")))
    crystal.calc = forcefield.Calculator(potential)
    assert_relative(forces, [*crystal.get_forces(), np.zeros(3)], 1e-4)
    assert energy == pytest.approx(crystal.get_potential_energy(), abs=1e-3)
    assert -pressure * units.bar == pytest.approx(crystal.get_stress()[0], rel=1e-3)


@RANKS
def test_pair_style_is_stopped_by_the_guard_where_the_calculator_is(lmp, models, tmp_path, ranks):
    (potential, file), crystal = models["default"], engine_cases()["crystal"]
    crystal.numbers = np.sort(crystal.numbers)
    with pytest.raises(forcefield.UncertaintyError) as expected:
        forcefield.Calculator(potential).get_forces(crystal)
    atom = int(re.search(r"atom (\d+)", str(expected.value))[1])
    (tmp_path / "uncertain-0.xyz").write_text("an earlier frame")
    said = lmp(set_up(tmp_path, crystal, file) + "run 0", ranks, fails=True)
    assert f"The force on atom {atom + 1} " in said and "(uncertain-0-2.xyz)" in said
    frame = ase.io.read(tmp_path / "uncertain-0-2.xyz")
    assert (frame.numbers == crystal.numbers).all() and frame.pbc.all()
    np.testing.assert_allclose(
        [*frame.positions, *frame.cell], [*crystal.positions, *crystal.cell], atol=1e-8
    )
    assert_relative(frame.arrays["force_uncertainty"], expected.value.uncertainty, 1e-3)

    hot = "velocity all create 30000 1\nfix move all nve\nrun 2000"
    said = lmp(
        set_up(tmp_path, engine_cases()["crystal"], file, "max_uncertainty 1") + hot, ranks, fails=True
    )
    assert re.search(r"above the limit of 1\..*uncertain-[1-9]", said)


@RANKS
def test_the_heat_flux_of_one_layer_is_exact_in_the_pair_style(lmp, models, tmp_path, ranks):
    """For a cluster, it is the rate at which Σ position · energy changes."""
    (potential, file), atoms = models["fast"], bulk("SiC", "zincblende", 4.4, cubic=True) * (2, 1, 1)
    atoms.rattle(0.1)
    atoms.pbc = False
    atoms.center(vacuum=3)
    flux = """
velocity all create 900 1 loop geom
compute k all ke/atom
compute e all pe/atom
compute s all centroid/stress/atom NULL virial
compute j all heat/flux k e s
thermo_style custom c_j[*]
run 0
write_dump all custom v id vx vy vz modify sort id format float %.17g
print "$(c_j[1]-c_j[4]:%.17g) $(c_j[2]-c_j[5]:%.17g) $(c_j[3]-c_j[6]:%.17g)" file flux
"""
    lmp(set_up(tmp_path, atoms, file) + flux, ranks)
    velocities, calculator = (
        np.loadtxt(tmp_path / "v", skiprows=9)[:, 1:],
        forcefield.Calculator(potential, "float64"),
    )
    later, earlier = (
        calculator.get_potential_energies(Atoms(atoms.numbers, atoms.positions + step * velocities))
        for step in (1e-6, -1e-6)
    )
    powers = (later - earlier) / 2e-6 + (calculator.get_forces(atoms) * velocities).sum(axis=1)
    assert_relative(np.loadtxt(tmp_path / "flux"), powers @ atoms.positions, 1e-5)


@pytest.mark.parametrize(
    ("name", "stress", "message"),
    [
        ("default", "stress/atom", "several layers has no virials"),
        ("default", "centroid/stress/atom", "does not support compute centroid"),
        ("fast", "stress/atom", "exact only with `compute centroid/stress/atom`"),
    ],
)
def test_any_other_heat_flux_is_refused_by_the_pair_style(lmp, models, tmp_path, name, stress, message):
    flux = f"compute k all ke/atom\ncompute e all pe/atom\ncompute s all {stress} NULL virial\n"
    flux += "compute j all heat/flux k e s\nthermo_style custom c_j[1]\nrun 0"
    assert message in lmp(set_up(tmp_path, engine_cases()["crystal"], models[name][1]) + flux, fails=True)


@pytest.mark.parametrize(
    ("given", "commands", "message"),
    [
        ({}, "pair_coeff * * C Si", "Type 1 has the mass of Si, but `pair_coeff` makes it C"),
        ({}, "pair_coeff * * Si O", "names O, but the model knows only C Si"),
        ({}, "pair_coeff * * Si", "for each of the 2 types"),
        ({}, "neigh_modify exclude type 1 2", "needs every pair"),
        ({"before": "newton off"}, "", "newton on"),
        ({"unit": "electron"}, "", "cannot work in `units electron`"),
        ({"options": "charge 1"}, "", "does not know this system at charge 1"),
        ({"options": "spin 3"}, "", "at charge 0 and multiplicity 3"),
        ({"options": "dtype float64"}, "", "Unknown keyword 'dtype'"),
        ({"options": "level arm"}, "", "no code of level arm"),
        ({}, "create_atoms 1 single 1 1 1\ncreate_atoms 1 single 1 1 1", "met at one point"),
        (
            {},
            "neighbor 0.1 bin\nneigh_modify delay 50\nvelocity all create 900 1\nfix 1 all nve\nrun 40",
            "stale",
        ),
    ],
)
def test_what_the_pair_style_refuses(lmp, models, tmp_path, given, commands, message):
    text = set_up(tmp_path, engine_cases()["crystal"], models["default"][1], **given)
    assert message in lmp(f"{text}{commands}\nrun 0", fails=True)


def test_the_pair_style_refuses_a_damaged_or_foreign_file(lmp, models, crystal_model, tmp_path):
    stored = models["default"][1].read_bytes()
    files = {
        "is damaged or cut off": [
            stored[:-64],
            stored[:30],
            stored[:5000] + bytes([stored[5000] ^ 1]) + stored[5001:],
        ],
        "is no exported model": [crystal_model.read_bytes(), b""],
        "is from another release": [stored[:8] + b"\2" + stored[9:]],
    }
    for message, contents in files.items():
        for each in contents:
            (tmp_path / "model").write_bytes(each)
            assert f"model: it {message}" in lmp("pair_style forcefield model", fails=True)
    assert "absent: it cannot be opened" in lmp("pair_style forcefield absent", 2, fails=True)
    with pytest.raises(forcefield.InputError, match="exported for LAMMPS"):
        forcefield.load(models["default"][1])


def test_a_pair_style_built_for_another_lammps_says_so(lmp, compiler, wheel, tmp_path):
    source = ROOT / "forcefield/integrations/lammps/plugin/loader.cpp"
    flags = ["-fPIC", "-shared", "-DBUILT_FOR=20240829", '-DSTYLE_FILE="none"', "-o", "forcefieldplugin.so"]
    subprocess.run([compiler["CXX"], source, *flags], cwd=tmp_path, check=True)
    said = lmp("pair_style forcefield model", fails=True, folder=tmp_path)
    assert "it was built for LAMMPS 20240829, and this is 20250722" in said

    (tmp_path / "pair.h").touch()
    (tmp_path / "version.h").write_text('#define LAMMPS_VERSION "29 Aug 2024"')
    for headers, message in (
        (tmp_path, "headers are of LAMMPS of 2024-08-29"),
        (None, "pip download .*2025.7.22"),
    ):
        with pytest.raises(forcefield.InputError, match=message):
            forcefield.plugin(tmp_path / "built", lmp=PREFIX / "bin" / "lmp", headers=headers)


def test_the_pair_style_conserves_energy_in_constant_memory(lmp, models, tmp_path):
    atoms = bulk("SiC", "zincblende", 4.45, cubic=True) * (2, 1, 1)
    dynamics = "velocity all create 600 1\nfix move all nve\ntimestep 0.0005\nvariable e equal etotal/atoms\n"
    dynamics += (
        'fix log all print 10 "$e" file energies screen no\nrun 1000\ninfo memory\nrun 10000\ninfo memory'
    )
    said = lmp(set_up(tmp_path, atoms, models["default"][1]) + dynamics)
    energies = np.loadtxt(tmp_path / "energies")[-1000:]
    assert abs(energies[-200:].mean() - energies[:200].mean()) < 2e-5 and np.ptp(energies) < 5e-4
    early, late = map(float, re.findall(r"Maximum resident set size: ([\d.]+)", said))
    assert late - early < 1  # MB


def test_the_manuals_pair_style_example_runs(lmp, crystal_model, command, tmp_path):
    status, _, message = command("export", "--model", crystal_model, "--output", tmp_path / "crystal.lmp")
    assert status == 0 and "machine code" in message
    assert "Total wall time" in lmp(doc_blocks("engines.md#LAMMPS", "lammps")[0], 2)


def test_the_tutorial_goes_from_a_cif_file_to_the_pair_style(lmp, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("forcefield.analysis.materials._WIDTH", 5.0)
    (tmp_path / "data").symlink_to(ROOT / "data")
    page, short = "active-learning.md#From a crystal to LAMMPS", ["max_labels=40", "rounds=2", "max_atoms=32"]
    (tmp_path / "learn.yaml").write_text(doc_blocks(page, "yaml")[0])
    more = {"learn": [*short, "minutes=0.05", "training.epochs=10"], "assess": ["--seconds", "0"]}
    lines = re.findall("^forcefield (.*)", "".join(doc_blocks(page, "sh")), re.MULTILINE)
    found = {each[0]: command(*each, *more.get(each[0], [])) for each in map(str.split, lines)}
    assert [*found] == ["learn", "assess", "export"] and found["learn"][0] == found["export"][0] == 0
    assert float(re.search(r"Lattice a, Å +(\S+)", found["assess"][1])[1]) == pytest.approx(3.708, abs=0.02)
    exec(doc_blocks(page, "python")[0], {})
    assert "Total wall time" in lmp(doc_blocks(page, "lammps")[0].replace("run 10000", "run 50"))


def test_what_is_not_exported_for_the_pair_style(polar_crystal_model, crystal_model, tmp_path):
    with_dispersion = forcefield.load(crystal_model)
    with_dispersion.dispersion = "pbe"
    statistics = with_dispersion.statistics
    own = forcefield.Potential.untrained(forcefield.ExampleNetwork(), statistics)
    causes = {
        "electrostatics": polar_crystal_model,
        "dispersion": with_dispersion,
        "a network of your own": own,
    }
    for cause, model in causes.items():
        with pytest.raises(forcefield.InputError, match=f"with {cause} cannot be exported"):
            forcefield.export(model, tmp_path / "model")
    (tmp_path / "in.lmp").write_text("units metal")
    with pytest.raises(forcefield.InputError, match="is not replaced"):
        forcefield.export(crystal_model, tmp_path / "in.lmp")
