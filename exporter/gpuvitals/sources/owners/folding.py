"""Folding@home work units, from the log that a core writes in its unit's folder."""

import os
import re
from itertools import pairwise

from gpuvitals.model.tasks import Owner
from gpuvitals.sources.owners.files import read
from gpuvitals.sources.owners.process import Answer, Process

_UNIT = re.compile(rb"Project: (\d{1,9}) \(Run (\d{1,9}), Clone (\d{1,9}), Gen (\d{1,9})\)")
_HIDDEN = (
    "the work unit is hidden: run gpuvitals as Folding@home's user, "
    "or give it CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
)
_UNREADABLE = "the work unit is unknown: its logfile_01.txt is missing or names no project"


def parse_log(data: bytes) -> Owner | None:
    """The last unit that the log names."""
    units = _UNIT.findall(data)
    if not units:
        return None
    project, run, clone, gen = (number.decode() for number in units[-1])
    return Owner("folding", project, f"P{project} R{run} C{clone} G{gen}", project=project)


def find(process: Process) -> Answer | None:
    if not process.name.startswith("FahCore_"):
        return None
    unit = next((value for flag, value in pairwise(process.arguments()) if flag == b"-dir"), b"")
    # An absolute path must be taken in the process's own mount namespace.
    start = process.folder / ("root" if unit.startswith(b"/") else "cwd")
    log = start / os.fsdecode(unit).lstrip("/") / "logfile_01.txt"
    hint = _UNREADABLE
    try:
        if owner := parse_log(read(log, 1 << 18, process.file_owners())):
            return Answer(owner)
    except OSError as error:
        hint = _HIDDEN if isinstance(error, PermissionError) else hint
    return Answer(Owner("folding", process.name, process.label(), hint=hint), hint == _HIDDEN)
