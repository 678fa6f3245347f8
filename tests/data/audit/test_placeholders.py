"""Placeholder labels, and real ones that look like them."""

from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

from forcefield.data import read
from tests.data.audit.support import audit, audit_files
from tests.data.audit.test_whole_files import argon, labelled, rattled, scan
from tests.support import SAMPLES

FILLERS = {
    "zero": ("placeholder_energy", "energy", lambda frame: 0.0),
    "constant": ("placeholder_energy", "energy", lambda frame: -1.0),
    "forces": ("zero_forces", "forces", lambda frame: 0 * frame.forces),
    "stress": ("zero_stress", "stress", lambda frame: 0 * frame.stress),
}


@pytest.fixture(scope="module")
def crystals():
    return read(SAMPLES / "crystal_train.xyz")[:40]


@pytest.mark.parametrize("filled", [range(40), range(12), range(0, 40, 2)], ids=["all", "file", "mixed"])
@pytest.mark.parametrize("filler", FILLERS)
def test_placeholders_are_named_and_left_out(crystals, filler, filled):
    kind, label, value = FILLERS[filler]
    frames = [
        replace(each, **{label: value(each)}) if at in filled else each for at, each in enumerate(crystals)
    ]
    report = audit_files({"a": frames[:12], "b": frames[12:]})
    assert [(each.kind, each.frames.tolist()) for each in report.findings] == [(kind, [*filled])]
    cleaned = [report.cleaned(*each) for each in enumerate(frames)]
    assert [at for at, each in enumerate(cleaned) if getattr(each, label) is None] == [*filled]
    assert report.instructive_frames().all() and not audit("a", cleaned).findings


def test_zeroed_forces_on_some_atoms_lose_their_weight(crystals):
    forces = crystals[0].forces.copy()
    forces[1:3] = 0
    report = audit("a", [frame := replace(crystals[0], forces=forces), *crystals[1:]])
    assert [(each.kind, each.atom) for each in report.findings] == [("zero_forces", 1)]
    assert np.flatnonzero(report.cleaned(0, frame).force_weights == 0).tolist() == [1, 2]


def test_a_frame_of_placeholders_alone_teaches_nothing(crystals):
    empty = [
        replace(each, energy=0.0, forces=0 * each.forces, stress=0 * each.stress) for each in crystals[:9]
    ]
    assert audit("a", [*empty, *crystals[9:]]).instructive_frames().tolist() == [False] * 9 + [True] * 31


def perfect_crystals():
    frames = [
        labelled(bulk("Cu", kind, a=width * scale) * (2, 1, 1), EMT())
        for kind, width in (("fcc", 3.6), ("bcc", 2.86), ("hcp", 2.54))
        for scale in np.linspace(0.97, 1.03, 5)
    ]
    return [replace(each, positions=each.positions.round(5), forces=0 * each.forces) for each in frames]


def relative_energies():
    groups = [rattled(bulk("Cu", cubic=True) * (size, 1, 1), EMT, 0.05) for size in (1, 2, 3, 4)]
    return [replace(each, energy=each.energy - group[0].energy) for group in groups for each in group]


def formation_energies():
    elements = [labelled(bulk(name), EMT()) for name in ("Cu", "Ag", "Au", "Ni", "Al", "Pt") * 2]
    alloys = [labelled(bulk("CuAu", "cesiumchloride", a=width), EMT()) for width in (3.0, 3.1, 3.2)]
    return [*(replace(each, energy=0.0) for each in elements), *alloys]


REAL = {
    "formation energies": formation_energies,
    "perfect crystals": perfect_crystals,
    "one relaxed cell": lambda: [replace(perfect_crystals()[2], stress=np.zeros((3, 3)))],
    "relative energies": relative_energies,
    "atoms out of reach": lambda: scan("Ar2", argon, 3.0, 20.0),
    "rounded energies": lambda: [
        replace(each, energy=round(each.energy + 309.0, 1)) for each in read(SAMPLES / "ethanol_train.xyz")
    ],
}


@pytest.mark.parametrize("name", REAL)
def test_real_zeros_stay(name):
    assert not audit("a", REAL[name]()).placeholders


def test_zeros_of_elements_are_placeholders_if_no_frame_has_another_energy():
    assert audit("a", formation_energies()[:12]).placeholders["energy"].all()


@pytest.mark.parametrize("filler", [0.0, 500.0])
def test_forces_of_no_weight_are_not_judged(filler):
    frames = []
    for frame in rattled(bulk("Cu", cubic=True) * (2, 1, 1), EMT, 0.05):
        weights = np.arange(8) >= 5 * (len(frames) % 11 == 0 or not filler)
        forces = np.where(weights[:, None], frame.forces, filler)
        frames.append(replace(frame, forces=forces, arrays={"weight": weights * 1.0}))
    assert audit("a", frames).findings == []
