"""One client's socket. Each step is a generator that yields what it waits for, and never blocks."""

import socket
import struct
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from selectors import EVENT_READ, EVENT_WRITE
from typing import TYPE_CHECKING, TypeVar

from gpuvitals.outputs.web.address import is_loopback
from gpuvitals.outputs.web.messages import END_OF_HEAD, BadRequest, plain

if TYPE_CHECKING:
    import ssl

T = TypeVar("T")
# A step yields EVENT_READ, EVENT_WRITE or ASLEEP. At its deadline, TimeoutError is raised in it.
Step = Generator[int, None, T]
ASLEEP = 0

_TLS_HANDSHAKE = b"\x16"
_RESET = struct.pack("ii", 1, 0)
_LINGER_SECONDS = 1
_PIPELINE_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Limits:
    """What one client may take. docs/security.md states the same figures."""

    request_seconds: float = 10  # for a whole request, with the handshake if it is the first
    idle_seconds: float = 75  # between requests: a little over Prometheus's default interval
    response_seconds: float = 30
    request_bytes: int = 16 * 1024
    connections: int = 256


class Connection:
    """A socket, with the time by which its client must have made its next move."""

    def __init__(self, accepted: socket.socket, peer: str, limits: Limits) -> None:
        accepted.setblocking(False)
        self.socket = accepted
        self.descriptor = accepted.fileno()
        self.peer = peer
        self.local = is_loopback(peer)
        self.since = time.monotonic()
        self.deadline = self.since + limits.request_seconds
        self._limits = limits
        self._received = b""
        # Filled in with TLS's own signals once that module is loaded.
        self._wants: dict[type[OSError], int] = {}

    def allow(self, seconds: float) -> None:
        self.since = time.monotonic()
        self.deadline = self.since + seconds

    def _attempt(self, operation: Callable[..., T], *arguments: object, wait: int) -> Step[T]:
        while True:
            try:
                return operation(*arguments)
            except BlockingIOError:
                event = wait
            except tuple(self._wants) as signal:
                event = self._wants[type(signal)]
            yield event

    def _receive(self) -> Step[bytes]:
        # One TLS record at least, so that none stays decrypted where the selector cannot see it.
        received = yield from self._attempt(self.socket.recv, 16 * 1024, wait=EVENT_READ)
        if not received:
            raise EOFError
        return received

    def start_tls(self, context: "ssl.SSLContext") -> Step["ssl.SSLSocket | None"]:
        """Shake hands, unless the client speaks plain HTTP."""
        import ssl

        first = yield from self._attempt(self.socket.recv, 1, socket.MSG_PEEK, wait=EVENT_READ)
        if first != _TLS_HANDSHAKE:
            return None
        self._wants = {ssl.SSLWantReadError: EVENT_READ, ssl.SSLWantWriteError: EVENT_WRITE}
        secured = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.socket = secured
        yield from self._attempt(secured.do_handshake, wait=EVENT_READ)
        return secured

    def read_head(self) -> Step[bytes]:
        """The next request, up to its empty line."""
        most = self._limits.request_bytes
        searched = 0
        while not (end := END_OF_HEAD.search(self._received, searched, most)):
            if len(self._received) >= most:
                raise BadRequest(plain(431, f"A request may have {most} bytes at most."))
            searched = max(len(self._received) - 2, 0)
            self._received += yield from self._receive()
        head, self._received = self._received[: end.start()], self._received[end.end() :]
        return head

    def send(self, data: bytes) -> Step[None]:
        self.allow(self._limits.response_seconds)
        rest = memoryview(data)
        while rest:
            sent = yield from self._attempt(self.socket.send, rest, wait=EVENT_WRITE)
            rest = rest[sent:]

    def await_request(self) -> Step[None]:
        """Wait between requests. A client that sends many at once is served at a slow pace."""
        if self._received:
            yield from self.sleep_until(time.monotonic() + _PIPELINE_SECONDS)
        else:
            self.allow(self._limits.idle_seconds)
            yield EVENT_READ
        self.allow(self._limits.request_seconds)

    def sleep_until(self, deadline: float) -> Step[None]:
        """Wait for that time, or to be woken."""
        self.deadline = deadline
        with suppress(TimeoutError):
            yield ASLEEP

    def linger(self) -> Step[None]:
        """Let the client read a refusal. Closing on unread input would reset the connection."""
        self.allow(_LINGER_SECONDS)
        self.socket.shutdown(socket.SHUT_WR)
        while True:
            yield EVENT_READ
            yield from self._receive()

    def close(self, discard_unsent: bool) -> None:
        if discard_unsent:
            with suppress(OSError):
                self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET)
        self.socket.close()
