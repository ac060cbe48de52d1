"""Asks many daemons at once. One that is silent, slow or wrong delays no other."""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import click

from gpuvitals.api.cluster import Answer
from gpuvitals.api.overview import NoAnswer
from gpuvitals.api.requests import Request
from gpuvitals.cli.cluster.names import fold, shown_names
from gpuvitals.cli.terminal import width
from gpuvitals.model.errors import NotFoundError, UserError
from gpuvitals.model.text import clean
from gpuvitals.platform.sockets import allow_many_connections

if TYPE_CHECKING:
    from gpuvitals.api.remote_daemon import RemoteDaemon

T = TypeVar("T")
K = TypeVar("K")

_TURNS = 50
_PATIENCE_SECONDS = 0.05
_PROGRESS_SECONDS = 0.5
_MAX_WAITED_FOR = 100  # with more, the progress line does not name them
_REPEATED = "is also listed under another name, and counts once"


class Turns:
    """Starts requests only as fast as we can read the answers.

    If all started at once, our own work would use up their time limits, and take much memory.
    """

    def __init__(self) -> None:
        self._connections = asyncio.Semaphore(allow_many_connections())
        self._turns = asyncio.Semaphore(_TURNS)

    async def run(self, ask: Callable[[], Coroutine[Any, Any, T]]) -> T:
        async with self._connections:
            async with self._turns:
                asking, busy = asyncio.create_task(ask()), True
                while busy and not asking.done():  # once we are idle, the turn goes to the next
                    before = time.process_time()
                    await asyncio.wait([asking], timeout=_PATIENCE_SECONDS)
                    busy = time.process_time() - before > _PATIENCE_SECONDS / 2
            return await asking


async def _show_progress(waiting: set[str], total: int, columns: int) -> None:
    try:
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            names = f" Waiting for {fold(waiting)}" if len(waiting) <= _MAX_WAITED_FOR else ""
            line = f"Asked {total - len(waiting)} of {total} machines.{names}"
            click.echo(f"\r{line:{columns}.{columns}}", nl=False, err=True)
    finally:
        click.echo(f"\r{'':{columns}}\r", nl=False, err=True)


def for_each(
    daemons: Sequence[RemoteDaemon], ask: Callable[[RemoteDaemon], Coroutine[Any, Any, T]]
) -> list[T]:
    """The results, in the daemons' order. A terminal shows the progress."""
    waiting = {daemon.name for daemon in daemons}

    async def one(turns: Turns, daemon: RemoteDaemon) -> T:
        result = await turns.run(lambda: ask(daemon))
        waiting.discard(daemon.name)
        return result

    async def every() -> list[T]:
        turns, columns = Turns(), width(err=True)
        progress = columns and asyncio.create_task(
            _show_progress(waiting, len(daemons), columns - 1)
        )
        results = await asyncio.gather(*(one(turns, daemon) for daemon in daemons))
        if progress:
            progress.cancel()
        return results

    return asyncio.run(every())


def alike(found: Iterable[tuple[str, K]]) -> dict[K, list[str]]:
    """The machines that have each thing. The commonest thing comes first."""
    groups: dict[K, dict[str, None]] = defaultdict(dict)
    for machine, thing in found:
        groups[thing][machine] = None
    return {thing: list(groups[thing]) for thing in sorted(groups, key=lambda t: -len(groups[t]))}


def folded(found: Iterable[tuple[str, str]]) -> Iterator[str]:
    """One line for each text, with the machines that have it."""
    return (f"{fold(names)}: {clean(text, 1000)}" for text, names in alike(found).items())


def reason(address: str, error: str) -> str:
    """Without the machine's name, so that equal errors fold."""
    return error.removeprefix(f"{address} ")


class NotFound(NoAnswer, frozen=True):
    """Most machines do not have the one task or card that was asked for. That is no error."""


class Answers(Generic[T]):
    """`documents` is by the name under which a machine is shown, and `errors` by its address.

    `repeated` are the addresses that led to a machine that is here under another one.
    """

    def __init__(self, machines: list[Answer[T] | NoAnswer], repeated: Sequence[str]) -> None:
        self.machines, self.repeated = machines, repeated
        self.errors = {m.url: reason(m.url, m.error) for m in machines if type(m) is NoAnswer}
        hosts = [getattr(getattr(m, "document", None), "hostname", "") for m in machines]
        urls = [machine.url for machine in machines]
        self.names = dict(zip(urls, shown_names(urls, hosts), strict=True))
        self.documents = {self.names[m.url]: m.document for m in machines if isinstance(m, Answer)}

    def remarks(self) -> list[str]:
        """Which machines are missing, and what the others say is missing from their answers."""
        found = self.documents.items()
        notes = ((name, note) for name, each in found for note in getattr(each, "notes", ()))
        return [*(f"Missing: {line}" for line in folded(self.errors.items())), *self.notes(notes)]

    def notes(self, by_machine: Iterable[tuple[str, str]]) -> Iterator[str]:
        repeated = ((url, _REPEATED) for url in self.repeated)
        return (f"Note: {line}" for line in folded([*repeated, *by_machine]))

    @property
    def exit_status(self) -> int:
        return 2 if self.errors else 0


class DuplicateNames:
    """Finds the names that lead to one machine. The first that has given a document stays."""

    def __init__(self) -> None:
        self.places: set[int] = set()  # of the names that do not stay
        self._kept: dict[object, tuple[bool, int]] = {}

    def add(self, place: int, daemon: RemoteDaemon, failed: bool) -> int | None:
        """Take a result. Return the place that it shows to be a duplicate, if any."""
        key, new = daemon.identity or daemon.place, (failed, place)
        self._kept[key], (_, other) = sorted((self._kept.get(key, new), new))
        if other == self._kept[key][1]:
            return None
        self.places.add(other)
        return other


def each_once(
    daemons: Sequence[RemoteDaemon], found: Sequence[T], failed: Callable[[T], bool]
) -> tuple[list[T], list[str]]:
    """One result for each machine, and the names that are left out."""
    duplicates = DuplicateNames()
    for place, (daemon, each) in enumerate(zip(daemons, found, strict=True)):
        duplicates.add(place, daemon, failed(each))
    kept = [each for place, each in enumerate(found) if place not in duplicates.places]
    return kept, [daemons[place].name for place in duplicates.places]


def ask_all(
    daemons: Sequence[RemoteDaemon],
    request: Request,
    kind: type[T],
    timeout: float,
    keep: Callable[[T], T] = lambda document: document,
) -> Answers[T]:
    """`keep` can drop a large part of each document as it comes."""

    async def ask(daemon: RemoteDaemon) -> Answer[T] | NoAnswer:
        try:
            return Answer(daemon.name, keep(await daemon.ask(request, kind, timeout)))
        except NotFoundError as error:
            return NotFound(daemon.name, str(error))
        except UserError as error:
            return NoAnswer(daemon.name, str(error))
        except UnicodeEncodeError as error:
            raise UserError(f"{clean(error.object)!r} is not valid UTF-8") from error

    found = for_each(daemons, ask)
    return Answers(*each_once(daemons, found, lambda each: type(each) is NoAnswer))
