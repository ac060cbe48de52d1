"""What a daemon can be asked, and the answers to the requests that change something.

The control socket takes a request as one line of JSON. Over HTTP, it is /api/v1/COMMAND?FIELDS.
"""

from typing import Annotated

from msgspec import Meta, Struct

from gpuvitals.api.decoding import Count, Time
from gpuvitals.api.selftest import CardTest
from gpuvitals.api.status import Remedy
from gpuvitals.model.clock import DAY
from gpuvitals.model.owner import OwnerKind
from gpuvitals.model.problems import HoldReason

# Random for each run of a daemon. It shows that two URLs lead to the same one.
DAEMON_HEADER = "Gpuvitals-Daemon"


class Request(Struct, tag_field="command", omit_defaults=True, forbid_unknown_fields=True):
    """Times and cards are text, as people write them."""


class StatusRequest(Request, tag="status"):
    pass


class TasksRequest(Request, tag="tasks"):
    """With any field, all stored tasks are searched. With none, the latest are given."""

    all: int | str | None = None
    since: str | None = None
    task: str | None = None
    until: str | None = None


class ProblemsRequest(Request, tag="problems"):
    since: str | None = None
    until: str | None = None


class HistoryRequest(Request, tag="history"):
    gpu: str | None = None
    since: str | None = None
    until: str | None = None
    step: str | None = None


class TimelineRequest(Request, tag="timeline"):
    gpu: str = "0"
    since: str | None = None
    until: str | None = None


class UsageRequest(Request, tag="usage"):
    by: str = "user"
    since: str | None = None
    until: str | None = None


class ReportRequest(Request, tag="report"):
    since: str | None = None
    task: str | None = None
    gpu: str | None = None
    until: str | None = None


Query = (
    TasksRequest | ProblemsRequest | HistoryRequest | TimelineRequest | UsageRequest | ReportRequest
)


class AckRequest(Request, tag="ack"):
    cards: tuple[str, ...]


class PauseRequest(Request, tag="pause"):
    seconds: Annotated[float, Meta(ge=0, le=DAY)]  # 0 ends the pause
    reset: int = 0  # the pid of `gpuvitals reset`, which has a pause of its own


class TaskExitRequest(Request, tag="task-exit"):
    exit: tuple[OwnerKind, str, int, int]  # the scheduler, the job, its status and its signal
    error: tuple[str | None, Count | None, Count | None] | None = None  # name, asked and free bytes


class CommandExitRequest(Request, tag="command-exit"):
    """From `profile`. Any user may send it, and it changes only that user's tasks."""

    pids: frozenset[int]
    status: Annotated[int, Meta(ge=-127, lt=1 << 32)]
    seconds: Annotated[float, Meta(ge=0)]


class HeldBackRequest(Request, tag="held-back"):
    reason: HoldReason | None  # why the Slurm scripts leave this node in service


class AnnounceTest(Request, tag="announce-test"):
    """This process of `gpuvitals test` is about to use a card."""

    pid: Count
    start_ticks: Count


class RecordTest(Request, tag="record-test"):
    card: str
    test: CardTest
    action: Remedy  # what the card needs, by this test alone


class RecordReset(Request, tag="record-reset"):
    card: str


SelftestNews = AnnounceTest | RecordTest | RecordReset
Change = AckRequest | PauseRequest | TaskExitRequest | HeldBackRequest | SelftestNews


class SendRequest(Request, tag="send"):
    """Send a report to the daemon's notification URLs."""

    report: ReportRequest


class Delivery(Struct):
    to: str  # the URL's position and scheme. The rest may be a secret
    error: str | None


class Sent(Struct):
    deliveries: list[Delivery]


class ClearedCard(Struct):
    gpu: Count
    uuid: str
    was: Remedy


class EndedProblem(Struct):
    problem: str
    subject: str
    title: str


class Acknowledged(Struct):
    cards: list[ClearedCard]
    ended: list[EndedProblem]


class Paused(Struct):
    paused_until: Time | None
    released: bool  # no process of the daemon holds the driver


class Reported(Struct, forbid_unknown_fields=True):
    known: bool = True  # whether the daemon has a task that the report is about
