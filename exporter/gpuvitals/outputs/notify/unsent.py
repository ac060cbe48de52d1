"""The notifications that have not reached every URL. A file keeps them across a restart."""

import threading
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec
import structlog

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

    def __init__(self, folder: Path, destinations: Iterable[str]) -> None:
        self.saved = True  # whether the file has all that waits
        self._file, self._destinations = folder / "unsent.json", set(destinations)
        self._lock = threading.Lock()
        self._waiting: list[Waiting] = []
        try:
            self._waiting = msgspec.json.decode(self._file.read_bytes(), type=list[Waiting])
        except FileNotFoundError:
            return
        except (OSError, ValueError, msgspec.DecodeError) as error:
            log.warning("cannot read the unsent notifications", error=str(error))
        for each in self._waiting:
            each.before_restart = True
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
        try:
            write_whole(self._file, msgspec.json.encode(self._waiting), 0o600)
            self.saved = True
        except OSError as error:
            self.saved = False
            log.warning("cannot save the unsent notifications", error=str(error))
