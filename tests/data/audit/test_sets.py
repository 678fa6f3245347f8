"""The verdict does not depend on how frames are split over files."""

from dataclasses import replace

import pytest
from ase import units

from forcefield.data import read
from forcefield.data.audit import offset_findings
from tests.data.audit.support import audit, audit_files
from tests.data.audit.test_whole_files import KCAL, misread
from tests.support import SAMPLES

FAULTS = {
    "force_sign": {"force_sign": -1},
    "energy_unit": {"energy": KCAL},
    "length_unit": {"length": units.Bohr},
}


@pytest.fixture(scope="module")
def frames():
    return read(SAMPLES / "ethanol_train.xyz")[-160:]


def files(pattern, frames, size=1):
    return {pattern.format(at): frames[at : at + size] for at in range(0, len(frames), size)}


@pytest.mark.parametrize("size", [1, 7, 20])
@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_of_all_frames_is_one_error_of_all_files(frames, kind, size):
    wrong = files("{:03}.xyz", misread(frames[:60], **FAULTS[kind]), size)
    [finding] = audit_files(wrong).findings
    assert (finding.severity, finding.kind, finding.whole_files) == ("error", kind, [*wrong])


@pytest.mark.parametrize(("sound_size", "wrong_size"), [(999, 999), (999, 1), (1, 1), (1, 999)])
@pytest.mark.parametrize("wrong_frames", [30, 130])
@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_of_one_source_is_laid_at_its_files_alone(frames, kind, wrong_frames, sound_size, wrong_size):
    wrong = files("batch2/{}/OUTCAR", misread(frames[:wrong_frames], **FAULTS[kind]), wrong_size)
    report = audit_files(files("batch1/{}/OUTCAR", frames[wrong_frames:], sound_size) | wrong)
    [finding] = [*report.findings, *offset_findings([report])]
    assert (finding.severity, finding.kind, finding.whole_files) == ("error", kind, [*wrong])


def test_nearly_relaxed_frames_in_small_files_are_not_taken_for_hartrees(shared):
    frames = read(shared / "data/mattersim/mptrj-random-1k.xyz.xz")[:500]
    assert not any(each.whole_files for each in audit("a", frames[250:300]).findings)
    assert not any(each.whole_files for each in audit_files(files("{}.xyz", frames, 50)).findings)


def test_outliers_are_found_across_files_and_named_by_their_own(frames):
    frames = [replace(each, energy=each.energy + 50 * (at in (7, 8, 40))) for at, each in enumerate(frames)]
    [whole], [finding] = audit("a", frames).findings, audit_files(files("{}.xyz", frames, 3)).findings
    assert finding.message == whole.message and str(finding).startswith("6.xyz, frame 1: the energy of")
    assert str(finding).endswith("3 frames of 2 files: 6.xyz, frame 1; 6.xyz, frame 2; 39.xyz, frame 1.")
    first, second = finding.as_mappings()
    assert [(each["file"], each["frames"]) for each in (first, second)] == [
        ("6.xyz", [1, 2]),
        ("39.xyz", [1]),
    ]
    assert f"{frames[40].energy:.8g}" in second["message"]
