import pytest

from forcefield.training.optim import schedule
from forcefield.training.runtime.checkpoint import Progress
from forcefield.training.settings import TrainingSettings


@pytest.mark.parametrize(
    ("progress", "moments"),
    [
        (Progress(), [(0, 1009, 0), (1, 1010, 0), (500, 1060, 0.5), (999, 1110, 1), (999, 1200, 1)]),
        (
            Progress(steps=500, fraction=0.5, seconds=60),
            [(500, 1009, 0.5), (501, 1010, 0.5), (700, 1030, 0.75), (900, 1050, 1)],
        ),
    ],
    ids=["new", "resumed"],
)
def test_a_budget_in_minutes_covers_every_command_and_spares_the_closing_time(monkeypatch, progress, moments):
    plan = schedule.Schedule(TrainingSettings(minutes=2), 10, started=1000.0, progress=progress)
    plan.closing_seconds = 10
    for progress.steps, now, fraction in moments:
        monkeypatch.setattr(schedule, "clock", lambda now=now: now)
        plan.update()
        assert progress.fraction == fraction


def fractions_and_rates(settings, steps, started=0.0):
    progress = Progress()
    plan = schedule.Schedule(settings, 10, started, progress)
    for number in range(steps):
        progress.steps = number
        plan.update()
        yield progress.fraction, plan.rate()


def test_a_budget_that_set_up_has_used_allows_one_step():
    assert [
        fraction for fraction, _ in fractions_and_rates(TrainingSettings(minutes=1), 2, started=-1e9)
    ] == [0, 1]


@pytest.mark.parametrize(("epochs", "peak_step"), [(1000, 99), (20, 20)])
def test_the_rate_warms_up_and_falls_to_zero(epochs, peak_step):
    settings = TrainingSettings(epochs=epochs, learning_rate=0.5)
    rates = [rate for _, rate in fractions_and_rates(settings, 10 * epochs + 1)]
    assert rates.index(max(rates)) == peak_step
    assert 0 < rates[0] < 0.01 and 0.44 < max(rates) <= 0.5 and rates[-1] == 0
