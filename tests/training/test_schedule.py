import pytest

from forcefield.training import schedule
from forcefield.training.settings import TrainingSettings


def test_a_budget_in_minutes_counts_from_the_commands_start_and_spares_the_closing_time(monkeypatch):
    plan = schedule.Schedule(TrainingSettings(minutes=2), steps_per_epoch=10, started=1000.0)
    plan.closing_seconds = 10
    for steps, now, progress in [
        (0, 1009, 0),
        (1, 1010, 0),
        (500, 1060, 0.5),
        (999, 1110, 1),
        (999, 1200, 1),
    ]:
        monkeypatch.setattr(schedule.time, "monotonic", lambda now=now: now)
        assert plan.progress(steps) == progress


def test_a_budget_that_set_up_has_used_allows_one_step():
    plan = schedule.Schedule(TrainingSettings(minutes=1), steps_per_epoch=10, started=-1e9)
    assert [plan.progress(steps) for steps in (0, 1)] == [0, 1]


@pytest.mark.parametrize(("epochs", "peak_step"), [(1000, 99), (20, 20)])
def test_the_rate_warms_up_and_falls_to_zero(epochs, peak_step):
    plan = schedule.Schedule(
        TrainingSettings(epochs=epochs, learning_rate=0.5), steps_per_epoch=10, started=0
    )
    rates = [plan.rate(steps, plan.progress(steps)) for steps in range(10 * epochs + 1)]
    assert rates.index(max(rates)) == peak_step
    assert 0 < rates[0] < 0.01 and 0.44 < max(rates) <= 0.5 and rates[-1] == 0
