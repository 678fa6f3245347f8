import gc

import ase.io
import numpy as np
import pytest

import forcefield
from forcefield.data import Frame, read
from forcefield.learning import select as selecting
from forcefield.learning.select import select_frames
from tests.support import SAMPLES, relabelled, sample


def stretched(atom, shift):
    atoms = sample("ethanol_test").copy()
    partner = np.argsort(atoms.get_distances(atom, range(len(atoms))))[1]
    atoms.set_distance(partner, atom, shift, fix=0, add=True)
    atoms.info["kind"] = f"atom {atom}"
    return atoms


@pytest.fixture
def pool(tmp_path):
    """Usual frames, many near-copies of one odd frame, and one other that is less odd."""
    odd = [stretched(8, 0.6 + 1e-3 * step) for step in range(30)]
    ase.io.write(
        tmp_path / "pool.xyz",
        [each.copy() for each in sample("ethanol_test", ":40")] + odd + [stretched(3, 0.35)],
    )
    return tmp_path / "pool.xyz"


def picked(command, model, pool, *options):
    status, output, messages = command(
        "select", "--model", model, pool, "--output", pool.with_name("out.xyz"), *options
    )
    assert status == 0, messages
    return ase.io.read(pool.with_name("out.xyz"), ":"), output, messages


def test_picks_are_uncertain_and_unlike_each_other(command, molecule_model, pool):
    picks, output, _ = picked(command, molecule_model, pool, "--count=2")
    assert (
        sorted(each.info["kind"] for each in picks) == ["atom 3", "atom 8"] and "pool.xyz, frame 70" in output
    )
    calculator = forcefield.Calculator(molecule_model)
    limit = 0.9 * min(
        calculator.get_property("force_uncertainty", each).max() for each in ase.io.read(pool, "40:")
    )
    picks, *_ = picked(command, molecule_model, pool, "--count=5", f"--max-uncertainty={limit}")
    assert len(picks) == 5 and not any("kind" in each.info for each in picks)


def test_labels_of_the_pool_are_set_aside_and_labelled_picks_are_not_replaced(command, molecule_model, pool):
    ase.io.write(pool, sample("ethanol_test", ":3"))
    (pick,), *_ = picked(command, molecule_model, pool, "--count=1")
    assert (
        pick.calc is None
        and "unused_forces" in pick.arrays
        and read(pool.with_name("out.xyz"))[0].energy is None
    )
    assert picked(command, molecule_model, pool, "--count=1")[0] == [pick]
    status, _, message = command(
        "select", "--model", molecule_model, pool.with_name("out.xyz"), "--count=1", "--output", pool
    )
    assert status == 2 and "is not replaced" in message


def test_turned_copies_are_picked_once(command, molecule_model, pool):
    frames = [each.copy() for each in sample("ethanol_test", ":3") * 4]
    for angle, atoms in enumerate(frames):
        atoms.rotate(20 * angle, "x")
    ase.io.write(pool, frames)
    picks, _, messages = picked(command, molecule_model, pool, "--count=10")
    assert len(picks) == 3 and "only 3 of 10" in messages


def test_a_stream_is_not_held_and_gives_the_same_odd_frames(molecule_model, pool, monkeypatch):
    def stream():
        for _ in range(12):
            yield from read(SAMPLES / "ethanol_test.xyz")
        gc.collect()
        alive.append(
            sum(type(each) is Frame and "ethanol_test" in each.origin for each in gc.get_objects()) - before
        )
        yield from read(pool)

    monkeypatch.setattr(selecting, "_SPARE_CANDIDATES", 10)
    gc.collect()
    alive, before = (
        [],
        sum(type(each) is Frame and "ethanol_test" in each.origin for each in gc.get_objects()),
    )
    picks = select_frames(forcefield.load(molecule_model), stream(), 2)
    assert sorted(each.info["kind"] for each in picks) == ["atom 3", "atom 8"] and alive[0] < 400


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [(["--count=0"], 2, "--count must lie"), (["--count=1", "--max-uncertainty=0"], 1, "no frame")],
)
def test_nothing_is_written_without_a_pick(command, molecule_model, pool, options, status, message):
    found = command(
        "select", "--model", molecule_model, pool, "--output", pool.with_name("out.xyz"), *options
    )
    assert found[0] == status and message in found[2] and not pool.with_name("out.xyz").exists()


def test_the_weights_of_placeholders_do_not_silence_new_labels(molecule_model, tmp_path):
    atoms = relabelled(sample("ethanol_test"), energy=0.0, forces=np.zeros((9, 3)))
    atoms.info |= {"config_energy_weight": 0, "config_forces_weight": 0, "config_weight": 0}
    atoms.new_array("weight", np.zeros(9))
    [picked] = forcefield.select(molecule_model, atoms, 1, output=tmp_path / "picked.xyz")
    for each in (picked, ase.io.read(tmp_path / "picked.xyz")):
        [frame] = read(relabelled(each, energy=-1.0, forces=np.ones((9, 3))))
        assert (frame.energy, frame.weight_of("energy"), frame.weight_of("forces")) == (-1, 1, 1)
        assert frame.component_weights.all()
