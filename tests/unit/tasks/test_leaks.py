import pytest

from tests.support import curves
from tests.support.curves import HEALTHY, LEAKS, LOOKALIKES, case_of, forecast_error, judge, samples

SEEDS = range(len(curves.INTERVALS))
# A level that swings between samples can hide a leak or mimic one. benchmarks/leaks.py counts how
# often; with samples this close it must not.
SWINGING = {
    "heavy noise",
    "under spikes",
    "with dips",
    "under a sawtooth",
    "sawtooth of 2 s to 3 min",
}


def cases(kinds, kind):
    made = [case_of(kinds, kind, seed) for seed in SEEDS]
    return [case for case in made if case.interval <= 5 or kind not in SWINGING]


@pytest.mark.parametrize("kind", LEAKS)
def test_a_leak_is_flagged_once_and_forecast_within_15_percent(kind):
    for case in cases(LEAKS, kind):
        verdict = judge(samples(case), due=case.onset + case.due)
        assert forecast_error(case.rate, verdict) <= 0.15, (case, verdict)
        assert (verdict.alarms, verdict.leaking_at_end) == (1, True), (case, verdict)


@pytest.mark.parametrize("kind", HEALTHY)
def test_a_healthy_curve_is_never_flagged(kind):
    for case in cases(HEALTHY, kind):
        assert judge(samples(case)).alarms == 0, case


@pytest.mark.parametrize("kind", LOOKALIKES)
def test_growth_that_ends_raises_one_alarm_at_most(kind):
    for case in cases(LOOKALIKES, kind):
        verdict = judge(samples(case))
        assert verdict.alarms <= 1 and not verdict.leaking_at_end, (case, verdict)


@pytest.mark.parametrize("name", curves.recorded("healthy-"))
def test_a_healthy_program_is_not_flagged(name):
    assert judge(curves.prolonged(curves.recorded(name)[name], curves.HOUR)).alarms == 0


@pytest.mark.parametrize("name", curves.recorded("leak-"))
def test_a_program_that_leaks_is_flagged_in_time_and_its_forecast_holds(name):
    points = curves.recorded(name)[name]
    rate = curves.late_rate(points)
    verdict = judge(curves.prolonged(points, 900, rate))
    assert (verdict.alarms, verdict.leaking_at_end) == (1, True)
    assert verdict.first_alarm - points[0][0] <= (300 if rate >= 40 else 900)
    assert forecast_error(rate, verdict) <= 0.15
