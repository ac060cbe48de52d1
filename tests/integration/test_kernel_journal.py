"""The journal as a source, with the real journalctl on a private journal."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from gpuvitals.faults.kernel_log.live import KernelLog
from gpuvitals.model.clock import Timestamp
from gpuvitals.model.host import Paths
from tests.support.kernel_log import (
    BOOT,
    MISMATCH,
    STORY,
    STORY_EVENTS,
    codes,
    events_of,
    follow,
    last_cursor,
    record,
    scan,
    take,
    xid,
)
from tests.support.programs import GPUVITALS, need, unavailable, wait_for

MACHINE = "11111111222233334444555555555555"
MISSED = {"_TRANSPORT": "driver", "MESSAGE_ID": "e9bf28e6e834481bb6f48f548ad13606"}


class PrivateJournal:
    """A root folder with a journal in it, and a /dev/kmsg that is not there."""

    def __init__(self, root):
        need("journalctl")
        self._writer = need("systemd-journal-remote", "/usr/lib/systemd/systemd-journal-remote")
        self.paths = Paths(rootfs=root, kmsg=root / "kmsg")
        self.folder = root / "var/log/journal" / MACHINE
        self.folder.mkdir(parents=True)
        (root / "etc").mkdir()
        (root / "etc/machine-id").write_text(MACHINE + "\n")
        self._entries, self.began = 0, int(time.time()) - 100

    def write(self, texts, stamps=None, **fields):
        export = b""
        for n, text in enumerate(texts):
            self._entries += 1
            entry = {
                "__REALTIME_TIMESTAMP": self.began * 10**6 + self._entries,
                "__MONOTONIC_TIMESTAMP": self._entries,
                "_BOOT_ID": BOOT.replace("-", ""),
                "_HOSTNAME": "box",
                "_TRANSPORT": "kernel",
                "SYSLOG_FACILITY": 0,
                "SYSLOG_IDENTIFIER": "kernel",
                "_SOURCE_MONOTONIC_TIMESTAMP": stamps[n] if stamps else self._entries,
            } | fields
            export += "".join(f"{key}={value}\n" for key, value in entry.items()).encode()
            export += b"MESSAGE\n" + len(text.encode()).to_bytes(8, "little")
            export += text.encode() + b"\n\n"
        command = [self._writer, "--split-mode=none", f"--output={self.folder}/system.journal", "-"]
        subprocess.run(command, input=export, check=True, capture_output=True)

    def open(self, cursor=None):
        return closing(KernelLog(self.paths, BOOT, cursor, device=self.paths.kmsg))


@pytest.fixture
def journal(tmp_path):
    return PrivateJournal(tmp_path)


def until_xid(log, code):
    return follow(log, lambda batches: ("xid", code) in codes(events_of(batches)))


def test_backlog_and_news_of_this_boot_from_the_kernel_only(journal):
    journal.write([xid(48)], _BOOT_ID="f" * 32)
    journal.write([xid(48)], SYSLOG_FACILITY=1)
    journal.write([xid(48)], _TRANSPORT="syslog")
    journal.write(STORY)
    with journal.open() as log:
        events = take(log, len(STORY_EVENTS))
        assert (log.up, log.source, log.detail, log.deadline()) == (True, "journal", "", None)
        assert codes(events) == STORY_EVENTS
        assert int(events[0].time) == journal.began
        journal.write([xid(13, name="a\x01")])
        assert [(e.code, e.process) for e in take(log, 1)] == [(13, "a\ufffd")]


def test_a_journal_without_kernel_messages_is_down_until_one_comes(journal):
    journal.write(["hello"], _TRANSPORT="syslog")
    with journal.open() as log:
        follow(log, len)
        assert not log.up
        assert "no kernel messages" in log.detail
        assert "adm" in log.detail
        journal.write([xid()])
        assert codes(take(log, 1)) == [("xid", 31)]
        assert log.up


@pytest.mark.parametrize(
    "stamps",
    [[7] * len(STORY), [100 + n + (3, -3, 0)[n % 3] for n in range(len(STORY))]],
    ids=["stamps tie", "stamps are out of order"],
)
def test_a_change_of_source_at_any_record_loses_and_repeats_nothing(journal, stamps):
    ring = [record(n, text, stamps[n]) for n, text in enumerate(STORY)]
    journal.write(STORY, stamps)
    for cut in range(len(STORY) - 1):
        journal.paths.kmsg.write_bytes(b"".join(ring[:cut]))
        with journal.open() as log:
            batches = [log.read(Timestamp(0, 0))]
            while batches[-1].more:
                batches.append(log.read(Timestamp(0, 0)))
        journal.paths.kmsg.unlink()
        with journal.open(last_cursor(batches)) as log:
            batches += until_xid(log, 43)
        journal.paths.kmsg.write_bytes(b"".join(ring) + record(len(ring), xid(13), max(stamps)))
        with journal.open(last_cursor(batches)) as log:
            batches += until_xid(log, 13)
        events = events_of(batches)
        assert codes(events) == [*STORY_EVENTS, ("xid", 13)], cut
        assert [event.position for event in events] == list(range(1, len(events) + 1))
        assert sum(len(batch.module_loads) for batch in batches) == 2


def test_old_records_of_a_machine_that_has_slept_get_the_journals_dates(journal):
    """The kernel's clock stood still in two nights. The journal lacks the last record."""
    booted, night, root = journal.began - 100_000, 30_000, journal.paths.rootfs
    (root / "stat").write_text(f"btime {booted}\n")
    stamps = [seconds * 10**6 for seconds in (10, 20, 30, 40)]
    dates = [booted + 10, booted + 20 + night, booted + 30 + 2 * night, booted + 40 + 2 * night]
    for stamp, date in zip(stamps[:3], dates, strict=False):
        journal.write([xid()], [stamp], __REALTIME_TIMESTAMP=date * 10**6)
    journal.write([xid()], stamps[:1], SYSLOG_FACILITY=1)  # a program wrote it
    journal.paths = replace(journal.paths, procfs=root)
    journal.paths.kmsg.write_bytes(b"".join(record(n, xid(), at) for n, at in enumerate(stamps)))

    def dated(slept):
        now = Timestamp(100_000 - slept, booted + 100_000)
        with journal.open() as log:
            batches = [log.read(now)]
            while batches[-1].more:
                batches.append(log.read(now))
            assert (log.source, journalctl_of(os.getpid())) == ("kmsg", None)
        return [event.time for event in events_of(batches)]

    by_stamps = [booted + 10, booted + 20, booted + 30, booted + 40]
    assert dated(slept=2 * night) == dates
    assert dated(slept=0) == by_stamps
    (journal.folder / "system.journal").unlink()
    assert dated(slept=2 * night) == by_stamps


def test_what_journald_missed_counts_once(journal):
    journal.write(["Missed 99 kernel messages"], **MISSED)
    dropped, cursor = [], None
    for code, missed in ((13, 0), (31, 7), (43, 0)):
        if missed:
            journal.write([f"Missed {missed} kernel messages"], **MISSED)
        journal.write([xid(code)])
        with journal.open(cursor) as log:
            batches = until_xid(log, code)
        assert len(events_of(batches)) == 1
        dropped.append(sum(batch.dropped for batch in batches))
        cursor = last_cursor(batches)
    assert dropped == [0, 7, 0]


def journalctl_of(pid):
    return next((c for c in psutil.Process(pid).children() if c.name() == "journalctl"), None)


def test_a_journalctl_that_dies_is_started_again(journal):
    journal.write([xid()])
    with journal.open() as log:
        take(log, 1)
        journalctl_of(os.getpid()).kill()
        follow(log, lambda _: not log.up)
        journal.write([xid(43)])
        assert codes(take(log, 1)) == [("xid", 43)]
    assert journalctl_of(os.getpid()) is None


def test_journalctl_dies_with_a_killed_reader(journal):
    journal.write([xid()])
    script = (
        "import sys; from pathlib import Path; from gpuvitals.faults.kernel_log.live import *;"
        "root = Path(sys.argv[1]); paths = Paths(rootfs=root, kmsg=root / 'kmsg');"
        "log = KernelLog(paths, sys.argv[2], None, device=paths.kmsg); input()"
    )
    command = [sys.executable, "-c", script, journal.paths.rootfs, BOOT]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as reader:
        child = wait_for(lambda: journalctl_of(reader.pid))
        child.suspend()  # so that it cannot notice by itself
        reader.kill()

    def gone():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(gone)


def test_scan_turns_to_the_journal_where_dev_kmsg_is_no_use(journal):
    hide = 'test ! -e /dev/kmsg || mount --bind /dev/null /dev/kmsg && exec "$@"'
    private = [need("unshare"), "--map-root-user", "--mount", "sh", "-c", hide, "sh"]
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        unavailable("needs a private mount namespace")
    root = journal.paths.rootfs
    boot_id = Path(root, "proc/sys/kernel/random/boot_id")
    boot_id.parent.mkdir(parents=True)
    boot_id.write_text(BOOT + "\n")
    flags = ["--json", "--path.rootfs", root, "--path.procfs", root / "proc"]
    command = [*private, *GPUVITALS, "scan", *flags]
    refused = subprocess.run(command, capture_output=True, text=True)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "CAP_SYSLOG" in refused.stderr
    journal.write(STORY)
    events = json.loads(subprocess.run(command, capture_output=True).stdout)["events"]
    assert [(event["kind"], event["code"]) for event in events] == STORY_EVENTS


@pytest.mark.parametrize(
    "form",
    [
        "short",
        "short-full",
        "short-iso",
        "short-iso-precise",
        "short-precise",
        "short-monotonic",
        "short-unix",
        "with-unit",
        "verbose",
        "export",
        "json",
        "json-pretty",
        "json-sse",
        "json-seq",
    ],
)
@pytest.mark.parametrize("option", ["--all", "--reverse", "--no-hostname"])
def test_what_the_real_journalctl_prints(journal, form, option):
    journal.write([xid(), "\n".join(MISMATCH)])
    journal.write([f"{xid(79)}\n{xid(79)}"], _TRANSPORT="syslog", _PID=7, SYSLOG_FACILITY=1)
    command = ["journalctl", f"--directory={journal.folder}", f"--output={form}", option]
    events = scan(subprocess.run(command, capture_output=True, check=True).stdout)
    found = sorted((event.kind, event.code, event.module_version) for event in events)
    assert found == [("api_mismatch", None, "535.171.04"), ("xid", 31, None)]
