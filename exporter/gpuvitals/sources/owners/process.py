"""What procfs tells of one process. Any of its files may be missing."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpuvitals.model.tasks import Owner
from gpuvitals.model.text import clean
from gpuvitals.sources.owners.files import read_or_empty

_GENERATIONS = 8
_UID = re.compile(rb"^Uid:\s+(\d{1,10})", re.MULTILINE)
_NAME = re.compile(rb"^Name:\s(.*)", re.MULTILINE)
_PARENT = re.compile(rb"^PPid:\s+(\d{1,10})", re.MULTILINE)


class Answer(NamedTuple):
    """An owner, and whether asking again soon could give a better one."""

    owner: Owner
    final: bool = True


@dataclass(frozen=True, slots=True)
class Process:
    """The facts that the kernel gives without waiting for the process or for a disk."""

    pid: int
    folder: Path
    name: str
    started: int
    parent: int
    uid: int | None

    def label(self) -> str:
        """Names this run when nothing better does."""
        return f"{self.name}-{self.pid}"

    def arguments(self) -> list[bytes]:
        """The start of the command line. It can hold secrets, and reading it can hang."""
        return read_or_empty(self.folder / "cmdline", 4096).split(b"\0")

    def file_owners(self) -> set[int]:
        """Whose files count as this process's own: its real user's and its effective user's."""
        owners = set() if self.uid is None else {self.uid}
        with suppress(OSError):
            owners.add(self.folder.stat().st_uid)
        return owners

    def lineage(self) -> Iterator["Process"]:
        """This process, then its nearest ancestors."""
        process = self
        for _ in range(_GENERATIONS):
            yield process
            if process.parent <= 1:
                return
            parent = look_up(self.folder.parent, process.parent)
            if parent is None:
                return
            process = parent


def parse_stat(text: bytes) -> tuple[bytes, int, int]:
    """The name, parent and start time in a `stat` file; empty or 0 where it has none."""
    # The name can hold spaces and brackets, so the fields are counted from the last bracket.
    head, _, tail = text.rpartition(b")")
    fields = tail.split(maxsplit=20)

    def number(index: int) -> int:
        field = fields[index] if index < len(fields) else b""
        return int(field) if field.isdigit() and len(field) <= 20 else 0

    return head.partition(b"(")[2], number(1), number(19)


def start_time(stat_file: str | Path) -> int:
    """In clock ticks after boot; 0 when the process cannot be seen."""
    return parse_stat(read_or_empty(stat_file, 1024))[2]


def look_up(procfs: Path, pid: int) -> Process | None:
    """None when procfs has no such process."""
    folder = procfs / str(pid)
    stat_name, parent, started = parse_stat(read_or_empty(folder / "stat", 1024))
    status = read_or_empty(folder / "status", 1024)
    name = read_or_empty(folder / "comm", 256).removesuffix(b"\n") or stat_name
    if not name and (found := _NAME.search(status)):
        name = found[1]
    if not parent and (found := _PARENT.search(status)):
        parent = int(found[1])
    try:
        folder.stat()
    except OSError:
        if not started:
            return None
    uid = int(found[1]) if (found := _UID.search(status)) else None
    return Process(pid, folder, clean(name).strip() or "unknown", started, parent, uid)
