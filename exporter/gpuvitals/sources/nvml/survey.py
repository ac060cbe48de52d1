"""One look at NVML, for commands that need no daemon."""

import select
import time
from collections.abc import Sequence
from contextlib import closing

from gpuvitals.model.host import Paths
from gpuvitals.model.nvml import Failed, Lost, Memory, Orders, Readings, Report, Started, Survey
from gpuvitals.model.text import duration
from gpuvitals.sources.host.loader import loadable_nvml
from gpuvitals.sources.nvml.link import Link


def survey(paths: Paths, timeout: float, command: Sequence[str] | None = None) -> Survey:
    """Read every card once. `timeout` without an answer is a hang."""
    reports: list[Report] = []
    with closing(Link(Orders(once=True, library=loadable_nvml(paths)), command)) as link:
        while not link.ended:
            left = link.last_sign() + timeout - time.monotonic()
            if left <= 0:
                return Survey("hung", f"NVML gave no answer for {duration(timeout)}")
            select.select([link], [], [], left)
            reports += link.read()
        if failed := next((each for each in reports if isinstance(each, Failed)), None):
            return Survey(failed.state, failed.detail, failed.library_version)
        started = next((each for each in reports if isinstance(each, Started)), None)
        readings = {each.uuid: each for each in reports if isinstance(each, Readings)}
        if not readings and any(isinstance(each, Lost) for each in reports):
            return Survey("error", "NVML reaches none of its cards")
        if started is None or not readings:
            return Survey("error", link.how_it_ended())
    memory = {m.uuid: m for m in reports if isinstance(m, Memory) and not m.mig_instance}
    return Survey("ok", "", started.library_version, started, memory, readings)
