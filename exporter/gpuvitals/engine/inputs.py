"""All that can happen to the engine, and all that it can ask for in return."""

from msgspec import Struct

from gpuvitals.api.requests import SelftestNews
from gpuvitals.cards.driver.files import HostView
from gpuvitals.cards.nvml.reports import (
    Lost,
    NvmlSnapshot,
    NvmlStatus,
    PollingChange,
    Readings,
    Started,
    XidReport,
)
from gpuvitals.cards.state import Pause
from gpuvitals.engine.snapshot import CardView
from gpuvitals.faults.events import Event, LogRead
from gpuvitals.hardware.state import Collected
from gpuvitals.model.problems import Finding, Notice, Problem
from gpuvitals.store.stored import Loss, Stored
from gpuvitals.tasks.inputs import (
    Claims,
    CommandExit,
    CpuUse,
    HostUse,
    MemoryCounted,
    MemorySample,
    NcclStatus,
    ProcessExit,
    TaskExit,
)


class CheckResults(Struct, frozen=True):
    """The answer to the CheckRequest with this number."""

    number: int
    findings: tuple[Finding, ...]


class Acknowledge(Struct, frozen=True):
    """`gpuvitals ack`, with cards as the person named them."""

    cards: tuple[str, ...] = ()


class Detected(Struct, frozen=True):
    """The problems that the detectors have found in the latest snapshot."""

    problems: tuple[Problem, ...]


class Announced(Struct, frozen=True):
    """The keys of the open problems whose notification is sent, or is saved to be sent."""

    keys: frozenset[str]


class LogOverflow(Struct, frozen=True):
    """How many lines of the daemon's own log have been dropped so far."""

    lines: int


class Tick(Struct, frozen=True):
    """Time has passed. One comes before each snapshot, and the final one saves everything."""

    final: bool = False


Input = (
    HostView
    | NvmlStatus
    | Started
    | Readings
    | MemorySample
    | MemoryCounted
    | XidReport
    | Lost
    | LogRead
    | CheckResults
    | Collected
    | Claims
    | TaskExit
    | CommandExit
    | ProcessExit
    | HostUse
    | CpuUse
    | NcclStatus
    | Acknowledge
    | Pause
    | SelftestNews
    | Detected
    | Announced
    | LogOverflow
    | Notice  # of the daemon's own parts; an empty detail withdraws it
    | Loss  # a repair of the store could not keep everything
    | Stored  # another daemon has written the store: go on from there
    | Tick
)


class CheckRequest(Struct, frozen=True):
    """What the doctor's checks need from the engine."""

    number: int
    nvml: NvmlSnapshot
    events: tuple[Event, ...] | None  # this boot's; None without the kernel log
    problems: tuple[Problem, ...]


class Effects(Struct, frozen=True):
    """What the engine's caller must do after an input."""

    changed: bool = True  # take a new snapshot soon
    events: tuple[Event, ...] = ()  # newly counted, for the log
    acknowledged: tuple[CardView, ...] = ()  # as they were before
    polling: PollingChange | None = None  # follow it, give the new NvmlStatus, and Tick again
    check: CheckRequest | None = None
    save: Stored | None = None  # before the next snapshot is shown
    durable: bool = False  # the save must survive a power cut
