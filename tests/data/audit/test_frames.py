"""Findings about single frames, and about files together."""

from dataclasses import replace

import numpy as np
import pytest
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT

from forcefield.data import Frame, contacts, read
from forcefield.data.audit import (
    coverage_findings,
    leak_findings,
    offset_findings,
    repeat_findings,
    summarize,
)
from tests.data.audit.support import audit, audit_files
from tests.support import SAMPLES


@pytest.fixture(params=["ethanol_test", "crystal_test"])
def frames(request, monkeypatch):
    monkeypatch.setattr(contacts, "_CHUNK_FRAMES", 7)
    return read(SAMPLES / f"{request.param}.xyz")


def with_row(frame, name, atom, row):
    column = getattr(frame, name).copy()
    column[atom] = row
    return replace(frame, **{name: column})


SPOILS = {
    "overlap": (lambda f: with_row(f, "positions", 5, f.positions[2] + [0, 0.2, 0]), "error", 2),
    "geometry": (lambda f: with_row(f, "positions", 5, f.positions[2]), "error", 2),
    "force_outlier": (lambda f: with_row(f, "forces", 4, [0, 300, 0]), "error", 4),
    "energy_outlier": (lambda f: replace(f, energy=f.energy + 50), "error", None),
    "net_force": (lambda f: replace(f, forces=f.forces + 0.2), "warning", None),
}


def leaks(training, other):
    trained, scored = (np.ones(len(each.statistics.rows), dtype=bool) for each in (training, other))
    return [*leak_findings(training, trained, other, scored)]


def described(findings):
    return [(each.kind, each.severity, each.frames.tolist(), each.atom) for each in findings]


@pytest.mark.parametrize("kind", SPOILS)
def test_a_planted_fault_is_the_one_finding_and_has_its_place(frames, kind):
    assert audit("a", frames).findings == []
    spoil, severity, atom = SPOILS[kind]
    frames[11], frames[20] = spoil(frames[11]), spoil(frames[20])
    report = audit("a.xyz", frames)
    assert described(report.findings) == [(kind, severity, [11, 20], atom)]
    assert str(report.findings[0]).startswith("a.xyz, frame 11" + (f", atom {atom}: " if atom else ": "))
    assert report.faulty_frames().sum() == 2 * (severity == "error")


@pytest.mark.parametrize("value", [0.0, 1e30, -1e300])
def test_absurd_values_are_outliers_and_spoil_nothing_else(frames, value):
    frames[3] = replace(frames[3], energy=value)
    frames[9] = with_row(frames[9], "forces", 1, value or 1e9)
    assert [(each.kind, each.frames.tolist()) for each in audit("a", frames).findings] == [
        ("force_outlier", [9]),
        ("energy_outlier", [3]),
    ]


def test_many_failed_jobs_are_outliers_all_the_same(frames):
    frames[::3] = [replace(each, energy=at / 100) for at, each in enumerate(frames[::3])]
    assert np.flatnonzero(audit("a", frames).faulty_frames()).tolist() == [*range(0, len(frames), 3)]


def test_the_few_frames_below_many_unconverged_ones_are_no_errors():
    frames = read(SAMPLES / "crystal_test.xyz")
    frames[2:] = [replace(each, energy=each.energy + 3 * len(each.numbers)) for each in frames[2:]]
    assert described(audit("a", frames).findings) == [("energy_outlier", "warning", [0, 1], None)]


def test_the_doubtful_defects_of_wbe_are_named_and_only_unbound_crystals_stop_it(shared):
    frames = read(shared / "data/wbe/test.xyz.xz")
    report = audit("a", frames)
    named = {at for each in report.findings for at in each.frames.tolist()}
    defects = {at for at, each in enumerate(frames) if each.info["config_type"].startswith("Defect")}
    doubtful = {at for at in defects if frames[at].energy / len(frames[at].numbers) > -2.3}  # bulk: -3.3
    assert len(doubtful) == 14 and named & defects <= doubtful
    assert all(np.abs(frames[at].forces).max() > 40 for at in doubtful - named)  # a collision explains those
    # These lie 9 and 13 eV per atom above free atoms, though no two of theirs are within 3.7 Å.
    assert np.flatnonzero(report.faulty_frames()).tolist() == [125, 135]


def test_one_stress_in_another_unit_is_an_outlier():
    frames = read(SAMPLES / "crystal_test.xyz")
    frames[4] = replace(frames[4], stress=frames[4].stress * 1602)
    assert described(audit("a", frames).findings) == [("stress_outlier", "error", [4], None)]


def test_a_torque_and_placeholder_forces_draw_warnings():
    frames = read(SAMPLES / "ethanol_test.xyz")
    frames[1] = replace(frames[1], forces=frames[1].forces[:, [1, 2, 0]])
    frames[2] = replace(frames[2], forces=0 * frames[2].forces)
    assert described(audit("a", frames).findings) == [
        ("zero_forces", "warning", [2], 0),
        ("net_torque", "warning", [1], None),
    ]


def test_a_surface_and_a_hot_frame_among_cold_crystals_are_no_errors():
    structures = [
        *(bulk("Cu", cubic=True) * 2 for _ in range(31)),
        fcc111("Cu", (4, 4, 2), vacuum=6, periodic=True),
    ]
    frames = []
    for seed, atoms in enumerate(structures):
        atoms.rattle(0.01 if seed else 0.25, seed=seed)
        atoms.calc = EMT()
        labels = atoms.get_potential_energy(), atoms.get_forces(), atoms.get_stress(voigt=False)
        frames.append(Frame(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc, *labels))
    assert not audit("a", frames).faulty_frames().any()


def test_the_summary_counts_and_measures(frames):
    frames[0] = replace(frames[0], forces=None)
    summary = summarize(audit("a", frames).statistics)
    assert (summary["labels"]["energy"], summary["labels"]["forces"]) == (len(frames), len(frames) - 1)
    assert sum(summary["elements"].values()) == sum(len(each.numbers) for each in frames)
    largest = max(np.linalg.norm(each.forces, axis=1).max() for each in frames[1:])
    assert summary["ranges"]["largest_force"][1] == pytest.approx(largest)
    distances = np.array([each.to_atoms().get_all_distances(mic=True) for each in frames])
    assert min(summary["shortest_distances"].values()) == pytest.approx(distances[distances > 0].min())


def test_repeated_frames_are_found_in_any_order_of_atoms(frames):
    first = frames[3]
    again = replace(first, numbers=first.numbers[::-1], positions=first.positions[::-1].round(7), forces=None)
    train, test = audit("train", [*frames[:20], again]), audit("test", [*frames[20:25], first])
    [duplicate], [leak] = repeat_findings(train), leaks(train, test)
    assert str(duplicate).startswith("train, frame 20: this repeats train, frame 3,")
    assert str(leak).startswith("test, frame 5: this is the same as train, frame 3.")
    assert not leaks(train, audit("ions", [replace(first, charge=1)]))


def test_a_file_with_another_zero_of_energy_is_an_error(frames):
    shifted = [replace(each, energy=each.energy + 2 * len(each.numbers)) for each in frames[:12]]
    [offset] = offset_findings([audit_files({"a": frames[20:25], "b": shifted}), audit("c", frames[12:])])
    assert (offset.severity, offset.whole_files) == (
        "error",
        ["b"],
    ) and "compositions in c." in offset.message


def test_the_five_leaked_frames_of_pbte(shared):
    train, test = (audit(name, read(shared / f"data/pbte/{name}.xyz.xz")) for name in ("train", "test"))
    [leak] = leaks(train, test)
    assert len(leak.frames) == 5


def test_gaps_in_the_coverage():
    def messages(frames, known=()):
        return {each.kind: each.message for each in coverage_findings(audit("a", frames), known)}

    molecules, crystals = (read(SAMPLES / f"{name}_test.xyz") for name in ("ethanol", "crystal"))
    assert messages(read(SAMPLES / "ethanol_train.xyz")) == messages(molecules, ["H", "C"]) == {}
    assert "H, C, O undetermined" in messages(molecules)["reference_energies"]
    found = messages([*molecules, *crystals, with_row(molecules[0], "numbers", 0, 7)])
    assert found["rare_element"].endswith(": N (1).") and found["rare_pair"].endswith(": H–Si (0), O–Si (0).")
