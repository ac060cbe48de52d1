"""As much of HTTP/1.1 as a server of GET and HEAD needs.

http.server would cost a thread for each connection and a mail parser for each request.
"""

import re
import time
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple

END_OF_HEAD = re.compile(rb"\n\r?\n")

_REQUEST_LINE = re.compile(r"([A-Z-]+) (?:https?://([^/?\s]+))?([^?\s]*)\S* HTTP/1\.([01])\r?")
_FIELD = re.compile(r"([\w!#$%&'*+.^`|~-]+):([^\r\0]*)\r?", re.ASCII)
_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(?:\.0*)?\s*(?:,|$))", re.IGNORECASE)
_ALWAYS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Request(NamedTuple):
    method: str
    path: str
    headers: Mapping[str, str]  # by lower-case name
    keep_alive: bool

    @property
    def accepts_gzip(self) -> bool:
        return bool(_GZIP.search(self.headers.get("accept-encoding", "")))


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class BadRequest(Exception):
    """A request after which the connection cannot go on."""

    def __init__(self, response: Response) -> None:
        super().__init__(response.status)
        self.response = response


def plain(status: int, text: str, headers: Mapping[str, str] | None = None) -> Response:
    """An answer of one line."""
    fields = {"Content-Type": "text/plain; charset=utf-8", **(headers or {})}
    return Response(status, fields, f"{text}\n".encode(errors="replace"))


def parse(head: bytes) -> Request:
    """Read a request's line and headers."""
    first, *lines = head.decode("latin-1").lstrip("\r\n").split("\n")
    start = _REQUEST_LINE.fullmatch(first)
    if not start:
        raise BadRequest(plain(400, "This is not an HTTP/1.1 request."))
    method, authority, path, minor = start.groups()
    headers: dict[str, str] = {}
    for line in lines:
        field = _FIELD.fullmatch(line)
        if not field:
            raise BadRequest(plain(400, "A header is malformed."))
        name, value = field[1].lower(), field[2].strip(" \t")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    if authority:
        headers["host"] = authority
    if minor == "1" and "host" not in headers:
        raise BadRequest(plain(400, "The Host header is missing."))
    if method not in ("GET", "HEAD"):
        raise BadRequest(plain(405, "This server is read-only.", {"Allow": "GET, HEAD"}))
    if "transfer-encoding" in headers or headers.get("content-length", "0") != "0":
        raise BadRequest(plain(413, "A request may not have a body."))
    wish = headers.get("connection", "").lower()
    keep_alive = "close" not in wish if minor == "1" else "keep-alive" in wish
    return Request(method, path or "/", headers, keep_alive)


def head_of(response: Response, configured: Mapping[str, str], keep_alive: bool) -> bytes:
    """A response's status line and headers."""
    # asctime's names are English in every locale, unlike strftime's.
    weekday, month, day, clock, year = time.asctime(time.gmtime()).split()
    fields = "".join(
        f"{name}: {value}\r\n"
        for headers in (_ALWAYS | dict(configured), response.headers)
        for name, value in headers.items()
    )
    return (
        f"HTTP/1.1 {response.status} {HTTPStatus(response.status).phrase}\r\n"
        f"Date: {weekday}, {day:0>2} {month} {year} {clock} GMT\r\n"
        f"Connection: {'keep-alive' if keep_alive else 'close'}\r\n"
        f"Content-Length: {len(response.body)}\r\n{fields}\r\n"
    ).encode()
