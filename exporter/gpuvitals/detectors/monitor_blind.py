"""The daemon itself cannot see, so it cannot say that the machine is well."""

from collections.abc import Iterator
from dataclasses import replace

from gpuvitals.detectors import worst_first
from gpuvitals.engine.snapshot import Snapshot
from gpuvitals.model.problems import Problem
from gpuvitals.model.text import sentence

_NVML = {
    "no_library": "NVIDIA's driver library is not found",
    "no_driver": "The NVIDIA driver is not loaded",
    "no_permission": "gpuvitals may not open the cards",
    "no_cards": "The driver sees no cards",
    "error": "The cards cannot be read",
}
_NOTICES = {
    "kernel_log": "The kernel log cannot be read",
    "processes_hidden": "Some processes cannot be seen",
    "memory_counters": "Memory per process cannot be read",
    "card_unreachable": "A card cannot be reached",
    "checks": "The checks hang",
}


def _blind(subject: str, title: str, detail: str, advice: str = "") -> Problem:
    return Problem(
        "monitor_blind", "warning", False, title, sentence(detail), advice, subject=subject
    )


def detect(snapshot: Snapshot) -> Iterator[Problem]:
    if snapshot.nvml.restart_would_help:
        blind = _blind("container", "gpuvitals needs a restart", snapshot.nvml.restart_would_help)
        yield replace(blind, rank=4, hides=("monitor_blind:nvml",))
    if title := _NVML.get(snapshot.nvml.state):
        advice = "Run `gpuvitals doctor` to find the cause. gpuvitals keeps trying."
        blind = _blind("nvml", title, snapshot.nvml.detail, advice)
        checks = "check_failed:gpu_present", "check_failed:module_loaded"
        yield replace(blind, rank=3, hides=checks, starting=snapshot.booting)
    if (
        snapshot.hardware.collected.get("infiniband", ()) is None
    ):  # a failed adapter can block its files
        detail = "The last reading failed or hangs"
        yield _blind("infiniband", "The network ports cannot be read", detail, "Check `dmesg`.")
    for notice in snapshot.notices:
        if title := _NOTICES.get(notice.key):
            yield replace(_blind(notice.key, title, notice.detail), rank=-1)


def when_stuck(snapshot: Snapshot) -> Snapshot:
    """The last snapshot, as it is shown while the loop that runs the detectors is stuck."""
    blind = _blind("loop", "gpuvitals is stuck", "Its readings have stopped", "Restart the daemon.")
    problems = worst_first([*snapshot.problems, replace(blind, since=snapshot.taken.wall, rank=5)])
    return replace(snapshot.without_readings(), problems=problems)
