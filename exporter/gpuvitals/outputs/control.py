"""What the control socket's requests do, and who may make them."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Protocol, cast

import msgspec
import structlog

from gpuvitals.api.decoding import Failure
from gpuvitals.api.reports import AnyReport
from gpuvitals.api.requests import (
    Acknowledged,
    AckRequest,
    AnnounceTest,
    Change,
    ClearedCard,
    CommandExitRequest,
    EndedProblem,
    HeldBackRequest,
    Paused,
    PauseRequest,
    Query,
    RecordReset,
    RecordTest,
    Reported,
    SelftestNews,
    SendRequest,
    Sent,
    StatusRequest,
    TaskExitRequest,
    TasksRequest,
)
from gpuvitals.cards.state import Pause
from gpuvitals.engine.snapshot import CardView, Snapshot
from gpuvitals.model.errors import UserError
from gpuvitals.model.problems import Notice, held_back
from gpuvitals.model.text import clean
from gpuvitals.outputs.access import Access, Reader, seen_by
from gpuvitals.outputs.documents import encode, status_document, tasks_document
from gpuvitals.outputs.queries import Queries
from gpuvitals.platform import outbox
from gpuvitals.tasks.inputs import TaskExit
from gpuvitals.tasks.outcomes.matching import is_reported
from gpuvitals.tasks.outcomes.outcome import ProgramError

log = structlog.get_logger()

_REQUESTS = msgspec.json.Decoder(StatusRequest | Query | Change | CommandExitRequest | SendRequest)
_one_at_a_time = threading.Lock()  # many busy threads would take memory, and delay a scrape


class Controlled(Protocol):
    """A change is saved and shown before its method returns."""

    def snapshot(self) -> Snapshot: ...
    def acknowledge(self, names: tuple[str, ...]) -> tuple[CardView, ...]: ...
    def pause(self, pause: Pause) -> bool: ...
    def notice(self, notice: Notice) -> None: ...
    def task_exit(self, exit: TaskExit) -> None: ...
    def command_exit(self, request: CommandExitRequest, uid: int | None) -> None: ...
    def selftest_news(self, news: SelftestNews) -> None: ...


def answer(
    monitor: Controlled,
    queries: Queries,
    access: Access,
    line: bytes,
    uid: int | str,
    privileged: bool,
    notify_urls: Sequence[str] = (),
) -> bytes:
    """One line of JSON in, one document out."""
    try:
        request = _REQUESTS.decode(line)
    except (ValueError, RecursionError):
        return encode(Failure("the daemon does not know this request"))
    try:
        if isinstance(request, CommandExitRequest):
            if privileged or isinstance(uid, int):
                monitor.command_exit(request, None if privileged else int(uid))
            return encode(Reported())
        if isinstance(request, Change | SendRequest):
            if not privileged:
                name = request.__struct_config__.tag
                raise UserError(f"only root and the daemon's own user may {name}")
            if isinstance(request, SendRequest):
                return encode(_send(request, monitor, queries, notify_urls))
            return encode(_change(monitor, queries, request, uid))
        reader = access.of_user(uid, privileged)
        if request not in (StatusRequest(), TasksRequest()):
            return queries.worker.submit(partial(_query, queries, request, reader), uid).result()
        document = status_document if isinstance(request, StatusRequest) else tasks_document
        with _one_at_a_time:
            return encode(document(seen_by(reader, monitor.snapshot())))
    except UserError as error:
        return encode(Failure.of(error))


def _query(queries: Queries, request: Query, reader: Reader | None) -> bytes:
    document = queries.answer(request, reader)
    outbox.wait_for_room(document)
    return document


def _send(request: SendRequest, monitor: Controlled, queries: Queries, urls: Sequence[str]) -> Sent:
    if not urls:
        raise UserError(
            "the daemon has no notification URL. Give --notify.url to `autostart on` or to `serve`"
        )
    from gpuvitals.outputs.notify.report import send  # most daemons never need it

    report = queries.worker.submit(partial(queries.document, request.report)).result()
    return send(cast(AnyReport, report), monitor.snapshot(), urls)


def _change(
    monitor: Controlled, queries: Queries, request: Change, uid: int | str
) -> Acknowledged | Paused | Reported:
    match request:
        case AckRequest(cards=names):
            before = monitor.snapshot().problems
            cards = monitor.acknowledge(names)
            log.info("acknowledged", gpus=",".join(str(card.gpu) for card in cards), uid=uid)
            left = {problem.id for problem in monitor.snapshot().problems}
            return Acknowledged(
                [ClearedCard(card.gpu, card.uuid, card.verdict.action) for card in cards],
                [EndedProblem(p.problem, p.subject, p.title) for p in before if p.id not in left],
            )
        case PauseRequest(seconds=seconds, reset=reset):
            released = monitor.pause(Pause(seconds, reset))
            until = monitor.snapshot().nvml.paused_until
            if seconds or until is None:
                log.info("paused" if seconds else "resumed", seconds=seconds, uid=uid)
            return Paused(until, released)
        case HeldBackRequest(reason=reason):
            monitor.notice(held_back(reason))
            return Reported()
        case TaskExitRequest(exit=(kind, job, status, signal), error=error):
            report = TaskExit(kind, clean(job), status, signal, error and ProgramError(*error))
            with suppress(UserError):  # the history in memory is enough for nearly every job
                report = replace(report, stored=queries.archive.tasks_of_job(report.name))
            monitor.task_exit(report)
            view = monitor.snapshot().tasks
            return Reported(any(is_reported(t, report) for t in (*view.recent, *view.history)))
        case AnnounceTest():
            monitor.selftest_news(request)
        case RecordTest(card=card, test=test):
            monitor.selftest_news(request)
            log.info("tested", card=card, passed=test.passed, detail=test.detail, uid=uid)
        case RecordReset(card=card):
            monitor.selftest_news(request)
            log.info("reset", card=card, uid=uid)
    return Reported()
