"""A label is converged, consistent and in the right state, whichever program wrote it."""

import dataclasses
import gzip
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


def test_the_columns_of_a_long_cell_run_together_in_an_outcar(read_text):
    frames = crystals()[:1]
    glued = "  0.500000000  0.000000000120.000000000"
    text = outputs.outcar(frames).replace(outputs.row(frames[0].cell[2]), glued)
    assert read_text(text)[0].cell[2].tolist() == [0.5, 0, 120]


def test_vasp_misspells_zirconium_in_its_xml(read_text):
    text = outputs.vasprun(crystals()).replace("<c>O</c>", "<c>r </c>")
    assert read_text(text)[0].numbers[0] == 40


def test_espresso_may_stop_inside_the_loop_of_a_hybrid_functional(read_text):
    text = outputs.espresso(crystals())
    text = text[: text.rindex("     Forces acting")].replace("!!", "! ")
    stopped = "     Calculation (EXX) stopped after iteration #     2\n   JOB DONE.\n"
    assert_same(read_text(text + stopped), crystals()[:2])


def test_espressos_labels_yield_to_their_pseudopotentials(read_text):
    text = outputs.espresso(crystals()).replace("O1", "Os")
    assert_same(read_text(text), crystals())
    assert read_text(text.replace("O ( 1.00)", "Os( 1.00)"))[0].numbers[0] == 76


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
        " E2 =    -0.1D+00 EUMP2 =    -0.24D+01\n DE(CI)=   -0.2D+00        E(CI)=   -0.25D+01",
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


@pytest.mark.parametrize(
    ("write", "before", "line"),
    [
        (outputs.gaussian, " SCF Done", " Self energy of the charges =      -0.25 a.u.\n"),
        (outputs.orca, "|  1>", '|  0> %pointcharges "water.pc"\n'),
    ],
)
def test_a_molecule_among_point_charges_is_refused(read_text, write, before, line):
    with pytest.raises(InputError, match="point charges"):
        read_text(write(molecules()).replace(before, line + before))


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


def test_cp2ks_suffixes_may_be_in_capitals(tmp_path):
    files = outputs.cp2k_trajectory(crystals())
    loud = {re.sub(r"\w+$", lambda suffix: suffix[0].upper(), name): text for name, text in files.items()}
    assert_same(read(written(tmp_path, loud)), crystals(stress=False))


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


def test_cp2ks_low_print_level_lacks_the_cell_and_the_settings(tmp_path):
    frames = [dataclasses.replace(each, cell=crystals()[0].cell) for each in crystals()]
    files = outputs.cp2k_trajectory(frames) | {"md.log": outputs.cp2k_at_low_print_level(frames)}
    del files["water-1.cell"]
    with pytest.raises(InputError, match=r"water-1\.restart"):
        read(written(tmp_path, files))
    found = read(written(tmp_path, files | {"water-1.restart": outputs.cp2k_restart(frames[0])}))
    assert_same(found, frames)
    assert [(each.charge, each.spin) for each in found] == [(1, 4)] * 3
    restart = outputs.cp2k_restart(frames[0], "PERIODIC  XY")
    assert read(written(tmp_path, files | {"water-1.restart": restart}))[2].pbc.tolist() == [1, 1, 0]
    for length in range(0, restart.index("&END CELL"), 7):
        with pytest.raises(InputError, match="cut off"):
            read(written(tmp_path, files | {"water-1.restart": restart[:length]}))


def test_a_frame_is_found_in_cp2ks_output_however_its_energy_is_rounded(tmp_path, caplog):
    frames = crystals()
    files = outputs.cp2k_trajectory(frames) | {"md.log": outputs.cp2k(frames, bad=[1])}
    energy = outputs.row(frames[1].energy / units.Hartree)
    for name, rounded in zip(files, ["-17.0000000001"] * 3 + ["-17.000000000049999"], strict=True):
        files[name] = files[name].replace(energy, rounded)
    assert_same(read(written(tmp_path, files)), frames[::2])
    assert "no output" not in caplog.text
    read(written(tmp_path, files | {"md.log": outputs.cp2k(frames[2:])}))
    assert "2 frame(s) are in no output" in caplog.text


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
