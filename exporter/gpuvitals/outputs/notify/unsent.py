"""The notifications that have not reached every URL. A file keeps them across a restart."""

import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import structlog
from msgspec.structs import replace

from gpuvitals.outputs.notify.notifications import Notification
from gpuvitals.platform.whole_file import write_whole

log = structlog.get_logger()

_MAX_WAITING = 200


class Waiting(msgspec.Struct):
    machine: str
    notification: Notification
    time: float
    reached: set[str] = set()  # the ids of the destinations that have it
    before_restart: bool = False


class Unsent:
    """A URL that is new after a restart gets them too, since it may be the corrected one."""

    def __init__(self, destinations: Iterable[str]) -> None:
        self.file: Path | None = None
        self.saved = False  # whether the file has all that waits
        self._destinations = set(destinations)
        self._lock = threading.Lock()
        self._waiting: list[Waiting] = []

    def open(self, file: Path) -> None:
        """Take over what an earlier daemon has left, and save from now on."""
        left: list[Waiting] = []
        try:
            with suppress(FileNotFoundError):
                left = msgspec.json.decode(file.read_bytes(), type=list[Waiting])
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.warning("cannot read the unsent notifications", error=str(error))
        with self._lock:
            self._waiting[:0] = (replace(each, before_restart=True) for each in left)
            self.file = file
            self._save()

    def add(self, machine: str, new: Sequence[Notification]) -> None:
        with self._lock:
            self._waiting += (Waiting(machine, each, time.time()) for each in new)
            self._save()

    def waiting_for(self, destination: str) -> list[Waiting]:
        with self._lock:
            return [each for each in self._waiting if destination not in each.reached]

    def delivered(self, destination: str, batch: Iterable[Waiting]) -> None:
        with self._lock:
            for each in batch:
                each.reached.add(destination)
            self._save()

    def _save(self) -> None:
        left = [each for each in self._waiting if self._destinations - each.reached]
        self._waiting = left[-_MAX_WAITING:]
        if self.file is None:
            return
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)  # it may have been deleted
            write_whole(self.file, msgspec.json.encode(self._waiting), 0o600)
            self.saved = True
        except OSError as error:
            self.saved = False
            log.warning("cannot save the unsent notifications", error=str(error))
