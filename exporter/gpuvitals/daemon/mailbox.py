"""How other threads hand work to the loop, which alone changes state."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress


class Mailbox:
    def __init__(self) -> None:
        self._letters: deque[Callable[[], object]] = deque()
        self._readable, self.writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def fileno(self) -> int:
        return self._readable

    def post(self, action: Callable[[], object]) -> None:
        """Have the loop call `action`."""
        self._letters.append(action)
        with suppress(BlockingIOError):  # a full pipe wakes the loop as well
            os.write(self.writable, b"\0")

    def deliver(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._readable, 1 << 16)
        while self._letters:
            self._letters.popleft()()
