"""Which frames are trained on, validated and tested."""

from dataclasses import replace

import numpy as np
import pytest

from forcefield.data import read
from forcefield.data.settings import data_settings
from forcefield.data.writing import write_frames
from forcefield.errors import InputError
from forcefield.training.datasets import load_datasets
from forcefield.training.runtime.fingerprints import DataRecord
from tests.support import SAMPLES


@pytest.fixture(scope="module")
def ethanol():
    return read(SAMPLES / "ethanol_test.xyz")[:30]


@pytest.fixture
def load(tmp_path):
    def load(files, earlier=None, **data):
        for name, frames in files.items():
            write_frames(tmp_path / name, frames)
        return load_datasets(data_settings({"train": "a.xyz"} | data, tmp_path), 0, earlier)

    return load


def energies(frames):
    return {round(each.energy, 6) for each in frames}


def reversed_atoms(frame):
    return replace(frame, **{name: getattr(frame, name)[::-1] for name in ("numbers", "positions", "forces")})


def test_copies_stay_on_one_side_and_a_stored_split_is_kept(load, ethanol):
    files = {"a.xyz": ethanol * 2, "b.store": [*map(reversed_atoms, ethanol[::-1])]}
    sets = load(files, train=[*files], validation=0.2)
    assert len(sets.validation) == 18 and not energies(sets.train) & energies(sets.validation)
    again = load({}, DataRecord(sets.record.files, np.arange(5)), train=[*files], validation=0.2)
    assert energies(again.validation) == energies(ethanol[:5]) and len(again.train) == 85


@pytest.mark.parametrize(
    ("trained", "validated", "sizes"),
    [(slice(25), slice(20, 30), (20, 10)), (slice(20), slice(30), (20, 10))],
)
def test_frames_that_a_validation_file_shares_count_on_one_side(load, ethanol, trained, validated, sizes):
    sets = load({"a.xyz": ethanol[trained], "b.xyz": ethanol[validated]}, validation="b.xyz")
    for each in (sets, load({}, sets.record, validation="b.xyz")):
        assert (len(each.train), len(each.validation)) == sizes
        assert not energies(each.train) & energies(each.validation)


@pytest.mark.parametrize("name", ["input.data", "a.xyz", "a.store"])
def test_frames_marked_as_a_test_are_one(load, ethanol, tmp_path, name):
    text = ""
    for at, frame in enumerate([*ethanol, ethanol[0]]):
        text += f"begin set={'test' if at < 6 else 'train'}\nenergy {frame.energy}\n"
        for atom, force in zip(frame.to_atoms(), frame.forces, strict=True):
            text += "atom {} {} {} {} 0 0 {} {} {}\n".format(*atom.position, atom.symbol, *force)
        text += "end\n"
    (tmp_path / "input.data").write_text(text)
    data = {"train": name, "validation": 0.2, "energy_unit": "eV", "length_unit": "Angstrom"}
    frames = read(tmp_path / "input.data", energy_unit="eV", length_unit="Angstrom")
    sets = load({} if name == "input.data" else {name: frames}, **data)
    for each in (sets, load({}, sets.record, **data)):
        assert energies(each.tests["test"]) == energies(ethanol[:6])
        assert energies([*each.train, *each.validation]) == energies(ethanol[6:])
    # A run that has trained on them goes on as it began.
    begun = load({}, DataRecord(sets.record.files, np.array([2, 9])), **data)
    assert (len(begun.train), len(begun.validation), begun.tests) == (29, 2, {})


@pytest.mark.parametrize("on_error", ["drop", "ignore"])
def test_placeholder_energies_are_never_trained_on(load, ethanol, on_error):
    files = {"a.xyz": ethanol[:20], "b.store": [replace(each, energy=0.0) for each in ethanol[20:]]}
    with pytest.raises(InputError, match=r"b.store, frame 0: the energy of exactly 0 eV is a placeholder"):
        load(files, train=[*files])
    sets = load({}, train=[*files], on_error=on_error, validation=0)
    assert [each.energy is None for each in sets.train] == [False] * 20 + [True] * 10


def test_another_zero_of_energy_stops_a_new_run_but_no_resumed_one(load, ethanol):
    files = {"a.xyz": ethanol[:20], "b.xyz": [replace(each, energy=each.energy + 9) for each in ethanol[20:]]}
    with pytest.raises(InputError, match=r"b.xyz: the energies lie \+[01]"):
        load(files, train=[*files])
    assert len(load({}, load({}, train=[*files], on_error="ignore").record, train=[*files]).train) == 29
