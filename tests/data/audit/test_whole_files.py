from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones

from forcefield.data import Frame, read
from tests.data.audit.support import audit as audit_file
from tests.support import SAMPLES

KCAL, KJ = units.kcal / units.mol, units.kJ / units.mol

FAULTS = {
    "--energy-unit kcal/mol": {"energy": KCAL},
    "--energy-unit kJ/mol": {"energy": KJ},
    "--length-unit Bohr": {"length": units.Bohr},
    "--length-unit nm": {"length": units.nm},
    "--length-unit Angstrom": {"length": 1 / units.Bohr},
    "--energy-unit Hartree": {"energy": units.Hartree},
    "--gradients": {"force_sign": -1},
}


WHOLE_FILE = ("length_unit", "energy_unit", "forces_unit", "force_sign", "stress_unit", "stress_sign")


def audit(frames):
    """The errors, and the warnings of a wrong unit or sign."""
    findings = audit_file("data", frames).findings
    return [each for each in findings if each.severity == "error" or each.kind in WHOLE_FILE]


@cache
def load(path):
    return read(path)


def misread(frames, energy=1.0, length=1.0, force_sign=1, stress=1.0):
    """The frames as they come out when a file in these units is taken to be in eV and Å."""

    def scaled(label, factor):
        return None if label is None else label * factor

    return [
        replace(
            frame,
            positions=frame.positions / length,
            cell=frame.cell / length,
            energy=scaled(frame.energy, 1 / energy),
            forces=scaled(frame.forces, force_sign * length / energy),
            stress=scaled(frame.stress, length**3 / energy / stress),
        )
        for frame in frames
    ]


def only_finding(frames, remedy):
    (finding,) = audit(frames)
    assert remedy in finding.message
    return finding


def labelled(atoms, calculator):
    atoms.calc = calculator
    stress = atoms.get_stress(voigt=False) if atoms.pbc.all() else None
    labels = atoms.get_potential_energy(), atoms.get_forces(), stress
    return Frame(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, *labels)


def argon():
    return LennardJones(sigma=3.4, epsilon=0.0104, rc=7.0)


def rattled(atoms, make_calculator, spread, scales=(1.0, 1.0)):
    rng = np.random.default_rng(0)
    frames = []
    for scale in np.linspace(*scales, 12):
        positions = atoms.positions * scale + rng.normal(scale=spread, size=(len(atoms), 3))
        moved = Atoms(atoms.numbers, positions, cell=atoms.cell * scale, pbc=atoms.pbc)
        frames.append(labelled(moved, make_calculator()))
    return frames


def scan(formula, make_calculator, start, stop):
    dimers = (Atoms(formula, [[0, 0, 0], [0, 0, distance]]) for distance in np.linspace(start, stop, 15))
    return [labelled(dimer, make_calculator()) for dimer in dimers]


def gas(formula, make_calculator, width):
    places = np.random.default_rng(0).uniform(0, width, size=(12, len(Atoms(formula)), 3))
    return [labelled(Atoms(formula, p, cell=[width] * 3, pbc=True), make_calculator()) for p in places]


@pytest.mark.parametrize("name", ["ethanol_train", "ethanol_test", "crystal_train", "crystal_test"])
def test_sample_data_is_clean_in_whole_and_in_handfuls(name):
    frames = load(SAMPLES / f"{name}.xyz")
    assert audit(frames) == []
    for size in (0, 1, 3, 5, 10, 14):
        assert audit(frames[:size]) == []
    for missing in ("energy", "forces"):
        assert audit([replace(frame, **{missing: None}) for frame in frames[:30]]) == []


@pytest.mark.parametrize("remedy", FAULTS)
@pytest.mark.parametrize("name", ["ethanol_test", "crystal_test"])
def test_a_planted_fault_is_the_one_error(name, remedy):
    assert only_finding(misread(load(SAMPLES / f"{name}.xyz"), **FAULTS[remedy]), remedy).severity == "error"


@pytest.mark.parametrize(
    ("unit", "size"), [("GPa", units.GPa), ("kbar", -0.1 * units.GPa), ("bar", units.bar)]
)
def test_stress_in_another_unit_is_an_error(unit, size):
    frames = misread(load(SAMPLES / "crystal_test.xyz"), stress=size)
    assert only_finding(frames, f"--stress-unit {unit}").severity == "error"


def test_gradients_are_found_among_partly_labelled_frames_and_beside_a_wrong_unit():
    frames = misread(load(SAMPLES / "ethanol_test.xyz"), energy=KCAL, force_sign=-1)
    frames[::4] = [replace(frame, forces=None) for frame in frames[::4]]
    frames[1::4] = [replace(frame, energy=None) for frame in frames[1::4]]
    unit, sign = audit(frames)
    assert "config key energy_unit" in unit.message and "--gradients" in sign.message


def test_energies_unrelated_to_the_forces_decide_nothing():
    frames = load(SAMPLES / "ethanol_test.xyz")
    rng = np.random.default_rng(0)
    for size in (10, 12, 16, 24, 40) * 4:
        noisy = [replace(frame, energy=rng.normal()) for frame in frames[:size]]
        assert [finding for finding in audit(noisy) if finding.severity == "error"] == []


def test_a_huge_frame_is_judged_by_a_part():
    frame = load(SAMPLES / "crystal_test.xyz")[0]
    atoms = frame.to_atoms().repeat(8)
    forces = np.tile(frame.forces, (8**3, 1))
    huge = Frame(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, None, forces, frame.stress)
    assert audit([huge]) == []
    only_finding(misread([huge], stress=0.1 * units.GPa), "--stress-unit kbar")
    only_finding(misread([huge], length=units.Bohr), "--length-unit Bohr")


def test_impossible_geometry_does_not_hide_a_fault():
    frames = misread(load(SAMPLES / "ethanol_test.xyz"), force_sign=-1)
    frames[::2] = [replace(frame, positions=np.zeros((9, 3))) for frame in frames[::2]]
    assert [finding.kind for finding in audit(frames)] == ["force_sign", "geometry"]


QUIET_TOYS = {
    "hot gold": lambda: rattled(bulk("Au", cubic=True), EMT, 0.3),
    "platinum at 400 GPa": lambda: rattled(bulk("Pt", cubic=True), EMT, 0.1, (0.85, 0.9)),
    "equation of state": lambda: rattled(bulk("Cu"), EMT, 0.0, (0.8, 1.3)),
    "expanded copper": lambda: rattled(bulk("Cu", cubic=True), EMT, 0.05, (1.05, 1.3)),
    "water by EMT": lambda: rattled(molecule("H2O"), EMT, 0.1),
    "solid argon": lambda: rattled(bulk("Ar", cubic=True), argon, 0.2),
    "argon in reduced units": lambda: rattled(bulk("Ar", "fcc", a=1.56, cubic=True), LennardJones, 0.05),
    "copper stretched evenly": lambda: rattled(bulk("Cu", cubic=True) * (2, 2, 1), EMT, 0.05, (1.15, 1.15)),
    "phonons": lambda: rattled(bulk("Al", cubic=True) * (2, 2, 1), EMT, 0.003),
    "boxed dimers": lambda: [
        replace(each, cell=12 * np.eye(3), pbc=np.ones(3, bool)) for each in scan("OH", EMT, 1.6, 2.1)
    ],
    "nitrogen scan": lambda: scan("N2", EMT, 0.7, 4.0),
    "scan at 1.89 bond lengths": lambda: scan("OH", EMT, 1.6, 2.1),
    "argon scan": lambda: scan("Ar2", argon, 2.5, 8.0),
    "dilute argon": lambda: gas("Ar10", argon, 30.0),
    "argon placed at random": lambda: gas("Ar20", argon, 9.0),
    "copper vapour": lambda: gas("Cu10", EMT, 15.0),
    "copper stretched like Bohr": lambda: rattled(bulk("Cu", cubic=True), EMT, 0.1, (1.7, 1.9)),
    "beads named hydrogen": lambda: rattled(bulk("H", "fcc", a=1.56, cubic=True), LennardJones, 0.05),
    "water by Lennard-Jones": lambda: rattled(molecule("H2O"), LennardJones, 0.05),
}


@pytest.mark.parametrize("name", QUIET_TOYS)
def test_toy_data_gets_no_finding(name):
    assert audit(QUIET_TOYS[name]()) == []


@pytest.mark.parametrize("name", ["crystal_test", "crystal_train"])
def test_a_stress_of_the_wrong_sign_is_an_error(name):
    frames = misread(load(SAMPLES / f"{name}.xyz"), stress=-1)
    assert only_finding(frames, "--pressure").severity == "error"


@pytest.mark.parametrize(("size", "remedy"), [(-1, "--pressure"), (units.GPa, "--stress-unit GPa")])
def test_an_equation_of_state_shows_a_wrong_stress_without_any_force(size, remedy):
    only_finding(misread(rattled(bulk("Cu"), EMT, 0.0, (0.99, 1.01)), stress=size), remedy)


def test_forces_in_another_unit_than_the_energies_are_an_error():
    frames = [replace(each, energy=each.energy / KCAL) for each in rattled(bulk("Cu", cubic=True), EMT, 0.03)]
    assert only_finding(frames, "different units").severity == "error"


@pytest.mark.parametrize(
    ("label", "size", "remedy"),
    [
        ("forces", units.Hartree / units.Bohr, "--forces-unit Hartree/Bohr"),
        ("energy", KCAL, "--energy-unit kcal/mol"),
    ],
)
def test_one_label_in_another_unit_is_found_without_paths(label, size, remedy):
    frames = [
        replace(each, **{label: getattr(each, label) / size}) for each in load(SAMPLES / "ethanol_test.xyz")
    ]
    assert only_finding(frames, remedy).kind == "forces_unit"


ATOMIC = {"energy_unit": "Hartree", "length_unit": "Bohr"}
PUBLIC = {
    **{f"acac/{name}.xyz": {} for name in ("train_300K", "test_MD_300K", "test_MD_600K")},
    **{f"mlearn/{element}_{part}.xyz.xz": {} for element in ("Li", "Si") for part in ("train", "test")},
    **{
        f"rmd17/rmd17_{name}_{part}_01.npz": {}
        for name in ("aspirin", "ethanol")
        for part in ("train", "test")
    },
    **{name: {} for name in ("pbte/train.xyz.xz", "pbte/test.xyz.xz", "ag3/ag3.xyz.xz", "water")},
    **{name: {} for name in ("solvent/train_200.xyz.xz", "solvent/test.xyz.xz")},
    "carbon_chain/input.data": ATOMIC,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_sets_are_clean_and_show_planted_faults(shared, name):
    frames = read(shared / "data" / name, **PUBLIC[name])
    assert audit(frames) == []
    if "test" not in name:
        spread = frames[:: 1 + sum(len(each.numbers) for each in frames) // 8000]
        for remedy in (
            "--energy-unit kcal/mol",
            "--energy-unit Hartree",
            "--length-unit Bohr",
            "--gradients",
        ):
            assert only_finding(misread(spread, **FAULTS[remedy]), remedy).severity == "error"
        if "mlearn" in name:
            assert only_finding(misread(spread, stress=-1), "--pressure").severity == "error"


@pytest.mark.parametrize("name", ["mpf-TP", "mpf-alkali-TP"])
def test_hot_compressed_frames_of_many_elements_are_clean_and_show_a_flipped_stress(shared, name):
    frames = load(shared / f"data/mattersim/{name}.xyz.xz")
    assert audit(frames) == []
    assert only_finding(misread(frames, stress=-1), "--pressure").kind == "stress_sign"


def test_the_stress_is_not_blamed_for_forces_in_another_unit(shared):
    frames = load(shared / "data/mattersim/mpf-TP.xyz.xz")[::7]
    [finding] = audit([replace(each, forces=each.forces * units.Bohr / units.Hartree) for each in frames])
    assert "--stress-unit" not in finding.message and "--pressure" not in finding.message


@pytest.mark.parametrize("name", ["test_dihedral", "test_H_transfer", "isolated_atoms"])
def test_public_scans_are_clean(shared, name):
    assert audit(read(shared / f"data/acac/{name}.xyz")) == []


def test_the_right_unit_leaves_the_wrong_sign_to_be_found(shared):
    only_finding(read(shared / "formats/fitsnap_stress_in_bar.xyz", stress_unit="bar"), "--pressure")


@pytest.mark.parametrize(
    ("name", "remedy", "mended"),
    [
        ("fitsnap_stress_in_bar.xyz", "--stress-unit bar", {"stress_unit": "bar", "pressure": True}),
        ("ani_s66x8.h5", "--gradients", {"gradients": True}),
        ("schnetpack_ethanol.db", "--energy-unit kcal/mol", {"energy_unit": "kcal/mol"}),
    ],
)
def test_real_faults_are_found_and_their_remedies_mend_them(shared, name, remedy, mended):
    assert only_finding(read(shared / "formats" / name), remedy).severity == "error"
    assert audit(read(shared / "formats" / name, **mended)) == []


def test_all_electron_energies_give_their_unit_away(shared):
    frames = load(shared / "data/acac/test_MD_600K.xyz")[:20]
    only_finding(misread(frames, energy=units.Hartree), "--energy-unit Hartree")
    without_forces = [replace(frame, forces=None) for frame in misread(frames, energy=KJ)]
    assert only_finding(without_forces, "--energy-unit kJ/mol").severity == "error"
