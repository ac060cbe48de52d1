"""The machine: the daemon, NVML, the driver, the doctor's checks and the problems."""

from collections.abc import Iterator
from typing import get_args

from gpuvitals import __version__
from gpuvitals.engine.snapshot import Snapshot
from gpuvitals.model.host import NvmlState
from gpuvitals.model.metrics import Sample, family
from gpuvitals.model.problems import HELD_BACK, held_back

_RAN = "it was not skipped"

BUILD = family("build_info", "The version of gpuvitals.", ("version",))
DEMO = family("demo", "1 when the cards are simulated.", present="under `gpuvitals demo`")
NVML_UP = family("nvml_up", "1 when NVML answers.")
NVML_STATE = family(
    "nvml_state", f"1 for NVML's present state: {', '.join(get_args(NvmlState))}.", ("state",)
)
NVML_RESTARTS = family(
    "nvml_restarts_total", "How often the process that reads NVML hung, crashed or failed."
)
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
    "check_failed", "1 if this check of `gpuvitals doctor` fails.", ("check",), _RAN
)
CHECK_WARNING = family(
    "check_warning", "1 if this check of `gpuvitals doctor` warns.", ("check",), _RAN
)
LOG_DROPPED = family("log_dropped_total", "Lines of the daemon's log that could not be written.")
COLLECTOR_UP = family("collector_up", "0 when the collector failed.", ("collector",))
PROBLEM = family(
    "problem",
    "1 for each open problem. Its drain label is true when the machine should get no more jobs.",
    ("problem", "severity", "drain", "gpu", "uuid", "subject"),
    "there is one",
)
PROBLEM_STARTING = family(
    "problem_starting",
    "1 for each open problem that notifies no one yet, such as a port that starts after a boot.",
    PROBLEM.labels,
    "there is one",
)
PROBLEM_START = family(
    "problem_start_timestamp_seconds", "When the problem began.", PROBLEM.labels, "it drains"
)
NODE_OK = family(
    "node_ok", "0 if a problem drains the node.", present="it is 0, or the daemon is ready"
)
DRAIN_HELD_BACK = family(
    "drain_held_back",
    "1 when a problem drains the node, but Slurm or Kubernetes still gives it jobs: "
    f"{' or '.join(HELD_BACK)}.",
    ("reason",),
    "that is so",
)


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    yield BUILD, (__version__,), 1
    yield DEMO, (), 1 if snapshot.demo else None
    yield NVML_UP, (), snapshot.nvml.state == "ok"
    for state in get_args(NvmlState):
        yield NVML_STATE, (state,), state == snapshot.nvml.state
    yield NVML_RESTARTS, (), snapshot.nvml.restarts
    yield PAUSED_UNTIL, (), snapshot.nvml.paused_until

    driver = snapshot.driver
    versions = driver.module_version or "", driver.library_version or "", driver.cuda_version or ""
    yield DRIVER, versions, 1 if any(versions) else None
    yield MISMATCH, (), driver.mismatch
    yield HIDDEN, (), any(notice.key == "processes_hidden" for notice in snapshot.notices)
    yield STORE_UP, (), snapshot.store_up
    yield LOG_DROPPED, (), snapshot.log_lines_dropped
    for finding in snapshot.findings:
        if finding.status != "skipped":
            yield CHECK_FAILED, (finding.check,), finding.status == "fail"
            yield CHECK_WARNING, (finding.check,), finding.status == "warn"


def collect_problems(snapshot: Snapshot) -> Iterator[Sample]:
    drains = any(each.drain for each in snapshot.problems)
    yield NODE_OK, (), not drains if drains or snapshot.ready else None
    for reason in HELD_BACK:
        yield DRAIN_HELD_BACK, (reason,), (drains and held_back(reason) in snapshot.notices) or None
    for each in snapshot.problems:
        card = "" if each.gpu is None else str(each.gpu), each.uuid or ""
        drain = str(each.drain).lower()
        labels = each.problem, each.severity, drain, *card, each.subject
        yield PROBLEM, labels, 1
        yield PROBLEM_STARTING, labels, 1 if each.starting else None
        yield PROBLEM_START, labels, each.since if each.drain else None
