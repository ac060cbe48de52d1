"""The kernel's messages from the journal, for users who may not read /dev/kmsg."""

import errno
import os
import re
import shutil
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from gpuvitals.faults.kernel_log.records import journal_record, json_fields
from gpuvitals.faults.kernel_log.streams import Device, Lines
from gpuvitals.platform.child import start_piped
from gpuvitals.platform.waiting import wait_readable

_MISSED_ID = "e9bf28e6e834481bb6f48f548ad13606"  # journald's "Missed N kernel messages"
_DATES_SECONDS = 5.0
_FIELDS = (
    "MESSAGE,MESSAGE_ID,SYSLOG_FACILITY,_TRANSPORT,"
    "_SOURCE_MONOTONIC_TIMESTAMP,_SOURCE_BOOTTIME_TIMESTAMP"
)


class Journal(Device):
    """A `journalctl` child that gives this boot's kernel messages as JSON."""

    def __init__(self, rootfs: Path, boot_id: str, follow: bool) -> None:
        program = shutil.which("journalctl")
        if program is None:
            raise OSError(errno.ENOENT, "journalctl is not installed")
        boot = boot_id.replace("-", "")
        command = [
            program,
            f"--boot={boot}" if re.fullmatch("[0-9a-f]{32}", boot) else "--boot",
            *("--output=json", f"--output-fields={_FIELDS}", "--all", "--no-pager", "--quiet"),
            *(["--follow", "--no-tail"] if follow else []),
            *([f"--root={rootfs}"] if rootfs != Path("/") else []),
            *("_TRANSPORT=kernel", "+", "_TRANSPORT=driver", f"MESSAGE_ID={_MISSED_ID}"),
        ]
        self._child = start_piped(command, {**os.environ, "SYSTEMD_COLORS": "0"})
        assert self._child.stdout
        super().__init__(self._child.stdout.fileno())

    def wait(self, seconds: float) -> None:
        """Wait until there is something to read."""
        wait_readable([self._descriptor], max(seconds, 0))

    def _at_end(self) -> bytes:
        raise OSError(errno.ECHILD, "journalctl has ended")

    def close(self) -> None:
        with self._child:
            self._child.kill()


def journal_dates(rootfs: Path, boot_id: str, first_stamp: int) -> dict[int, float]:
    """The dates of the kernel's records by their stamps, as far as the journal can be read."""
    dates, lines, stop = {}, Lines(), time.monotonic() + _DATES_SECONDS
    with suppress(OSError), closing(Journal(rootfs, boot_id, follow=False)) as journal:
        while (left := stop - time.monotonic()) > 0:
            journal.wait(left)
            for line in lines.add(journal.read()):
                record = journal_record(json_fields(line) or {})
                stamp = record.stamp or 0
                if record.from_kernel and record.time and stamp >= first_stamp:
                    dates[stamp] = record.time
    return dates


def missed_records(fields: dict[str, Any]) -> int:
    """How many records were overwritten, if this entry is journald's notice of that."""
    if fields.get("_TRANSPORT") != "driver" or fields.get("MESSAGE_ID") != _MISSED_ID:
        return 0
    count = re.search(r"[0-9]{1,15}", str(fields.get("MESSAGE")))
    return int(count[0]) if count else 0
