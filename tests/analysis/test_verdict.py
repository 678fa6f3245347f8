import dataclasses

import numpy as np
import pytest

import forcefield
from forcefield.analysis.breakdown import Breakdown
from forcefield.analysis.verdict import History, judge_model, judge_run
from forcefield.data.properties import Prediction
from tests.support import SAMPLES

LONG = History(labels=("energy", "forces"), steps=1000, rate=1.0, loss_ratio=0.1)


@pytest.fixture(scope="module")
def found(molecule_model):
    """Makes a set whose errors are these multiples of the forces and of the energies' spread."""
    potential, frames = (
        forcefield.load(molecule_model),
        forcefield.data.read(SAMPLES / "ethanol_test.xyz")[:30],
    )
    mean = np.mean([each.energy for each in frames])

    def found(forces=0.05, energy=0.05, relabel=lambda at, frame: {}, count=30):
        def pair(at, frame):
            result = Prediction(forces=(1 + forces) * frame.forces)
            result.energy = frame.energy + energy * (frame.energy - mean)
            if not (labelled := dataclasses.replace(frame, **relabel(at, frame))).component_weights.any():
                return labelled, result
            if not labelled.forces.any():
                result.forces = forces * frame.forces
            return labelled, result

        return Breakdown(potential, map(pair, range(count), frames))

    return found


def verdict(train, validation=None, test=None, **history):
    sets = {"train": train, "validation": validation or train, "hot": test or train}
    return judge_run(sets, dataclasses.replace(LONG, **history))


@pytest.mark.parametrize(
    ("forces", "energy", "grade"),
    [
        (0.05, 0.05, "learned"),
        (0.3, 0.3, "rough"),
        (-1, -1, "undertrained"),
        (1.5, 3, "undertrained"),
        (3, 0.05, "failed"),
        (0.05, 100, "failed"),
        (np.nan, 0.05, "failed"),
    ],
)
def test_the_grade_follows_the_errors(found, forces, energy, grade):
    errors = found(forces, energy)
    assert verdict(errors).grade == judge_model({"a": errors}).grade == grade


def test_a_few_steps_at_a_usual_rate_fail_only_if_far_off(found):
    assert verdict(found(3), steps=5).grade == "undertrained"
    assert [verdict(found(each), steps=5, is_own=True).grade for each in (8, 30)] == [
        "undertrained",
        "failed",
    ]
    assert verdict(found(8), steps=5).grade == verdict(found(3), steps=5, rate=10).grade == "failed"
    assert verdict(found(3), steps=5, loss_ratio=30, is_fine_tuned=True).grade == "failed"


@pytest.mark.parametrize(
    ("history", "cause"),
    [
        ({"rate": 100}, "learning_rate, which is 100 times"),
        ({"ignores_errors": True}, "the audit"),
        ({"loss_ratio": 3}, "loss has risen"),
        ({"has_priors": True}, "model.priors: none"),
    ],
)
def test_a_failure_has_a_cause(found, history, cause):
    assert cause in verdict(found(30), **history).advice


def test_forces_that_vanish_leave_the_grade_to_the_energies(found):
    def still(at, frame):
        return {"forces": 0 * frame.forces}

    good = verdict(found(1e-3, 0.05, still))
    assert good.grade == "learned" and "rattled frames" in str(good)
    assert verdict(found(0, -1, still)).grade == "undertrained"
    assert verdict(found(1, 0.05, still)).grade == "failed"


def test_only_the_labels_that_were_trained_on_count(found):
    def bare(at, frame):
        return {"forces": None}

    grades = [verdict(found(30, each, bare)).grade for each in (0.05, -1, 5)]
    assert grades == ["learned", "undertrained", "failed"]
    unweighted = verdict(found(30), labels=["energy"])
    assert unweighted.grade == "learned" and "without forces" in str(unweighted)
    assert verdict(found(30, 30, bare, count=2)).grade == "unknown"


def test_a_wild_label_does_not_make_a_good_model_undertrained(found):
    def wild(at, frame):
        return {"forces": 1e3 * frame.forces, "energy": 1e4} if at == 3 else {}

    spoilt = verdict(found(relabel=wild))
    assert spoilt.grade == "learned" and "A few frames hold most of the error" in str(spoilt)


def test_one_frame_does_not_fail_a_run(found):
    def odd(at, frame):
        return (
            {"numbers": np.full(9, 6), "energy": 0.0} if at == 3 else {}
        )  # its composition explains any label

    errors = found(relabel=odd)
    assert verdict(errors).grade == "learned" and "error in the energies" in str(verdict(errors))


def test_enough_validation_frames_can_fail_a_run_and_a_test_set_cannot(found):
    good, bad = found(), found(30)
    assert verdict(good, bad).grade == "failed" and verdict(good, found(30, count=3)).grade == "rough"
    tested = verdict(good, test=bad)
    assert tested.grade == "learned" and "On the set hot, its forces" in tested.concerns[0]


def test_fine_tuning_that_raises_the_loss_has_made_the_model_worse(found):
    assert verdict(found(0.7), loss_ratio=4, is_fine_tuned=True).grade == "worse"
    assert verdict(found(0.7), loss_ratio=4).grade == "undertrained"
