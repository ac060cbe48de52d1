"""Requests to another machine's daemon, over HTTP. No message here shows a password.

Each request has its own connection and its own deadline. So many daemons can be asked at once with
`asyncio.gather`, and a slow one delays no other.
"""

import asyncio
import base64
import logging
import re
import socket
import ssl
import threading
import time
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

import msgspec
from tornado.http1connection import HTTP1Connection, HTTP1ConnectionParameters
from tornado.httputil import HTTPHeaders, HTTPMessageDelegate, RequestStartLine
from tornado.iostream import StreamBufferFullError, StreamClosedError
from tornado.netutil import Resolver
from tornado.tcpclient import TCPClient

from gpuvitals.api.decoding import BadAnswerError, Failure, decode
from gpuvitals.api.overview import Overview, overview_of
from gpuvitals.api.requests import DAEMON_HEADER, Request, StatusRequest, TasksRequest
from gpuvitals.api.status import Status
from gpuvitals.api.tasks import Tasks
from gpuvitals.model.errors import UserError
from gpuvitals.platform.tls import client_context

T = TypeVar("T")

DEFAULT_PORT = 9847
_MAX_BYTES = 64 << 20
_REFUSALS = {
    401: "needs a valid user and password: give USER@HOST in --url, and --url.password-file",
    403: "refuses: on loopback, or with --web.metrics-only, the daemon answers only to `localhost`",
    404: "has no such route: it is too old, or is not gpuvitals",
}

# Each failure becomes a UserError, so tornado must not print it too.
logging.getLogger("tornado").addHandler(logging.NullHandler())


class _ThreadResolver(Resolver):
    """Uses one thread for each lookup, so a slow lookup delays neither another nor the exit."""

    async def resolve(self, host: str, port: int, family: int = 0) -> list[tuple[int, Any]]:
        with suppress(OSError):  # an IP address needs no lookup
            known = socket.getaddrinfo(
                host, port, family, socket.SOCK_STREAM, 0, socket.AI_NUMERICHOST
            )
            return [(kind, address) for kind, *_, address in known]
        found: Future[list[Any]] = Future()

        def look_up() -> None:
            try:
                found.set_result(socket.getaddrinfo(host, port, family, socket.SOCK_STREAM))
            except OSError as error:
                found.set_exception(error)

        found.set_running_or_notify_cancel()  # after this, a timeout cannot cancel it
        threading.Thread(target=look_up, name="lookup", daemon=True).start()
        return [(kind, address) for kind, *_, address in await asyncio.wrap_future(found)]


class _Answer(HTTPMessageDelegate):
    def __init__(self) -> None:
        self.status, self.body, self.complete = 0, bytearray(), False
        self.identity = ""

    def headers_received(self, start_line: Any, headers: HTTPHeaders) -> None:
        self.status, self.identity = start_line.code, headers.get(DAEMON_HEADER, "")

    def data_received(self, chunk: bytes) -> None:
        self.body.extend(chunk)
        if len(self.body) > _MAX_BYTES:
            raise StreamBufferFullError  # tornado then closes the connection

    def finish(self) -> None:
        self.complete = True


def tls_context(ca: Path | None, certificate: Path | None, key: Path | None) -> ssl.SSLContext:
    """Trusts `ca`, or else the system's authorities."""
    try:
        context = client_context(ca)
    except OSError as error:
        raise UserError(f"{ca} is not a certificate in PEM format") from error
    if key and not certificate:
        raise UserError("--url.key-file needs --url.cert-file")
    if certificate:
        try:
            context.load_cert_chain(certificate, key, password="")
        except OSError as error:
            files = f"{certificate} and {key}" if key else certificate
            raise UserError(
                f"{files}: expected a certificate and its key in PEM format, with no passphrase"
            ) from error
    return context


def split_url(url: str) -> tuple[SplitResult, str, int | None]:
    """With the host in ASCII, and the port unless it is the scheme's own."""
    bare = "://" not in url
    try:
        parts = urlsplit(f"http://{url.strip()}" if bare else url.strip())
        port = parts.port or (DEFAULT_PORT if bare else None)
        host = (parts.hostname or "").encode("idna").decode()
        valid = parts.scheme in ("http", "https") and re.fullmatch(r"[\w.:%-]+", host)
    except ValueError:
        valid = False
    if not valid or "@" in parts.path + parts.query + parts.fragment:
        raise UserError(
            "--url must be HOST, HOST:PORT or http[s]://[USER[:PASSWORD]@]HOST:PORT, "
            "with / ? # in a password written as %2F %3F %23"
        )
    return parts, host, port


class RemoteDaemon:
    """`url` is `HOST`, `HOST:PORT` or `http[s]://[USER[:PASSWORD]@]HOST[:PORT][/PREFIX]`."""

    def __init__(self, url: str, tls: ssl.SSLContext | None = None, password: str = "") -> None:
        parts, host, port = split_url(url)
        self._secure = parts.scheme == "https"
        self._tls = (tls or client_context(None)) if self._secure else None
        self._host, self._port = host, port or (443 if self._secure else 80)
        address = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
        prefix = quote(parts.path.rstrip("/").removesuffix("/metrics"), safe="/%")
        self._api = f"{prefix}/api/v1"
        self.name = parts.netloc.rpartition("@")[2] + prefix
        self.place = host, self._port, prefix  # the same however the URL is written
        self.identity = ""  # from its last answer: the same under each of the machine's names
        self._headers = {"Host": address, "Connection": "close"}
        if parts.username:
            login = f"{unquote(parts.username)}:{unquote(parts.password or '') or password}"
            encoded = base64.b64encode(login.encode(errors="surrogateescape")).decode()
            self._headers["Authorization"] = f"Basic {encoded}"

    async def ask(self, request: Request, kind: type[T], timeout: float) -> T:
        """The whole exchange ends within `timeout`. It follows no redirect, and uses no proxy."""
        fields = msgspec.to_builtins(request)
        path = f"{self._api}/{fields.pop('command')}?{urlencode(fields)}".removesuffix("?")
        status, body = await self._get(path, timeout)
        if status == 200:
            return decode(body, kind, self.name)
        try:
            with suppress(BadAnswerError):
                decode(body, Failure, self.name)  # raises the daemon's own message, if it sent one
        except UserError as error:
            if self.identity:
                raise
            raise UserError(f"{self.name} runs an older gpuvitals, which says: {error}") from error
        hint = ": try https://" if status == 400 and not self._secure else ""
        other = f"answers with HTTP status {status}{hint}"
        raise UserError(f"{self.name} {_REFUSALS.get(status, other)}")

    async def overview(self, timeout: float) -> Overview:
        deadline = time.monotonic() + timeout
        status = await self.ask(StatusRequest(), Status, timeout)
        tasks = await self.ask(TasksRequest(), Tasks, max(deadline - time.monotonic(), 0.01))
        return overview_of(status, tasks, daemon=True, url=self.name)

    async def _get(self, path: str, timeout: float) -> tuple[int, bytes]:
        answer = _Answer()
        try:
            await asyncio.wait_for(self._exchange(path, answer, timeout), timeout)
        except Exception as error:  # tornado passes on whatever the exchange raised
            cause = getattr(error, "real_error", None) or error
            cause = StreamBufferFullError() if len(answer.body) > _MAX_BYTES else cause
            raise UserError(f"{self.name} {self._failure(cause)}") from error
        self.identity = answer.identity
        return answer.status, bytes(answer.body)

    async def _exchange(self, path: str, answer: _Answer, timeout: float) -> None:
        """Not tornado's HTTP client: before 6.6 it waits for its timeout after a bad first line."""
        stream = await TCPClient(_ThreadResolver()).connect(
            self._host,
            self._port,
            ssl_options=self._tls,
            max_buffer_size=_MAX_BYTES,
            timeout=timeout,
        )
        # tornado's own limit for the body does not say why it closes.
        limits = HTTP1ConnectionParameters(no_keep_alive=True, max_body_size=1 << 62)
        with closing(stream):
            connection = HTTP1Connection(stream, True, limits)
            request = RequestStartLine("GET", path, "HTTP/1.1")
            connection.write_headers(request, HTTPHeaders(self._headers))
            connection.finish()
            await connection.read_response(answer)
        if not answer.complete:
            raise StreamClosedError(stream.error)

    def _failure(self, error: Exception) -> str:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"is not trusted ({error.verify_message.rstrip('.')}): see --url.ca-file"
        if isinstance(error, asyncio.TimeoutError | TimeoutError):
            return "does not answer in time"
        if isinstance(error, StreamBufferFullError):
            return f"answers with over {_MAX_BYTES >> 20} MiB"
        if isinstance(
            error, StreamClosedError | ssl.SSLError | ConnectionResetError | BrokenPipeError
        ):
            hint = "it may need http://, or --url.cert-file" if self._secure else "try https://"
            return f"closed the connection, or does not speak HTTP: {hint}"
        if isinstance(error, ConnectionRefusedError):  # on Windows, tornado has no text for it
            return "does not answer: Connection refused"
        if isinstance(error, OSError):
            return f"does not answer: {error.strerror or error}"
        return "does not speak HTTP"
