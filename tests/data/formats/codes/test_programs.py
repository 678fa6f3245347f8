"""A label is converged, consistent and in the right state, whichever program wrote it."""

import gzip
import json
import re

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.constraints import FixAtoms
from ase.geometry import cell_to_cellpar
from numpy.testing import assert_allclose

from forcefield.data import read
from forcefield.data.converting import convert
from forcefield.errors import InputError
from tests.data.formats.codes import outputs
from tests.data.formats.codes.outputs import PROGRAMS, crystals, molecules
from tests.data.writers import assert_same

LOGS = ["OUTCAR", "gaussian.out", "orca.log", "pw.log", "a.castep", "cp2k.out"]
WITH_STEPS = ["run.xml", *LOGS[:-1]]


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "output").write_text(text)
        return read(tmp_path / "output", **options)

    return write_and_read


def written(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder / next(iter(files))


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_contents_tell_the_program(tmp_path, caplog, name):
    write, frames = PROGRAMS[name]
    (tmp_path / name).write_text(write(frames))
    (tmp_path / "saved.gz").write_bytes(gzip.compress(write(frames).replace("\n", "\r\n").encode()))
    assert_same(read(tmp_path / name), frames)
    assert_same(read(tmp_path / "saved.gz"), frames)
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("name", WITH_STEPS)
def test_a_step_that_did_not_converge_is_named_and_left_out(read_text, caplog, name):
    write, frames = PROGRAMS[name]
    assert_same(read_text(write(frames, bad=[1])), frames[::2])
    assert re.search(r"1 of 3 step\(s\), as the SCF did not converge.*: step 1 ", caplog.text)


@pytest.mark.parametrize("name", ["run.xml", *LOGS])
def test_a_file_with_no_converged_step_is_refused_or_dropped(tmp_path, name):
    write, frames = PROGRAMS[name]
    path = written(tmp_path, {"bad": write(frames[:1], bad=[0]), "good": write(frames[:1])})
    with pytest.raises(InputError, match="did not converge"):
        read(path)
    assert convert([path, tmp_path / "good"], tmp_path / "both.xyz", drop=True) == 1


@pytest.mark.parametrize("name", LOGS)
def test_every_job_is_read(read_text, name):
    write, frames = PROGRAMS[name]
    assert_same(
        read_text("output of a job script\n" + write(frames) + write(frames[-1:])), frames + frames[-1:]
    )


@pytest.mark.parametrize(
    ("name", "settings", "state"),
    [
        ("OUTCAR", {"electrons": 17, "moment": 3}, (-1, 4)),
        ("OUTCAR", {}, (0, None)),
        ("run.xml", {"electrons": 14, "moment": 2}, (2, 3)),
        ("gaussian.out", {"charge": -1, "spin": 4}, (-1, 4)),
        ("orca.log", {"charge": 1, "spin": 4}, (1, 4)),
        ("pw.log", {"electrons": "15.00 (up:   9.00, down:   6.00)"}, (1, 4)),
        ("a.castep", {"charge": 2, "spin": 2, "method": "non-metallic"}, (2, 3)),
        ("a.castep", {"spin": 2}, (0, None)),
        ("cp2k.out", {"charge": -2, "spin": 3}, (-2, 3)),
    ],
)
def test_each_job_has_its_own_state(read_text, name, settings, state):
    write, frames = PROGRAMS[name]
    found = read_text(write(frames, **settings) + ("" if name == "run.xml" else write(frames)))
    assert {(each.charge, each.spin) for each in found[: len(frames)]} == {state}
    assert all(each.charge == 0 and each.spin in (1, None) for each in found[len(frames) :])


@pytest.mark.parametrize("name", WITH_STEPS)
def test_stars_spoil_only_their_frame(tmp_path, name):
    write, frames = PROGRAMS[name]
    size = {"OUTCAR": 1, "run.xml": 1, "a.castep": 1, "pw.log": units.Rydberg / units.Bohr}.get(
        name, units.Hartree / units.Bohr
    )
    text, count = re.subn(
        rf" *-?{abs(frames[1].forces[2, 1]) / size:.14f}"[:-3] + r"\d+", "*" * 14, write(frames)
    )
    assert count == 1
    with pytest.raises(InputError, match=r"frame 1, atom 2: .* not finite"):
        read(written(tmp_path, {name: text}))


def test_vasp_may_converge_in_its_last_iteration_or_stop_early(read_text):
    frames = crystals()
    assert_same(read_text(outputs.outcar(frames, changes=(1.0, 1e-7))), frames)
    assert read_text(outputs.outcar(frames), energy_key="energy")[0].energy == pytest.approx(
        frames[0].energy + 0.02
    )
    with pytest.raises(InputError, match="ICHARG"):
        read_text(outputs.outcar(frames).replace("   ISPIN", "   ICHARG =     11    charge\n   ISPIN"))


def test_other_layouts_of_an_outcar(read_text):
    frames = crystals()
    text = outputs.outcar(frames)
    energy_first = re.sub(r"(?s)( POSITION.*?)(  FREE ENERGIE.*?>0\) =[^\n]*\n)", r"\2\1", text)
    without_vdw = re.sub(r"(TOTEN  = .*\d eV)", r"\1    w/o vdW =  -1.0 eV", text)
    step = text[text.index("  in kB") : text.index("Iteration      2")].rpartition("\n")[0] + "\n"
    predicted = step.replace("Angst)", "Angst) (ML)").replace("FREE ENERGIE", "ML FREE ENERGIE")
    response = text[text.index(outputs.RULE) :]
    for each in (energy_first, without_vdw, text.replace(step, step + predicted)):
        assert each != text
        assert_same(read_text(each), frames)
    assert_same(
        read_text(text.replace(" General", f" Linear response to external field\n{response} General")), frames
    )


def test_selective_dynamics_come_from_the_poscar_beside_an_outcar(read_text, tmp_path):
    ase.io.write(tmp_path / "POSCAR", Atoms("O2H4", cell=[5, 5, 5], constraint=FixAtoms([1])))
    frame = read_text(outputs.outcar(crystals()))[0]
    assert np.flatnonzero(~frame.arrays["move_mask"]).tolist() == [1] and frame.component_weights.all()


def test_gaussians_dipole_is_turned_and_moved_with_the_atoms(read_text):
    for frame in read_text(outputs.gaussian(molecules(), charge=-1, spin=2)):
        assert_allclose(frame.info["dipole"], outputs.DIPOLE, atol=1e-5)
        assert_allclose(frame.arrays["charges"], -1 / 6)


def test_gaussians_forces_need_the_input_orientation(read_text, caplog):
    frames = molecules()
    text = outputs.gaussian(frames, orientations=["Standard"])
    assert_same(read_text(text), frames[:1])
    assert re.search("input orientation.*step 1, 2 ", caplog.text)
    with pytest.raises(InputError, match="orientation"):
        read_text(re.sub(r"(?m)^ [OH] .*\n", " H 1 0.96 2 104.5\n", text))


@pytest.mark.parametrize(
    "line",
    [
        " E2 =    -0.1D+00 EUMP2 =    -0.25D+01",
        " E2(B2PLYP) =    -0.1D+00 E(B2PLYP) =    -0.25D+01",
        " Wavefunction amplitudes converged. E(Corr)=     -2.5",
        " E2 =    -0.1D+00 EUMP2 =    -0.24D+01\n CCSD(T)= -0.25D+01",
        " Total Energy, E(TD-HF/TD-DFT) =  -2.5",
        " Counterpoise corrected energy =    -2.5",
        " ONIOM: extrapolated energy =    -2.5",
    ],
)
def test_gaussians_energy_is_the_one_that_has_the_forces(read_text, line):
    assert read_text(outputs.gaussian(molecules(), after_scf=line))[0].energy == -2.5 * units.Hartree


def test_a_second_try_of_gaussians_scf_counts(read_text):
    text = outputs.gaussian(
        molecules(), bad=[0], after_scf=" SCF Done:  E(RB3LYP) =  -2.5     a.u. after 5 cycles"
    )
    assert len(read_text(text)) == 3


@pytest.mark.parametrize(
    ("write", "last_row", "dummy", "ghost"),
    [
        (outputs.gaussian, r"  6  1  0  .*\n", "  7  -1  0  1.0 1.0 1.0\n", "  7  0  0  1.0 1.0 1.0\n"),
        (outputs.orca, r"  H .*\n(?=\n)", "  XX 1.0 1.0 1.0\n", "  H: 1.0 1.0 1.0\n"),
    ],
)
def test_dummy_atoms_are_removed_and_ghost_atoms_refused(read_text, write, last_row, dummy, ghost):
    frames = molecules()
    assert_same(read_text(re.sub(last_row, rf"\g<0>{dummy}", write(frames))), frames)
    with pytest.raises(InputError, match="ghost"):
        read_text(re.sub(last_row, rf"\g<0>{ghost}", write(frames)))


def test_orcas_other_layouts(read_text):
    frames = molecules()
    text = outputs.orca(frames[:1], charge=1, spin=2)
    energy = re.search(r"FINAL SINGLE.*\n", text)[0]
    mp2 = re.sub(r"CARTESIAN GRADIENT\n.*\n\n", "The final MP2 gradient\n", text.replace(energy, ""))
    assert_same(read_text(re.sub(r"   [OH]   :", ":", mp2).replace("     ****", f"{energy}****")), frames[:1])
    assert read_text(re.sub(r".*\.\.\.\..*\n", "", text))[0].charge == 1  # as with xTB
    with pytest.raises(InputError, match="did not converge"):
        read_text(text.replace(energy, f"{energy[:-1]} (SCF not fully converged!)\n"))
    second = outputs.orca(frames[1:]).split("\n", 2)[2]
    both = read_text(re.sub(r".*TERMINATED.*\n", "$$$$$  JOB NUMBER  2 $$$$$\n", text) + second)
    assert [each.charge for each in both] == [1, 0, 0]


def test_a_castep_relaxation_prints_its_forces_after_its_final_geometry(read_text):
    frames = crystals()
    text = outputs.castep(frames)
    for frame in frames:
        last = outputs.castep_geometry(frame) + outputs.castep_forces(frame)
        text = text.replace(outputs.castep_forces(frame), last if frame is frames[-1] else "")
    assert_same(read_text(text), outputs.without(frames[:2], "forces", "stress") + frames[2:])


def test_casteps_constrained_forces_are_no_labels(read_text):
    text = re.sub(r"( \* O  1) +\S+", r"\1  0.00000 (cons'd)", outputs.castep(crystals()))
    assert np.argwhere(read_text(text)[0].component_weights == 0).tolist() == [[0, 0]]


def test_cp2ks_output_has_only_its_first_geometry(read_text, caplog):
    assert_same(read_text(outputs.cp2k(crystals(), is_new=False)), crystals()[:1])
    assert "PROJECT-pos-1.xyz" in caplog.text


@pytest.mark.parametrize("steps", [(0, 5, 10), (0, 5, 5)], ids=["one run", "restarted"])
def test_a_cp2k_trajectory_is_joined_with_its_forces_and_cells(tmp_path, steps):
    path = written(tmp_path, outputs.cp2k_trajectory(crystals(), steps))
    assert_same(read(path), crystals(stress=False))
    with pytest.raises(InputError, match="forces or velocities"):
        read(tmp_path / "water-frc-1.xyz")
    (tmp_path / "water-1.cell").unlink()
    with pytest.raises(InputError, match=r"water-1\.cell"):
        read(path)


def test_cp2ks_forces_may_have_another_stride(tmp_path):
    frames = crystals(stress=False)
    sparse = outputs.cp2k_trajectory(frames[::2], (0, 10))["water-frc-1.xyz"]
    found = read(written(tmp_path, outputs.cp2k_trajectory(frames) | {"water-frc-1.xyz": sparse}))
    assert_same(found, [frames[0], *outputs.without(frames[1:2], "forces"), frames[2]])


def test_cp2ks_output_gives_a_trajectory_its_state_and_convergence(tmp_path):
    frames = crystals()
    log = outputs.cp2k(frames, bad=[1], charge=1, spin=4)
    found = read(written(tmp_path, outputs.cp2k_trajectory(frames) | {"md.log": log}))
    assert_same(found, frames[::2])
    assert [(each.charge, each.spin) for each in found] == [(1, 4)] * 2
    (tmp_path / "water-1.cell").unlink()
    (tmp_path / "md.log").write_text(outputs.cp2k(frames, periodicity="NONE"))
    assert not read(tmp_path / "water-pos-1.xyz")[2].pbc.any()


def test_ipis_units_default_to_bohr(read_text):
    text = "1\n# CELL(abcABC): 10 10 20 90 90 60  {}\nH 1 0 0\n"
    [frame] = read_text(text.format(""))
    assert frame.positions[0, 0] == units.Bohr
    assert_allclose(cell_to_cellpar(frame.cell), [*np.array([10, 10, 20]) * units.Bohr, 90, 90, 60])
    assert read_text(text.format(""), length_unit="Angstrom")[0].cell[0, 0] == 10
    with pytest.raises(InputError, match="holds i-PI's forces"):
        read_text(text.format("forces{atomic_unit} cell{atomic_unit}"))


@pytest.mark.parametrize(
    ("style", "length", "energy"),
    [("metal", 1, 1), ("electron", units.Bohr, units.Hartree), ("nano", 10, 1e-21 * units.J)],
)
def test_a_dump_is_read_in_its_stated_units(read_text, style, length, energy):
    frames = crystals()
    text = outputs.lammps(frames, style, length, energy)
    assert_allclose(read_text(text)[2].forces, frames[2].forces, rtol=1e-5)
    assert_allclose(read_text(text)[2].positions, frames[2].positions, rtol=1e-5)
    with pytest.raises(InputError, match="contradicts"):
        read_text(text, energy_unit="kcal/mol")
    with pytest.raises(InputError, match="reduced units"):
        read_text(text.replace(style, "lj"))


SAMPLES = [
    *("gaussian_anion_triplet.log", "gaussian_standard_orientation_only.log", "gaussian_bad_scf_step.log"),
    *("gaussian_error_termination.log", "gaussian_methanol.log", "gaussian_three_jobs.log"),
    *("OUTCAR_vasp6_bad_step", "OUTCAR_vasp5_bad_step", "OUTCAR_vdw_columns", "OUTCAR_machine_learned.xz"),
    *("vasprun_bad_step.xml", "ML_AB", "orca_cation_quartet.out", "espresso_iprint1.pwo", "metal.castep"),
    *("dispersion.castep", "lammps_units_real.dump", "cp2k_md", "ipi.pos_0.xyz"),
]


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_of_each_program(shared, tmp_path, caplog, name):
    expected = json.loads((shared / "formats/more/expected.json").read_text())[name]
    path = shared / "formats/more" / name / expected.get("inputs", [[""]])[0][0]
    if "refused" in expected:
        with pytest.raises(InputError, match=expected["refused"]):
            convert(path, tmp_path / "out.xyz")
        return
    convert(path, tmp_path / "out.xyz", drop="--drop" in expected["options"])
    assert re.search(expected.get("warned", ""), caplog.text)
    first, *_ = frames = read(tmp_path / "out.xyz")
    bond = first.positions[1] - first.positions[0]
    found = {
        "frames": lambda: len(frames),
        "first_energy": lambda: first.energy,
        "last_energy": lambda: frames[-1].energy,
        "first_force": lambda: first.forces[0, 0],
        "first_force_toward_second_atom": lambda: first.forces[0] @ bond / np.linalg.norm(bond),
        "charges": lambda: [each.charge for each in frames],
        "spins": lambda: [each.spin for each in frames],
        "first_stress": lambda: first.stress.ravel()[[0, 4, 8, 5, 2, 1]],
        "first_position": lambda: first.positions[0],
        "first_cell": lambda: cell_to_cellpar(first.cell),
        "first_dipole_if_kept": lambda: first.info["dipole"],
    }
    remarks = {"kind", "source", "options", "right", "at_494f37b", "warned", "or_refused", "inputs"}
    for key in expected.keys() - remarks:
        assert found[key]() == pytest.approx(expected[key], abs=3e-5), key
