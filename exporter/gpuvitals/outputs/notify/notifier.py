"""Sends one notification for each problem."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from gpuvitals.engine.snapshot import Snapshot
from gpuvitals.outputs.notify.destination import destinations
from gpuvitals.outputs.notify.notifications import OpenProblems, machine_name
from gpuvitals.outputs.notify.sender import RateLimit, Sender
from gpuvitals.outputs.notify.unsent import Unsent

_RATE_LIMIT = RateLimit()
_CLOSING_SECONDS = 0.3


class Notifier:
    """`announced` holds the keys of the problems whose message is sent, or is saved in `folder`.

    `on_change` is called with each new value. The caller stores it.
    """

    def __init__(
        self,
        urls: Sequence[str],
        folder: Path,
        announced: Iterable[str],
        rate_limit: RateLimit = _RATE_LIMIT,
        on_change: Callable[[frozenset[str]], None] = lambda _: None,
    ) -> None:
        self._folder, self._on_change = folder, on_change
        self.announced = frozenset(announced)
        self._open, targets = OpenProblems(self.announced), destinations(urls)
        self._unsent = Unsent(each.id for each in targets)
        self._senders = [Sender(each, self._unsent, rate_limit) for each in targets]

    def observe(self, snapshot: Snapshot) -> None:
        """Queue whatever is new. This never waits for a destination."""
        if self._unsent.file is None and snapshot.store_up:  # no other daemon has the folder
            self._unsent.open(self._folder / "unsent.json")
            self._wake_senders()
        if new := self._open.notifications(snapshot):
            self._unsent.add(machine_name(snapshot), new)
            self._wake_senders()
        if self._unsent.saved and self._open.keys != self.announced:
            self.announced = frozenset(self._open.keys)
            self._on_change(self.announced)

    def _wake_senders(self) -> None:
        for sender in self._senders:
            sender.wake()

    def close(self) -> None:
        """Stop sending. Wait briefly for a delivery in progress, so that it is recorded."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        for sender in self._senders:
            sender.stop()
        for sender in self._senders:
            sender.thread.join(max(deadline - time.monotonic(), 0))
