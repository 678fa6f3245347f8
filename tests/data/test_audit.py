from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones

from forcefield.data import Frame, read
from forcefield.data.audit import audit

DATA = Path(__file__).resolve().parents[2] / "data"
KCAL, KJ = units.kcal / units.mol, units.kJ / units.mol

FAULTS = {
    "--energy-unit kcal/mol": {"energy": KCAL},
    "--energy-unit kJ/mol": {"energy": KJ},
    "--length-unit Bohr": {"length": units.Bohr},
    "--length-unit nm": {"length": units.nm},
    "--gradients": {"force_sign": -1},
}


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
    frames = load(DATA / f"{name}.xyz")
    assert audit(frames) == []
    for size in (0, 1, 3, 5, 10, 14):
        assert audit(frames[:size]) == []
    for missing in ("energy", "forces"):
        assert audit([replace(frame, **{missing: None}) for frame in frames[:30]]) == []


@pytest.mark.parametrize("remedy", FAULTS)
@pytest.mark.parametrize("name", ["ethanol_test", "crystal_test"])
def test_a_planted_fault_is_the_one_error(name, remedy):
    assert only_finding(misread(load(DATA / f"{name}.xyz"), **FAULTS[remedy]), remedy).severity == "error"


@pytest.mark.parametrize(
    ("unit", "size"), [("GPa", units.GPa), ("kbar", -0.1 * units.GPa), ("bar", units.bar)]
)
def test_stress_in_another_unit_is_an_error(unit, size):
    frames = misread(load(DATA / "crystal_test.xyz"), stress=size)
    assert only_finding(frames, f"--stress-unit {unit}").severity == "error"


def test_gradients_are_found_among_partly_labelled_frames_and_beside_a_wrong_unit():
    frames = misread(load(DATA / "ethanol_test.xyz"), energy=KCAL, force_sign=-1)
    frames[::4] = [replace(frame, forces=None) for frame in frames[::4]]
    frames[1::4] = [replace(frame, energy=None) for frame in frames[1::4]]
    unit, sign = audit(frames)
    assert "config key energy_unit" in unit.message and "--gradients" in sign.message


def test_energies_unrelated_to_the_forces_decide_nothing():
    frames = load(DATA / "ethanol_test.xyz")
    rng = np.random.default_rng(0)
    for size in (10, 12, 16, 24, 40) * 4:
        noisy = [replace(frame, energy=rng.normal()) for frame in frames[:size]]
        assert [finding for finding in audit(noisy) if finding.severity == "error"] == []


def test_a_huge_frame_is_judged_by_a_part():
    frame = load(DATA / "crystal_test.xyz")[0]
    atoms = frame.to_atoms().repeat(8)
    forces = np.tile(frame.forces, (8**3, 1))
    huge = Frame(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, None, forces, frame.stress)
    assert audit([huge]) == []
    only_finding(misread([huge], stress=0.1 * units.GPa), "--stress-unit kbar")
    only_finding(misread([huge], length=units.Bohr), "--length-unit Bohr")


def test_impossible_geometry_does_not_hide_a_fault():
    frames = misread(load(DATA / "ethanol_test.xyz"), force_sign=-1)
    frames[::2] = [replace(frame, positions=np.zeros((9, 3))) for frame in frames[::2]]
    only_finding(frames, "--gradients")


QUIET_TOYS = {
    "hot gold": lambda: rattled(bulk("Au", cubic=True), EMT, 0.3),
    "platinum at 400 GPa": lambda: rattled(bulk("Pt", cubic=True), EMT, 0.1, (0.85, 0.9)),
    "equation of state": lambda: rattled(bulk("Cu"), EMT, 0.0, (0.8, 1.3)),
    "expanded copper": lambda: rattled(bulk("Cu", cubic=True), EMT, 0.05, (1.05, 1.3)),
    "water by EMT": lambda: rattled(molecule("H2O"), EMT, 0.1),
    "solid argon": lambda: rattled(bulk("Ar", cubic=True), argon, 0.2),
    "argon in reduced units": lambda: rattled(bulk("Ar", "fcc", a=1.56, cubic=True), LennardJones, 0.05),
    "nitrogen scan": lambda: scan("N2", EMT, 0.7, 4.0),
    "scan at 1.89 bond lengths": lambda: scan("OH", EMT, 1.6, 2.1),
    "argon scan": lambda: scan("Ar2", argon, 2.5, 8.0),
    "dilute argon": lambda: gas("Ar10", argon, 30.0),
    "argon placed at random": lambda: gas("Ar20", argon, 9.0),
    "copper vapour": lambda: gas("Cu10", EMT, 15.0),
}
SUSPICIOUS_TOYS = {
    "copper stretched like Bohr": lambda: rattled(bulk("Cu", cubic=True), EMT, 0.1, (1.7, 1.9)),
    "beads named hydrogen": lambda: rattled(bulk("H", "fcc", a=1.56, cubic=True), LennardJones, 0.05),
    "water by Lennard-Jones": lambda: rattled(molecule("H2O"), LennardJones, 0.05),
}


@pytest.mark.parametrize("name", QUIET_TOYS)
def test_toy_data_gets_no_finding(name):
    assert audit(QUIET_TOYS[name]()) == []


@pytest.mark.parametrize("name", SUSPICIOUS_TOYS)
def test_toy_data_that_resembles_a_fault_gets_only_a_warning(name):
    assert [finding.severity for finding in audit(SUSPICIOUS_TOYS[name]())] == ["warning"]


@pytest.mark.parametrize(
    "name",
    [
        "acac/test_MD_600K.xyz",
        "mlearn/Li_test.xyz.xz",
        "mlearn/Si_test.xyz.xz",
        "rmd17/rmd17_aspirin_train_01.npz",
        "solvent/train_200.xyz.xz",
    ],
)
def test_public_sets_are_clean_and_show_planted_faults(shared, name):
    frames = read(shared / "data" / name, **({"energy_unit": "kcal/mol"} if "rmd17" in name else {}))
    assert audit(frames) == []
    spread = frames[:: 1 + len(frames) // 50]
    for remedy in ("--energy-unit kcal/mol", "--length-unit Bohr", "--gradients"):
        only_finding(misread(spread, **FAULTS[remedy]), remedy)


def test_all_electron_energies_give_their_unit_away(shared):
    frames = load(shared / "data/acac/test_MD_600K.xyz")[:20]
    only_finding(misread(frames, energy=units.Hartree), "--energy-unit Hartree")
    without_forces = [replace(frame, forces=None) for frame in misread(frames, energy=KJ)]
    assert only_finding(without_forces, "--energy-unit kJ/mol").severity == "error"


def test_charged_clusters_are_clean_and_show_gradients_within_one_isomer(shared):
    frames = read(shared / "data/ag3/ag3.xyz.xz")
    assert audit(frames) == []
    only_finding(misread(frames[:50], force_sign=-1), "--gradients")
