"""Many machines behind one port on loopback, each under a path of its own."""

import asyncio
import threading
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import msgspec

from gpuvitals.api.decoding import Failure
from gpuvitals.api.requests import DAEMON_HEADER
from gpuvitals.cli.main import cli
from gpuvitals.model.errors import UserError
from gpuvitals.outputs import documents
from gpuvitals.outputs.queries import Queries, parse_query
from gpuvitals.store.archive import Archive
from tests.support.engine import Node
from tests.support.jobs import Workstation

SILENT = None


def _answer(machine, route, query):
    if isinstance(machine, bytes):
        return 400 if machine.startswith(b'{"error"') else 200, machine
    snapshot = getattr(machine, "snapshot", machine)
    if route in ("status", "tasks") and not query:
        return 200, documents.encode(getattr(documents, f"{route}_document")(snapshot))
    queries = Queries(lambda: snapshot, Archive(machine.folder))
    try:
        return 200, queries.answer(parse_query(route, dict(parse_qsl(query))))
    except UserError as error:
        return 400, msgspec.json.encode(Failure.of(error))


@contextmanager
def nodes(folder, names, make=Node, **settings):
    """Nodes with a store, by their host names."""
    with ExitStack() as stack:
        found = {}
        for name in names:
            arguments = [folder / name] if make is Workstation else []
            node = found[name] = make(*arguments, folder=folder / name / "state", **settings)
            stack.callback(node.stop)
            node.machine = replace(node.machine, hostname=name)
            node.restart()
        yield found


@contextmanager
def cluster(machines):
    """By name: a snapshot, a stored Node, the bytes of every answer, or SILENT.

    Gives the start of their URLs.
    """

    async def serve(reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            url = urlsplit((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
            _, name, _, _, route = url.path.split("/")
            if machines[name] is SILENT:
                await reader.read()
            else:
                status, body = _answer(machines[name], route, url.query)
                identity = "" if isinstance(machines[name], bytes) else name
                head = f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n"
                head += f"{DAEMON_HEADER}: {identity}\r\n\r\n"
                writer.write(head.encode() + body)
                await writer.drain()
        writer.close()

    async def main():
        async with await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096) as server:
            started.append((server.sockets[0].getsockname()[1], asyncio.get_running_loop()))
            ready.set()
            await closing.wait()

    started, ready, closing = [], threading.Event(), asyncio.Event()
    thread = threading.Thread(target=lambda: asyncio.run(main()))
    thread.start()
    ready.wait()
    [(port, loop)] = started
    try:
        yield f"127.0.0.1:{port}/"
    finally:
        loop.call_soon_threadsafe(closing.set)
        thread.join()


def run(capsys, *words):
    """The exit status, the output and the errors of a command, in this process."""
    status = cli.main(list(map(str, words)), standalone_mode=False)
    return status, *capsys.readouterr()
