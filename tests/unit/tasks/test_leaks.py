import pytest

from gpuvitals.model.text import MIB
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


def every_2_s(level, seconds):
    return [(at, int(3000 + level(at)) * MIB) for at in range(0, seconds + 1, 2)]


def test_a_step_every_5_minutes_is_a_leak_at_the_third():
    verdict = judge(every_2_s(lambda t: 64 * (t // 300), 3600), due=900)
    assert (verdict.alarms, verdict.first_alarm, verdict.leaking_at_end) == (1, 900, True)
    assert forecast_error(64 / 5, verdict) <= 0.01


def test_the_end_of_the_ramp_is_not_the_first_of_three_steps():
    assert judge(every_2_s(curves.steps_at([20, 320, 620], [500] * 3), 3600)).alarms == 0


def test_even_rises_that_ebb_away_are_no_steps_of_a_leak():
    assert judge(every_2_s(lambda t: 300 - t % 300, 3600)).alarms == 0


@pytest.mark.parametrize("period", [300, 600, 1800])
def test_the_alarm_at_a_first_tooth_ends_within_40_s_of_its_fall(period):
    verdict = judge(every_2_s(lambda t: 2000 * (t % period) / period, period + 40))
    assert (verdict.alarms, verdict.leaking_at_end) == (1, False)


@pytest.mark.parametrize(("period", "height"), [(300, 500), (300, 2000), (600, 500)])
def test_a_leak_under_a_slow_sawtooth_has_its_own_rate_and_not_that_of_a_tooth(period, height):
    verdict = judge(every_2_s(lambda t: t / 3 + height * (t % period) / period, 3 * curves.HOUR))
    assert verdict.alarms <= 2
    assert forecast_error(20, verdict) <= 0.15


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
