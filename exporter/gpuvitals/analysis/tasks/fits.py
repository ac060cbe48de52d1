"""Whether running tasks will fit, and whether one that ended ran out of memory."""

from collections.abc import Mapping

from gpuvitals.analysis.tasks.needs import Need
from gpuvitals.analysis.tasks.run import Run
from gpuvitals.model.text import MIB

_START_UP_SECONDS = 300.0


def _yet_to_take(run: Run, need: Need, at: float) -> int:
    memory = run.memory or 0
    if not need.lower_bound and memory >= 0.97 * need.peak:
        return 0
    if run.phase != "ramp":
        # A task that rests below anything its app has needed is taken to be pausing.
        as_usual = need.complete and (run.peak or 0) >= 0.9 * need.lowest
        if as_usual or run.joined or at - run.began > _START_UP_SECONDS:
            return 0
    return max(need.peak - memory, 0)


def judge_fits(needs: Mapping[Run, Need], free: int, at: float) -> dict[Run, bool | None]:
    """Tasks that are still taking memory fit if what is free will do for all of them."""
    wanted = {run: _yet_to_take(run, need, at) for run, need in needs.items()}
    short = sum(wanted.values()) > free
    return {
        run: False if short and wanted[run] else True if need.complete else None
        for run, need in needs.items()
    }


def ran_out(run: Run, capacity: int, need: Need | None, ends_a_series: bool, at: float) -> bool:
    """Whether a task that has just ended is suspected of having run out of memory."""
    if run.growth is None or run.free is None or run.room is None:
        return False
    nearly_full = run.free <= max(0.05 * capacity, 128 * MIB)
    if not run.growth.ramp.just_rose(at):
        return nearly_full and run.phase == "leak"
    return (
        nearly_full
        or (need is not None and _yet_to_take(run, need, at) > 0 and need.peak > run.room)
        or (ends_a_series and run.free < capacity / 2)
    )
