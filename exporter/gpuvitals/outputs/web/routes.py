"""What each path answers."""

import gzip
from asyncio import wrap_future
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple, cast
from urllib.parse import parse_qsl

import msgspec
import structlog

from gpuvitals.api.decoding import Failure
from gpuvitals.api.reports import AnyReport
from gpuvitals.engine.snapshot import Snapshot
from gpuvitals.model.errors import UserError
from gpuvitals.outputs import documents, metrics, page
from gpuvitals.outputs.access import Reader, seen_by
from gpuvitals.outputs.metrics.dcgm_fields import ALL_COUNTERS, Counters
from gpuvitals.outputs.queries import Queries, is_query, parse_query
from gpuvitals.outputs.worker import Worker
from gpuvitals.platform import outbox

log = structlog.get_logger()

_DOCUMENTS: dict[str, Callable[[Snapshot], msgspec.Struct]] = {
    "/api/v1/status": documents.status_document,
    "/api/v1/events": documents.events_document,
    "/api/v1/tasks": documents.tasks_document,
    "/api/v1/problems": documents.problems_document,
}
_JSON = {"Content-Type": "application/json"}
_TEXT = {"Content-Type": "text/plain; charset=utf-8"}
_REPORT_PAGE = page.HEADERS | {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; frame-ancestors 'none'"
    )
}
_PAGE = ("/", *(f"/{name}" for name in page.FILES))
_ONE_PACKET = 1400
_negotiate = lru_cache(maxsize=8)(metrics.negotiate)

_Content = tuple[dict[str, str], bytes]  # headers and body


class Response(NamedTuple):
    status: int
    headers: tuple[tuple[str, str], ...]
    body: bytes


class _Key(NamedTuple):
    path: str
    format: str
    compress: bool
    reader: Reader | None


def plain(status: int, text: str, *headers: tuple[str, str]) -> Response:
    """An answer of one line."""
    headers = (("Content-Type", "text/plain; charset=utf-8"), *headers)
    return Response(status, headers, f"{text}\n".encode(errors="replace"))


def _respond(path: str, content: Callable[[], _Content], compress: bool) -> Response:
    try:
        headers, body = content()
    except UserError as error:
        return Response(400, tuple(_JSON.items()), documents.encode(Failure.of(error)))
    except Exception:
        log.exception("cannot answer a request", path=path)
        return plain(500, "gpuvitals failed to write this answer. Its log says why.")
    if compress and len(body) > _ONE_PACKET:
        body = gzip.compress(body, compresslevel=1)
        headers = headers | {"Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
    return Response(200, tuple(headers.items()), body)


def _respond_when_there_is_room(respond: Callable[[], Response]) -> Response:
    response = respond()
    outbox.wait_for_room(response.body)
    return response


def _query(queries: Queries, name: str, query: str, reader: Reader | None) -> _Content:
    arguments = dict(parse_qsl(query, keep_blank_values=True))
    if name != "report" or (format := arguments.pop("format", "json")) == "json":
        return _JSON, queries.answer(parse_query(name, arguments), reader)
    from gpuvitals.outputs.reports.formats import FORMATS, render  # most daemons never need them
    from gpuvitals.outputs.reports.served import served_page

    if format not in FORMATS:
        raise UserError(f"format must be json, {', '.join(FORMATS)}")
    report = cast(AnyReport, queries.document(parse_query(name, arguments), reader))
    text = served_page(report) if format == "html" else render(report, format)
    return _REPORT_PAGE if format == "html" else _TEXT, f"{text}\n".encode()


class Routes:
    """Renders each path once for each snapshot and format, however many clients ask."""

    def __init__(
        self,
        snapshot: Callable[[], Snapshot],
        compat_dcgm: bool,
        queries: Queries | None = None,
        dcgm_counters: Counters = ALL_COUNTERS,
    ) -> None:
        self._snapshot, self._queries = snapshot, queries
        self._dcgm, self._counters = compat_dcgm, dcgm_counters
        self._page_worker, self._documents_worker = Worker(), Worker()
        self._cache: tuple[Snapshot, dict[_Key, Response]] | None = None
        self._encoded: dict[str, metrics.Encoded] = defaultdict(dict)  # by content type

    async def answer(
        self,
        path: str,
        accept: str,
        compress: bool,
        query: str = "",
        peer: str = "",
        reader: Reader | None = None,
    ) -> Response:
        if self._queries and is_query(name := path.removeprefix("/api/v1/"), bool(query)):
            content = partial(_query, self._queries, name, query, reader)
            call = partial(_respond_when_there_is_room, partial(_respond, path, content, compress))
            return await wrap_future(self._queries.worker.submit(call, peer))
        if path not in ("/metrics", *_DOCUMENTS, *_PAGE):
            return plain(404, "Not found. Try / or /metrics.")
        key = _Key(path, _negotiate(accept, compat_dcgm=self._dcgm), compress, reader)
        if path == "/metrics":
            return self._render(key)
        if cached := self._current()[1].get(key):
            return cached
        # No scrape may wait for a long document, or for the page's files on the disk.
        worker = self._page_worker if path in _PAGE else self._documents_worker
        return await wrap_future(worker.submit(partial(self._render, key), peer))

    def _current(self) -> tuple[Snapshot, dict[_Key, Response]]:
        snapshot, cache = self._snapshot(), self._cache
        if cache is None or cache[0] is not snapshot:
            cache = self._cache = snapshot, {}
        return cache

    def _render(self, key: _Key) -> Response:
        snapshot, answers = self._current()
        if key not in answers:
            answers[key] = _respond(key.path, partial(self._content, snapshot, key), key.compress)
        return answers[key]

    def _content(self, snapshot: Snapshot, key: _Key) -> _Content:
        path, format, _, reader = key
        snapshot = seen_by(reader, snapshot)
        if path == "/metrics":
            body = metrics.render(
                snapshot,
                compat_dcgm=self._dcgm,
                dcgm_counters=self._counters,
                content_type=format,
                encoded=self._encoded[format],
            )
            return {"Content-Type": format}, body
        if path in _DOCUMENTS:
            return _JSON, documents.encode(_DOCUMENTS[path](snapshot))
        if path == "/":
            return page.HEADERS, page.render(snapshot)
        return {"Content-Type": page.FILES[path[1:]]}, page.file(path[1:])
