"""The reports that wait to be sent together, since each batch wakes the daemon."""

import threading
from collections.abc import Callable, Iterable, Sequence
from math import inf

from gpuvitals.cards.nvml.reports import Memory, Report
from gpuvitals.model import intervals
from gpuvitals.model.text import MIB

_JUMP_BYTES = 512 * MIB


class Batch:
    """Hold `lock` from taking a card's reports until they are added, to keep them in order."""

    def __init__(self, send: Callable[[Sequence[Report]], None], fixed_rate: bool) -> None:
        self.lock = threading.RLock()
        self.due = inf  # when to send
        self._send, self._jump = send, 0 if fixed_rate else _JUMP_BYTES
        self._sent_at = -inf
        self._reports: list[Report] = []
        self._latest: dict[tuple[str, str], Memory] = {}

    def add(self, reports: Iterable[Report]) -> None:
        with self.lock:
            for report in reports:
                self._reports.append(report)
                wait = self._wait(report) if isinstance(report, Memory) else -inf
                self.due = min(self.due, self._sent_at + wait)

    def _wait(self, memory: Memory) -> float:
        """How long after the last batch this may be sent."""
        pool = memory.uuid, memory.mig_instance
        before, self._latest[pool] = self._latest.get(pool), memory
        if before is None or before.pids != memory.pids:
            return -inf  # a process may live for a moment only, and its owner must be found then
        step = abs((memory.used_bytes or 0) - (before.used_bytes or 0))
        return intervals.JUMP_BATCH if step >= self._jump else intervals.ROUND

    def send(self, now: float) -> None:
        with self.lock:
            self._send(self._reports)
            self._reports, self._sent_at, self.due = [], now, inf
