import time

import forcefield
from forcefield.training.step import TrainStep
from ops.forms.cpu import plan
from ops.kernels import cache, compiler
from tests.support import progress_in, sample, tiny_config


def test_compiling_is_not_charged_to_a_runs_minutes(tmp_path, monkeypatch, caplog):
    """By a clock on which a step takes a second, a kernel a minute, and all else no time."""
    seconds, compiled = [time.monotonic() // 1], []

    def taking(duration, function, log):
        def slow(*arguments):
            seconds[0] += duration
            log.append(None)
            return function(*arguments)

        return slow

    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path / "kernels"))
    monkeypatch.setattr(plan, "loaded", compiler.loaded.__wrapped__)
    monkeypatch.setattr(time, "monotonic", lambda: seconds[0])
    monkeypatch.setattr(compiler, "object_code", taking(60, compiler.object_code, compiled))
    monkeypatch.setattr(TrainStep, "gradient", taking(1, TrainStep.gradient, []))
    model = {"channels": 2, "layers": 1, "cutoff": 3.3}  # no other test's, whose plans would be reused
    budget = {"epochs": None, "minutes": 0.25}
    outcome = forcefield.train(
        tiny_config(tmp_path, sample("ethanol_train", ":12"), model=model, training=budget)
    )
    progress = progress_in(outcome.model_path.parent)
    assert len(compiled) > 20
    assert 12 <= progress["steps"] <= 13  # three seconds are kept for closing
    assert progress["seconds"] < 15 and "went to training" not in caplog.text
