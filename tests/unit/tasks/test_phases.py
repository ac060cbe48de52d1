import pytest

from gpuvitals.model.text import MIB
from tests.support.curves import EINSTEIN


def test_the_einstein_curve_is_one_ramp_then_steady(idle):
    process = idle.process("r")
    for level in EINSTEIN:
        idle.hold(process, level)
        idle.wait(2)
        assert idle.task("r").phase == "ramp"
    assert idle.task("r").growth_bytes_per_second == pytest.approx(135 * MIB, rel=0.01)
    idle.wait(10)
    task = idle.task("r")
    assert (task.phase, task.ramp_seconds, task.peak_bytes) == ("steady", 22, 3295 * MIB)
    assert task.growth_bytes_per_second == 0
    assert [level // MIB for _, level in task.curve] == EINSTEIN


def test_a_ramp_goes_on_after_a_long_wait_on_a_bare_context(idle):
    process = idle.process("r")
    idle.hold(process, 518)
    idle.wait(90)
    idle.climb(process, [1500, 2500, 3295])
    assert idle.task("r").phase == "ramp"
    idle.wait(10)
    assert (idle.task("r").phase, idle.task("r").ramp_seconds) == ("steady", 94)


def test_a_later_step_is_no_part_of_the_ramp(idle):
    process = idle.process("r")
    idle.climb(process)
    idle.wait(120)
    idle.hold(process, 5000)
    assert (idle.task("r").phase, idle.task("r").ramp_seconds) == ("steady", 22)


@pytest.mark.parametrize("rate", [60, 600, 3000])
def test_a_fast_leak_after_a_ramp_is_flagged_in_five_minutes_and_leaves_the_ramp_time(idle, rate):
    idle.cards["A"] = 80_000
    process = idle.process("r")
    idle.climb(process)
    idle.leak({process: rate}, 300 - 25)
    idle.skip(3)
    idle.leak({process: rate}, 5)
    task = idle.task("r")
    assert task.phase == "leak"
    assert task.ramp_seconds == pytest.approx(22, abs=15)
    left = (80_000 - 8 - idle.held[process]) / rate * 60
    assert task.exhaustion_seconds == pytest.approx(left, rel=0.05)


def test_the_forecast_counts_every_leak_on_the_card_and_goes_with_them(idle):
    first, second, quiet = (idle.process(name) for name in ("first", "second", "quiet"))
    for process in first, second, quiet:
        idle.hold(process, 600)
    assert idle.tracker.exhaustion_seconds("A", "") is None
    idle.leak({first: 10, second: 30}, 900)
    assert idle.tracker.exhaustion_seconds("A", "") == pytest.approx(3736 / 40 * 60, rel=0.02)
    assert idle.task("quiet").exhaustion_seconds is None
    idle.end(first)
    idle.end(second)
    assert idle.tracker.exhaustion_seconds("A", "") is None


def test_a_leak_is_forecast_where_the_driver_gives_no_memory_for_processes(idle):
    idle.hold(idle.process("r"), None)
    for step in range(180):
        idle.hidden = 1000 + step
        idle.wait(5)
    assert idle.tracker.exhaustion_seconds("A", "") == pytest.approx((6144 - 1179) * 5, rel=0.02)
    task = idle.task("r")
    assert (task.memory_bytes, task.peak_bytes, task.phase, task.fits) == (None,) * 4
    idle.hidden = 0
    idle.wait(20)
    assert idle.tracker.exhaustion_seconds("A", "") is None


def test_a_card_without_memory_figures_has_phases_and_no_forecast_or_fit(idle):
    idle.run("first")
    idle.cards["A"] = None
    process = idle.process("r")
    idle.hold(process, 600)
    idle.leak({process: 100}, 400)
    task = idle.task("r")
    assert (task.phase, task.exhaustion_seconds, task.fits) == ("leak", None, None)
    idle.end(process)
    assert not idle.task("r").suspected_oom
    assert idle.app().tasks_fit is None


def test_a_leak_holds_through_pauses_and_ends_when_it_stops(idle):
    idle.cards["A"] = 80_000
    process = idle.process("r")
    idle.hold(process, 600)
    idle.leak({process: 100}, 900)
    for rate, seconds in [(0, 180), (100, 600)] * 4:
        for _ in range(seconds // 20):
            idle.leak({process: rate}, 20)
            assert idle.task("r").phase == "leak"
    idle.wait(600)
    assert (idle.task("r").phase, idle.task("r").exhaustion_seconds) == ("steady", None)


@pytest.mark.parametrize("step", [-86400, 86400])
def test_a_step_of_the_wall_clock_disturbs_nothing(idle, step):
    process = idle.process("r")
    idle.climb(process, EINSTEIN[:6])
    idle.now = idle.now._replace(wall=idle.now.wall + step)
    idle.wait(2)
    idle.climb(process, EINSTEIN[6:])
    idle.wait(30)
    assert (idle.task("r").phase, idle.task("r").ramp_seconds) == ("steady", 22)
    idle.end(process)
    idle.wait(60)
    assert idle.task("r").ended >= idle.task("r").started
    assert idle.task("r").curve[-1][0] == pytest.approx(52, abs=1)
