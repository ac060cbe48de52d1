"""The machine: the daemon, NVML, the driver and the doctor's checks."""

from collections.abc import Iterator
from typing import get_args

from gpuvitals import __version__
from gpuvitals.model.nvml import NvmlState
from gpuvitals.model.snapshot import Snapshot
from gpuvitals.outputs.metrics.exposition import Sample, family, labels

BUILD = family("build_info", "The version of gpuvitals.", ("version",))
DEMO = family("demo", "1 when the cards are simulated.", present="under `gpuvitals demo`")
NVML_UP = family("nvml_up", "1 when NVML answers.")
NVML_STATE = family(
    "nvml_state",
    f"1 on the state that NVML is in: {', '.join(get_args(NvmlState))}.",
    ("state",),
)
NVML_RESTARTS = family("nvml_restarts_total", "Times that the NVML child hung, crashed or failed.")
PAUSED_UNTIL = family(
    "paused_until_timestamp_seconds", "When the pause ends.", present="during `gpuvitals pause`"
)
DRIVER = family(
    "driver_info",
    "Versions of the loaded module, of the library that a new program would get, and of CUDA.",
    ("module_version", "library_version", "cuda_version"),
    "any of them is known",
)
MISMATCH = family(
    "driver_mismatch",
    "1 when a program started now would fail because module and libraries differ.",
    present="the module and a library are found",
)
HIDDEN = family("processes_hidden", "1 when a PID namespace hides processes that use a card.")
STORE_UP = family("store_up", "1 when events, verdicts and tasks are being saved.")
CHECK_FAILED = family(
    "check_failed", "1 when this check of the doctor's fails.", ("check",), "it was not skipped"
)
CHECK_WARNING = family(
    "check_warning", "1 when this check of the doctor's warns.", ("check",), "it was not skipped"
)

_STATES = [(state, labels(state=state)) for state in get_args(NvmlState)]


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    yield BUILD, labels(version=__version__), 1
    yield DEMO, "", 1 if snapshot.demo else None
    yield NVML_UP, "", snapshot.nvml_state == "ok"
    for state, spelled in _STATES:
        yield NVML_STATE, spelled, state == snapshot.nvml_state
    yield NVML_RESTARTS, "", snapshot.nvml_restarts
    yield PAUSED_UNTIL, "", snapshot.paused_until

    driver = snapshot.driver
    versions = {
        "module_version": driver.module_version or "",
        "library_version": driver.library_version or "",
        "cuda_version": snapshot.cuda_version,
    }
    yield DRIVER, labels(**versions), 1 if any(versions.values()) else None
    yield MISMATCH, "", driver.mismatch
    yield HIDDEN, "", any(notice.key == "processes_hidden" for notice in snapshot.notices)
    yield STORE_UP, "", snapshot.store_up
    for finding in snapshot.findings:
        if finding.status != "skipped":
            check = labels(check=finding.check)
            yield CHECK_FAILED, check, finding.status == "fail"
            yield CHECK_WARNING, check, finding.status == "warn"
