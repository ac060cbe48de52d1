"""The search for one process's owner, kept off the caller's thread.

Reading the command line of a process that is stuck in the driver hangs, and so does a working
directory on a dead NFS server. Both happen exactly when monitoring matters.
"""

import threading
from dataclasses import replace
from pathlib import Path

from gpuvitals.model.tasks import Owner
from gpuvitals.sources.owners import (
    boinc,
    cgroups,
    container,
    folding,
    kubernetes,
    slurm,
    systemd,
    users,
)
from gpuvitals.sources.owners.files import read_or_empty
from gpuvitals.sources.owners.process import Answer, Process


def plain(process: Process) -> Owner:
    """A process that belongs to nothing else."""
    return Owner("process", app=process.name, task=process.label())


class Search(threading.Thread):
    """`answer` is the best so far: the reads that can hang come last."""

    def __init__(self, process: Process, rootfs: Path) -> None:
        super().__init__(name=f"owner-{process.pid}", daemon=True)
        self._process, self._rootfs = process, rootfs
        self.answer = Answer(plain(process), final=False)

    def run(self) -> None:
        process = self._process
        user = "" if process.uid is None else users.find(self._rootfs, process.uid).name
        owner, final = self._by_cgroup()
        self.answer = Answer(replace(owner, user=user), final=False)
        # A volunteer's task wins: its cgroup shows only the client's service or container.
        if task := boinc.find(process) or folding.find(process):
            owner, final = task
        elif boinc.in_slot(process):
            final = False
        self.answer = Answer(replace(owner, user=user), final)

    def _by_cgroup(self) -> Answer:
        process, rootfs = self._process, self._rootfs
        text = read_or_empty(process.folder / "cgroup", 1 << 16).decode(errors="replace")
        cgroup = cgroups.parse(text)
        if cgroup.kind == "slurm":
            return slurm.find(process, cgroup)
        if cgroup.kind in ("kubernetes", "container"):
            pod = kubernetes.find(process, cgroup, rootfs)
            return pod or container.find(process, cgroup, rootfs)
        if cgroup.kind == "systemd":
            return systemd.find(cgroup)
        return Answer(plain(process), final=bool(text))
