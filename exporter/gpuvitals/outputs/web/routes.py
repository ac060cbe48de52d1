"""What each path answers."""

import zlib
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

import msgspec
import structlog

from gpuvitals.model.snapshot import Snapshot
from gpuvitals.outputs import documents, metrics, page
from gpuvitals.outputs.web.messages import Response, plain

log = structlog.get_logger()

PROBES = ("/-/healthy", "/-/ready")

_ONE_PACKET = 1400
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


class _Route(NamedTuple):
    headers: Mapping[str, str]
    render: Callable[[Snapshot], bytes]


def _json(document: Callable[[Snapshot], documents.Document]) -> _Route:
    return _Route(
        {"Content-Type": "application/json"},
        lambda snapshot: msgspec.json.encode(document(snapshot)),
    )


def _file(name: str) -> _Route:
    read = cache(partial(page.file, name))
    return _Route({"Content-Type": page.FILES[name]}, lambda _: read())


def _compressed(response: Response) -> Response:
    packer = zlib.compressobj(1, wbits=_GZIP_FORMAT)
    headers = {**response.headers, "Content-Encoding": "gzip", "Vary": "Accept-Encoding"}
    return Response(response.status, headers, packer.compress(response.body) + packer.flush())


class Routes:
    """Renders each path once for each snapshot, however many ask."""

    def __init__(
        self,
        snapshot: Callable[[], Snapshot],
        health: Callable[[], str],
        ready: Callable[[], bool],
        compat_dcgm: bool,
    ) -> None:
        self._snapshot, self._health, self._ready = snapshot, health, ready
        self._routes = {
            "/": _Route(page.HEADERS, page.render),
            "/metrics": _Route(
                {"Content-Type": metrics.CONTENT_TYPE},
                partial(metrics.render, compat_dcgm=compat_dcgm),
            ),
            "/api/v1/status": _json(documents.status_document),
            "/api/v1/events": _json(documents.events_document),
            "/api/v1/tasks": _json(documents.tasks_document),
            **{f"/{name}": _file(name) for name in page.FILES},
        }
        self._rendered_from: Snapshot | None = None
        self._rendered: dict[tuple[str, bool], Response] = {}

    def answer(self, path: str, gzip: bool) -> Response:
        if path == "/-/healthy":
            reason = self._health()
            return plain(503, reason) if reason else plain(200, "Healthy.")
        if path == "/-/ready":
            return plain(200, "Ready.") if self._ready() else plain(503, "Starting.")
        if path not in self._routes:
            return plain(404, "Not found. Try / or /metrics.")
        snapshot = self._snapshot()
        if snapshot is not self._rendered_from:
            self._rendered_from, self._rendered = snapshot, {}
        if (path, gzip) not in self._rendered:
            self._rendered[path, gzip] = self._render(path, snapshot, gzip)
        return self._rendered[path, gzip]

    def _render(self, path: str, snapshot: Snapshot, gzip: bool) -> Response:
        route = self._routes[path]
        try:
            response = Response(200, route.headers, route.render(snapshot))
        except Exception:
            log.exception("cannot answer a request", path=path)
            return plain(500, "gpuvitals failed to write this answer. Its log says why.")
        return _compressed(response) if gzip and len(response.body) > _ONE_PACKET else response
