"""What the health check remembers within one boot, and the scripts' locks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from gpuvitals.platform.clock import uptime
from gpuvitals.platform.files import lock_file, lock_folder
from gpuvitals.platform.whole_file import write_whole


class Notes(msgspec.Struct):
    """Times are seconds since the boot."""

    boot: str
    checked: bool = False  # a health check has run in this boot
    since: dict[str, float] = {}  # how long the daemon has been `clear` or `dead`
    repaired: dict[str, float] = {}  # by card

    def observe(self, state: str) -> float:
        """How long this has been the daemon's state."""
        self.since = {state: self.since.get(state, now := uptime())}
        return now - self.since[state]


class Folder:
    """Only root may enter it, or any user could hold the locks."""

    def __init__(self, job_files: Path) -> None:
        self._path = job_files / ".slurm"
        self._path.mkdir(0o700, parents=True, exist_ok=True)

    def load(self, boot: str) -> Notes:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            notes = msgspec.json.decode((self._path / "notes.json").read_bytes(), type=Notes)
            if notes.boot == boot:
                return notes
        return Notes(boot)

    def save(self, notes: Notes) -> None:
        write_whole(self._path / "notes.json", msgspec.json.encode(notes), 0o600)

    @contextmanager
    def changing_node(self) -> Iterator[None]:
        """Prologs, epilogs and the health check take turns to read and write the reason."""
        with (self._path / "lock").open("a") as file:
            lock_file(file.fileno())
            yield

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Raises BlockingIOError while an earlier health check still tests or repairs."""
        descriptor = lock_folder(self._path)
        try:
            yield
        finally:
            os.close(descriptor)
