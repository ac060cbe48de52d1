"""One thread for all connections. It sleeps until a socket is ready or a deadline has come."""

import errno
import selectors
import socket
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress

import structlog

from gpuvitals.outputs.web.connection import ASLEEP, Connection, Limits, Step

log = structlog.get_logger()

_EXHAUSTED = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


class Loop:
    """Runs `converse` for every connection to `listener`."""

    def __init__(
        self,
        listener: socket.socket,
        converse: Callable[[Connection], Step[None]],
        limits: Limits,
    ) -> None:
        self._listener = listener
        self._converse = converse
        self._limits = limits
        self._talks: dict[Connection, Step[None]] = {}
        self._awaited: dict[Connection, int] = {}
        self._woken: deque[Connection] = deque()
        self._stopping = False
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        self._selector.register(self._bell, selectors.EVENT_READ)

    def wake(self, connection: Connection) -> None:
        """End a connection's sleep. Any thread may call this."""
        self._woken.append(connection)
        self._ring()

    def stop(self) -> None:
        """Make `run` return. Any thread may call this."""
        self._stopping = True
        self._ring()

    def _ring(self) -> None:
        with suppress(OSError):  # it is ringing already, or the loop has ended
            self._ringer.send(b".")

    def run(self) -> None:
        try:
            while not self._stopping:
                self._turn()
        finally:
            self.release()

    def release(self) -> None:
        for connection in list(self._talks):
            self._drop(connection)
        for resource in (self._selector, self._listener, self._bell, self._ringer):
            resource.close()

    def _turn(self) -> None:
        soonest = min((connection.deadline for connection in self._talks), default=None)
        timeout = None if soonest is None else soonest - time.monotonic()
        for key, _ in self._selector.select(timeout):
            if key.fileobj is self._listener:
                self._accept_some()
            elif key.fileobj is self._bell:
                self._bell.recv(4096)
            else:
                self._advance(key.data)
        while self._woken:
            connection = self._woken.popleft()
            if self._awaited.get(connection) == ASLEEP:
                self._advance(connection)
        now = time.monotonic()
        for connection in [each for each in self._talks if each.deadline <= now]:
            self._advance(connection, late=True)

    def _accept_some(self) -> None:
        """Take so few that each has many turns before a flood can push it out."""
        for _ in range(1 + self._limits.connections // 16):
            if not self._accept():
                return

    def _accept(self) -> bool:
        try:
            accepted, peer = self._listener.accept()
        except OSError as error:
            if error.errno in _EXHAUSTED and self._talks:
                self._make_room()
            elif error.errno in _EXHAUSTED:
                time.sleep(0.1)  # the listener stays readable, so we would spin
            return False
        if len(self._talks) >= self._limits.connections:
            self._make_room()
        connection = Connection(accepted, peer[0], self._limits)
        self._talks[connection] = self._converse(connection)
        self._advance(connection)
        return True

    def _make_room(self) -> None:
        """Drop the stalest connection of the address that holds the most."""
        held = Counter(connection.peer for connection in self._talks)
        self._drop(min(self._talks, key=lambda each: (-held[each.peer], each.since)))

    def _advance(self, connection: Connection, late: bool = False) -> None:
        talk = self._talks.get(connection)
        if talk is None:
            return
        finished = False
        try:
            self._await(connection, talk.throw(TimeoutError()) if late else next(talk))
            return
        except (StopIteration, EOFError):
            finished = True
        except OSError as error:
            log.debug("connection cut off", peer=connection.peer, error=repr(error))
        except Exception:
            log.exception("connection failed", peer=connection.peer)
        self._drop(connection, finished)

    def _await(self, connection: Connection, events: int) -> None:
        before = self._awaited.get(connection, ASLEEP)
        if events != before:
            if before != ASLEEP:
                self._selector.unregister(connection.descriptor)
            if events != ASLEEP:
                self._selector.register(connection.descriptor, events, connection)
        self._awaited[connection] = events

    def _drop(self, connection: Connection, finished: bool = False) -> None:
        awaited = self._awaited.pop(connection, ASLEEP)
        if awaited != ASLEEP:
            self._selector.unregister(connection.descriptor)
        self._talks.pop(connection).close()
        connection.close(discard_unsent=awaited == selectors.EVENT_WRITE and not finished)
