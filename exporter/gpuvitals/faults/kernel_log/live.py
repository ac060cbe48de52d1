"""Follows this machine's kernel log, and reports each event once."""

import math
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from gpuvitals.faults.events import Event, LogBatch, LogCursor, LogSource, ProcessDeath
from gpuvitals.faults.kernel_log import streams
from gpuvitals.faults.kernel_log.assembler import Assembler, is_relevant
from gpuvitals.faults.kernel_log.deaths import parse_death
from gpuvitals.faults.kernel_log.journal import Journal, journal_dates, missed_records
from gpuvitals.faults.kernel_log.messages import MODULE_BANNER
from gpuvitals.faults.kernel_log.progress import Progress
from gpuvitals.faults.kernel_log.records import (
    Line,
    Record,
    journal_record,
    json_fields,
    kmsg_record,
)
from gpuvitals.model.clock import Timestamp
from gpuvitals.model.errors import UserError
from gpuvitals.model.host import Paths
from gpuvitals.platform import host_files, machine
from gpuvitals.platform.watch import FileWatch

_DEVICE = Paths().kmsg
_WORK_SECONDS = 0.015
_HOLD_SECONDS = 0.05  # for the further lines of a message
_POLL_SECONDS = 0.1  # only without inotify
_JOURNAL_START_SECONDS = 0.2
_SLEPT_SECONDS = 2.0  # the boot's time is known only to the second
_FIRST_RETRY, _LAST_RETRY = 1.0, 300.0
_NO_MESSAGES = "the journal shows this user no kernel messages"
_FIX = (
    "run as root or with CAP_SYSLOG, or join the group adm or systemd-journal; "
    "a container needs the device /dev/kmsg too"
)

OnMessage = Callable[[Record], None]


class KernelLog:
    """Follows /dev/kmsg, the journal where that is unreadable, or a file of the same records."""

    def __init__(
        self,
        paths: Paths,
        boot_id: str,
        cursor: LogCursor | None,
        *,
        follow: bool = True,
        device: Path = _DEVICE,
    ) -> None:
        """The journal is a fallback only for `device`, never for a path that the user chose."""
        self._is_default = paths.kmsg == device
        self.source: LogSource = "kmsg"
        self.up = False
        self.detail = ""
        self.on_message: OnMessage | None = None  # gets all that the kernel wrote
        self._paths, self._boot_id, self._follow = paths, boot_id, follow
        self._progress = Progress(boot_id, cursor)
        self._stream: streams.Device | streams.GrowingFile | None = None
        self._watch: FileWatch | None = None
        self._open_error = ""
        self._events: list[Event] = []
        self._deaths: list[ProcessDeath] = []
        self._loads: list[float] = []
        self._moved = False
        self._backlog_bytes: float = 0  # left of what the source held when it was opened
        self._boot_time: float | None = None
        self._dates: dict[int, float] = {}  # of the backlog, by stamp
        self._started = time.time()
        self._retry_seconds = _FIRST_RETRY
        self._retry_at = self._read_at = time.monotonic()
        self._flush_at = self._read_at + _HOLD_SECONDS
        self._more = True
        self._open(self._retry_at)
        if isinstance(self._stream, streams.GrowingFile):
            self._backlog_bytes = self._stream.size()
        if isinstance(self._stream, Journal):
            self._stream.wait(_JOURNAL_START_SECONDS)

    def fileno(self) -> int | None:
        """What to wait on. It may change with every read."""
        waitable = self._stream or self._watch
        return waitable.fileno() if waitable else None

    def deadline(self) -> float | None:
        """When to read even without input, on the monotonic clock."""
        due = []
        if self._more:
            due.append(self._read_at)
        if self._assembler.holding:
            due.append(self._flush_at)
        if self._watch and self.fileno() is None:
            due.append(self._read_at + _POLL_SECONDS)
        elif self._stream is None and self._watch is None:
            due.append(self._retry_at)
        return min(due, default=None)

    def read(self, now: Timestamp) -> LogBatch:
        """Take what has arrived, without waiting."""
        if self._stream is None and (self._watch or now.monotonic >= self._retry_at):
            self._open(now.monotonic)
        self._read_at = now.monotonic
        self._more = self._drain(now)
        if not self._more and self._assembler.holding and now.monotonic >= self._flush_at:
            self._events += self._assembler.flush()
            self._moved = True
        batch = LogBatch(
            tuple(self._events),
            self._progress.cursor(self.source) if self._moved else None,
            self._progress.dropped,
            tuple(self._loads),
            self._more,
            tuple(self._deaths),
        )
        self._events, self._deaths, self._loads = [], [], []
        self._moved, self._progress.dropped = False, 0
        return batch

    def read_to_end(self, timeout: float) -> Iterator[LogBatch]:
        """Yield all of a log that is not being followed."""
        stop = time.monotonic() + timeout
        while True:
            yield self.read(Timestamp(time.monotonic(), time.time()))
            if not self._more and not isinstance(self._stream, Journal):
                break
            if time.monotonic() > stop:
                raise UserError(f"reading the kernel log took more than {timeout:g} s")
            if isinstance(self._stream, Journal):
                self._stream.wait(stop - time.monotonic())
        if not self.up:
            raise UserError(self.detail)
        yield LogBatch(tuple(self._assembler.flush()))

    def close(self) -> None:
        self._close_stream()
        self._unwatch()
        self.up = False

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = None

    def _unwatch(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch = None

    def _open(self, now: float) -> None:
        self._lines = streams.Lines()
        self._backlog_bytes = 0
        self._progress.rewind()
        self.source = "kmsg"
        try:
            self._stream = self._open_kmsg()
            self.up, self.detail = True, ""
        except OSError as error:
            self._open_error = f"cannot read {self._paths.kmsg} ({error.strerror})"
            if self._is_default:
                self._open_journal(now)
            else:
                self._go_down(now, f"{self._open_error}: check --kmsg.path and who may read it")
        self._assembler = Assembler(self.source, memory=self._progress.state.memory)
        # The lines that name the cards may have left the kernel's ring long ago.
        for name in host_files.names(self._paths.procfs / "driver/nvidia/gpus"):
            self._assembler.memory.addresses.add_card(name.rpartition(".")[0])

    def _open_kmsg(self) -> streams.Device | streams.GrowingFile:
        path = self._paths.kmsg
        if (status := host_files.status(path)) and not stat.S_ISREG(status.st_mode):
            self._unwatch()
            self._backlog_bytes = math.inf if path.is_char_device() else 0
            return streams.open_special(path, status)
        if self._is_default:
            path.stat()  # raises if it is missing, so that the journal is tried
        self._watch = self._watch or FileWatch(path)
        return streams.GrowingFile(path, self._watch)

    def _open_journal(self, now: float) -> None:
        self._unwatch()
        try:
            self._stream = Journal(self._paths.rootfs, self._boot_id, self._follow)
        except OSError as error:
            self._go_down(now, f"{self._open_error}, and {error.strerror}: {_FIX}")
        else:
            self.source = "journal"
            self.up, self.detail = False, f"{self._open_error}, and {_NO_MESSAGES}: {_FIX}"

    def _go_down(self, now: float, detail: str) -> None:
        self.up, self.detail = False, detail
        if now - self._retry_at > _LAST_RETRY:
            self._retry_seconds = _FIRST_RETRY
        self._retry_at = now + self._retry_seconds
        self._retry_seconds = min(2 * self._retry_seconds, _LAST_RETRY)

    def _drain(self, now: Timestamp) -> bool:
        """Read until there is no more or the time is up, and tell whether there may be more."""
        stop = time.monotonic() + _WORK_SECONDS
        while self._stream:
            if time.monotonic() > stop:
                return True
            try:
                data = self._stream.read()
            except streams.Rewound:
                self._close_stream()
                self._open(now.monotonic)
                continue
            except OSError as error:
                self._lose_stream(now.monotonic, error)
                break
            ended = not (data or self._follow or self.source == "journal")
            for line in self._lines.add(b"\n" if ended else data):
                self._take(line, now)
                self._backlog_bytes -= len(line) + 1
            if not data:
                self._backlog_bytes, self._dates = 0, {}
                break
        return False

    def _lose_stream(self, now: float, error: OSError) -> None:
        self._close_stream()
        self._unwatch()
        if self.source == "kmsg":
            self._go_down(now, f"cannot read {self._paths.kmsg} any more ({error.strerror})")
        elif self._follow:
            self._go_down(now, self.detail or "journalctl has ended, and will be started again")

    def _take(self, line: bytes, now: Timestamp) -> None:
        record = self._from_journal(line) if self.source == "journal" else kmsg_record(line)
        if record is None:
            return
        if self.on_message and record.from_kernel:
            self.on_message(record)
        death = parse_death(record.text)
        relevant = record.from_kernel and (death is not None or is_relevant(record.text))
        new = self._progress.advance(record, relevant)
        self._moved = True
        if self._progress.skipping:  # a message held before a restart may still get more lines
            self._flush_at = now.monotonic + _HOLD_SECONDS
        if not new:
            return
        # Keep times in order, so that they show whether an event came before a module load.
        when = max([self._date(record, now), *self._loads[-1:]])
        if death:
            self._deaths.append(replace(death, time=when))
            return
        if record.text.startswith(MODULE_BANNER):
            self._events += self._assembler.flush()
            earlier = [math.nextafter(event.time or 0, math.inf) for event in self._events[-1:]]
            self._loads.append(max([when, *earlier]))
        uptime = None if record.stamp is None else record.stamp / 1e6
        held = self._assembler.memory.held
        self._events += self._assembler.feed(Line(record.text, when, uptime, uptime))
        if self._assembler.memory.held is not held:
            self._flush_at = now.monotonic + _HOLD_SECONDS

    def _from_journal(self, line: bytes) -> Record | None:
        fields = json_fields(line)
        if fields is None:
            return None
        record, progress = journal_record(fields), self._progress
        if missed := missed_records(fields):
            since = progress.state.missed_at if progress.resumed else self._started
            if progress.caught_up and (record.time or 0) > max(since, progress.state.missed_at):
                progress.dropped += missed
            progress.state.missed_at = max(progress.state.missed_at, record.time or 0)
            self._moved = True
            return None
        self.up, self.detail = True, ""
        return record

    def _date(self, record: Record, now: Timestamp) -> float:
        if self.source == "journal":
            return min(record.time or now.wall, now.wall)
        state, stamp = self._progress.state, record.stamp or 0
        uptime = stamp / 1e6
        if self._backlog_bytes <= 0:
            # The kernel's clock drifts, and stops during sleep, so update its offset.
            if type(self._stream) is streams.Device:
                state.boot_time = now.wall - uptime
            return now.wall
        if self._boot_time is None:
            if_never_slept = now.wall - now.monotonic
            booted = machine.boot_time(self._paths.procfs) or if_never_slept
            self._boot_time = state.boot_time or booted
            # The kernel does not log how long each sleep was. Only the journal knows.
            if self._is_default and if_never_slept - booted > _SLEPT_SECONDS:
                self._dates = journal_dates(self._paths.rootfs, self._boot_id, stamp)
        if stamp in self._dates:
            self._boot_time = self._dates[stamp] - uptime
        return min(self._boot_time + uptime, now.wall)


def boot_batches(
    paths: Paths, timeout: float, on_message: OnMessage | None = None
) -> Iterator[LogBatch]:
    """Read this boot's log to its end. Raises UserError when no log can be read in time."""
    with closing(KernelLog(paths, machine.boot_id(paths), None, follow=False)) as log:
        log.on_message = on_message
        yield from log.read_to_end(timeout)


def boot_log(paths: Paths, timeout: float, on_message: OnMessage | None = None) -> LogBatch:
    """The events and module loads of this boot."""
    batches = list(boot_batches(paths, timeout, on_message))
    return LogBatch(
        events=tuple(event for batch in batches for event in batch.events),
        module_loads=tuple(load for batch in batches for load in batch.module_loads),
    )
