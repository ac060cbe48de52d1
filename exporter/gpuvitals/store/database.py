"""One SQLite file: its schema, and reading and writing it."""

import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from gpuvitals.model.events import Event
from gpuvitals.model.state import State
from gpuvitals.model.tasks import Task
from gpuvitals.store import tasks

VERSION = 1

_SCHEMA = f"""
BEGIN;
CREATE TABLE IF NOT EXISTS state (id INTEGER PRIMARY KEY CHECK (id = 1), state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS events (number INTEGER PRIMARY KEY, event TEXT NOT NULL);
{tasks.SCHEMA}
PRAGMA user_version = {VERSION};
COMMIT;
"""
_MAGIC = b"SQLite format 3\0"
_VERSION_IN_HEADER = slice(60, 64)


class NewerError(Exception):
    """The file is of a later format than this program knows."""


class CorruptError(Exception):
    """The file is damaged, or no database of ours."""


@dataclass(slots=True)
class Contents:
    state: State = field(default_factory=State)
    events: dict[int, Event] = field(default_factory=dict)
    tasks: list[Task] = field(default_factory=list)


def is_damage(error: sqlite3.Error) -> bool:
    """A full disk, a lock or a permission is an OperationalError, and passes."""
    return not isinstance(error, sqlite3.OperationalError) or str(error).startswith("no such ")


def _refuse_newer(version: int) -> None:
    if version > VERSION:
        raise NewerError(f"it has format {version}, and this gpuvitals knows only up to {VERSION}")


def _contents(connection: sqlite3.Connection, now: float) -> Contents:
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    _refuse_newer(version)
    if (verdict := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise CorruptError(verdict)
    if not version:
        return Contents()
    found = Contents(tasks=tasks.load(connection, now))
    for (text,) in connection.execute("SELECT CAST(state AS BLOB) FROM state"):
        found.state = msgspec.json.decode(text, type=State)
    for number, text in connection.execute("SELECT number, CAST(event AS BLOB) FROM events"):
        with suppress(msgspec.DecodeError, UnicodeDecodeError):  # one row must not cost the rest
            found.events[number] = msgspec.json.decode(text, type=Event)
    return found


def read(path: Path, now: float) -> Contents:
    """All that is stored. The file is not changed, and its folder may be read-only."""
    try:
        with path.open("rb") as file:
            header = file.read(100)
    except (FileNotFoundError, NotADirectoryError):
        return Contents()
    if header.startswith(_MAGIC):
        _refuse_newer(int.from_bytes(header[_VERSION_IN_HEADER], "big", signed=True))
    # Without a write-ahead log the file is whole, and SQLite need not make one to read it.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with closing(
            sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", timeout=1, uri=True)
        ) as connection:
            connection.execute("BEGIN")
            return _contents(connection, now)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptError(str(error)) from error
    except sqlite3.Error as error:
        if is_damage(error):
            raise CorruptError(str(error)) from error
        raise


class Writer:
    """The one connection that writes."""

    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.touch(0o600)
        self._connection = sqlite3.connect(path, timeout=0.2)
        self._written: dict[int, Event] | None = None
        try:
            self._connection.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 1048576;"
                f"PRAGMA wal_autocheckpoint = 256; PRAGMA cache_size = -512; {_SCHEMA}"
            )
        except sqlite3.Error:
            self.close()
            raise

    def write(
        self,
        state: State,
        events: Mapping[int, Event],
        changed: Iterable[Task],
        now: float,
        durable: bool,
    ) -> None:
        """One transaction. It survives a kill, and if `durable` a power cut."""
        connection, written = self._connection, self._written or {}
        connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        with connection:
            connection.execute("INSERT OR REPLACE INTO state VALUES (1, ?)", (_json(state),))
            if self._written is None:
                connection.execute("DELETE FROM events")
            gone = [(number,) for number in written.keys() - events.keys()]
            connection.executemany("DELETE FROM events WHERE number = ?", gone)
            new = [(n, _json(event)) for n, event in events.items() if written.get(n) is not event]
            connection.executemany("INSERT OR REPLACE INTO events VALUES (?, ?)", new)
            tasks.save(connection, changed, now)
        self._written = dict(events)

    def close(self) -> None:
        self._connection.close()


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
