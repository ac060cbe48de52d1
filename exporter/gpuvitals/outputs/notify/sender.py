"""Delivery to one destination, in a thread of its own."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

import structlog

from gpuvitals.model.text import zoned_time
from gpuvitals.outputs.notify.destination import Destination
from gpuvitals.outputs.notify.notifications import Notification
from gpuvitals.outputs.notify.unsent import Unsent, Waiting

log = structlog.get_logger()

_MAX_IN_FULL = 4  # services refuse a long message; the rest are named or counted
_MAX_NAMED = 12
_KINDS = "failure", "warning", "success"


@dataclass(frozen=True, slots=True)
class RateLimit:
    """How often a destination is called. docs/deployment.md states these figures too."""

    burst: int = 5
    interval: float = 60  # between messages, after the burst
    first_retry: float = 2  # doubled after each failure
    longest_retry: float = 300


def _digest(batch: Sequence[Notification]) -> Notification:
    """One message for all that is waiting. The worst, and of those the latest, gives the title."""
    if len(batch) == 1:
        return batch[0]
    ranked = sorted(range(len(batch)), key=lambda n: (_KINDS.index(batch[n].kind), -n))
    # A verdict and its clearing must be read in the order in which they happened.
    lines = [
        f"{batch[n].title}. {batch[n].text if n in ranked[:_MAX_IN_FULL] else ''}"
        for n in sorted(ranked[:_MAX_NAMED])
    ]
    if len(batch) > len(lines):
        lines.append(f"And {len(batch) - len(lines)} more.")
    worst, text = batch[ranked[0]], "\n".join(" ".join(line.split()) for line in lines)
    return Notification(worst.kind, f"{worst.title}, and {len(batch) - 1} more", text)


def _dated(waiting: Waiting) -> Notification:
    """After a restart, the problem may have ended long ago."""
    message = waiting.notification
    if not waiting.before_restart:
        return message
    return message._replace(text=f"{message.text}\nThis was at {zoned_time(waiting.time)}.")


class Sender:
    """Sends notifications, and tries again until they have arrived."""

    def __init__(self, destination: Destination, unsent: Unsent, limit: RateLimit) -> None:
        self._destination, self._unsent, self._limit = destination, unsent, limit
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self.thread = threading.Thread(target=self._run, name="notify", daemon=True)
        self.thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()

    def _run(self) -> None:
        limit, to = self._limit, self._destination
        retry = limit.first_retry
        spent_until = 0.0  # for the rate limit: each message adds one interval
        while True:
            self._woken.clear()
            ahead = spent_until - time.monotonic() - (limit.burst - 1) * limit.interval
            if self._stopped.wait(max(ahead, 0)):
                return
            if not (batch := self._unsent.waiting_for(to.id)):
                self._woken.wait()
                continue
            message = _digest([_dated(each) for each in batch])
            if failure := to.send(batch[-1].machine, message.kind, message.title, message.text):
                log.warning("notification failed", to=to.name, error=failure, retry_s=retry)
                self._stopped.wait(retry)
                retry = min(retry * 2, limit.longest_retry)
                continue
            self._unsent.delivered(to.id, batch)
            log.info("notification sent", to=to.name, title=message.title)
            retry = limit.first_retry
            spent_until = max(spent_until, time.monotonic()) + limit.interval
