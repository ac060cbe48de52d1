"""Matches faults, deaths and exit statuses with the tasks that they ended.

A fault can come before the task's end or after it, so both are kept and matched on each tick.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from gpuvitals.model.bounded import put_latest
from gpuvitals.model.clock import Timestamp
from gpuvitals.model.owner import VOLUNTEER_KINDS, Owner
from gpuvitals.tasks.inputs import CommandExit, ProcessExit, TaskExit
from gpuvitals.tasks.memory.needs import pool_of
from gpuvitals.tasks.outcomes.outcome import KILLED_SECONDS, Exit, Fault, Outage, Outcome
from gpuvitals.tasks.outcomes.statuses import of_command, of_process, of_report, with_exit
from gpuvitals.tasks.run import label_of
from gpuvitals.tasks.task import TrackedTask
from gpuvitals.tasks.tracker import Tracker

_MAX_CLUES, _MAX_OUTAGES = 512, 32
_SLACK_SECONDS = 2.0  # between the kernel's stamps and ours
_GUESS_SECONDS = 5.0  # in place of KILLED_SECONDS, when the log does not say whose fault it was
_NOTICED_SECONDS = 20.0  # a job can end before a collector has seen the cause
_SEVERITY: tuple[Outcome, ...] = ("crashed", "xid", "host_oom", "card_fault")
_LOST = "its card vanished from NVML or the bus"  # stored faults are known by these words


class Clue(NamedTuple):
    """Something that the kernel or NVML reported, and that may have ended a task."""

    outcome: Outcome
    evidence: str
    time: float
    pid: int | None = None
    process: str = ""
    owner: Owner | None = None
    uuid: str = ""
    mig_instance: str = ""
    code: int | None = None
    whole_card: bool = False  # it stops all work on the card
    guess: bool = False  # only its time and its card point to a task


def _has_pid(task: TrackedTask, pid: int | None) -> bool:
    return any(pid == own for own, _ in task.memo.processes)


def is_reported(task: TrackedTask, exit: TaskExit) -> bool:
    return task.owner.kind == exit.kind and exit.name in (task.owner.task, task.owner.job_id)


def _adds_to(known: Exit | None, new: Exit) -> bool:
    """The first status stands. Its error may follow, since any job's epilog passes statuses on."""
    return known is None or (new.error is not None and known == new._replace(error=None))


def _points_to(clue: Clue, task: TrackedTask) -> bool:
    if clue.time < task.started - _SLACK_SECONDS:
        return False
    state, before_end = task.memo, (task.ended or 0) - clue.time
    same_owner = clue.owner is not None and label_of(clue.owner) == label_of(task.owner)
    same_name = clue.process[:15] in state.names
    if _has_pid(task, clue.pid):  # a process with a dead context may linger for hours
        return before_end >= -_SLACK_SECONDS or (state.ended_unseen and (same_owner or same_name))
    if before_end < -(KILLED_SECONDS if state.ended_unseen else _SLACK_SECONDS):
        return False
    on_card = clue.uuid == task.uuid and clue.mig_instance in ("", task.mig_instance)
    if same_owner or (on_card and clue.whole_card):
        return before_end <= KILLED_SECONDS + state.inactive_seconds
    return clue.guess and on_card and before_end <= _GUESS_SECONDS


def _severity(fault: Fault | None) -> tuple[int, bool]:
    if not fault:
        return -1, False
    vague = fault.evidence == _LOST or (fault.outcome == "xid" and fault.by_time)
    return _SEVERITY.index(fault.outcome), not vague


def _was_hit(task: TrackedTask, outage: Outage) -> bool:
    """A job that has lost a peer can wait for minutes before it gives up."""
    ended, waited = task.ended or 0, KILLED_SECONDS + task.memo.inactive_seconds
    late = KILLED_SECONDS if task.memo.ended_unseen else _NOTICED_SECONDS
    on_card = task.uuid in outage.uuids or not outage.uuids
    during = task.started <= outage.since <= ended + late
    return on_card and during and ended <= (outage.ended or ended) + waited


class Outcomes:
    """Amends the tracker's ended tasks."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._clues: dict[object, Clue] = {}
        self._new: dict[object, Clue] = {}
        self._outages: dict[tuple[str, float], Outage] = {}
        self._new_outage = False
        self._history: Sequence[TrackedTask] = ()  # as it was last judged

    def add(self, clue: Clue) -> None:
        key = clue._replace(time=clue.time // _GUESS_SECONDS)  # a storm takes few entries
        put_latest(self._clues, key, clue, _MAX_CLUES)
        put_latest(self._new, key, clue, _MAX_CLUES)

    def on_outage(self, outage: Outage) -> None:
        put_latest(self._outages, (outage.title, outage.since), outage, _MAX_OUTAGES)
        self._new_outage = True

    def on_lost(self, uuid: str, now: Timestamp) -> None:
        """End the tasks that were on a card a moment before it was lost."""
        for task in self._tracker.unseen():
            if task.uuid == uuid and now.monotonic - task.memo.seen <= KILLED_SECONDS:
                fault = Fault("card_fault", _LOST, uuid, now.wall)
                state = replace(task.memo, seen_wall=now.wall, fault=fault)
                self._tracker.close_unseen(replace(task, memo=state), now)

    def on_process_exit(self, exit: ProcessExit, now: Timestamp) -> None:
        new = of_process(exit, now.wall)
        for task in self._tracker.release(exit.key):
            memo = replace(task.memo, exits=with_exit(task.memo.exits, new))
            self._tracker.amend(replace(task, memo=memo))

    def on_report(self, report: TaskExit, now: Timestamp) -> None:
        tracker = self._tracker
        for task in tracker.unseen():
            if is_reported(task, report):
                tracker.close_unseen(task, now)
        tasks = {t.id: t for t in (*report.stored, *tracker.history(), *tracker.running())}
        self._give(of_report(report), (t for t in tasks.values() if is_reported(t, report)))

    def on_command_exit(self, command: CommandExit, now: Timestamp) -> None:
        """Before the command started, its pids may have been those of other processes."""
        tracker = self._tracker
        tasks = (
            task
            for task in (*tracker.running(), *tracker.unseen(), *tracker.history())
            if command.user in (None, task.owner.user)
            and task.owner.kind not in VOLUNTEER_KINDS
            and (task.ended or now.wall) >= now.wall - command.seconds
            and any(_has_pid(task, pid) for pid in command.pids)
            and not (task.memo.exit or any(each.status is not None for each in task.memo.exits))
        )
        self._give(of_command(command.status), tasks)

    def _give(self, exit: Exit, tasks: Iterable[TrackedTask]) -> None:
        """The status is that of a job's last step on each card, or of a result's last attempt."""
        last: dict[object, float] = {}
        for task in sorted(tasks, key=lambda task: -(task.ended or inf)):
            attempts = task.owner.kind in VOLUNTEER_KINDS
            end = last.setdefault(None if attempts else pool_of(task), task.ended or inf)
            is_last = (task.ended or inf) >= end - (0 if attempts else KILLED_SECONDS)
            if is_last and _adds_to(task.memo.exit, exit):
                self._tracker.amend(replace(task, memo=replace(task.memo, exit=exit)))

    def judge(self, now: Timestamp) -> list[TrackedTask]:
        """Match what is new. Returns the tasks that have been found to have failed."""
        tracker = self._tracker
        if tracker.history() is self._history and not (self._new or self._new_outage):
            return []
        before = {task.id: task for task in self._history}
        for task in tracker.history():
            old = before.get(task.id)
            known = old and old.ended == task.ended
            clues = self._new if known else self._clues
            if clues or self._new_outage or not known:
                self._match(task, clues.values())
        self._new, self._new_outage, self._history = {}, False, tracker.history()
        return [
            task
            for task in self._history
            if task.failed and not (task.id in before and before[task.id].failed)
        ]

    def _match(self, task: TrackedTask, clues: Collection[Clue]) -> None:
        """Of equally severe faults the first is the cause."""
        found = [
            Fault(c.outcome, c.evidence, c.uuid, c.time, c.code, not _has_pid(task, c.pid))
            for c in clues
            if _points_to(c, task) and not (c.guess and self._is_anothers(c))
        ]
        memo, ended = task.memo, task.ended or 0
        fault = max([memo.fault, *found], key=_severity)
        outages = (each for each in self._outages.values() if _was_hit(task, each))
        outage = memo.outage or max(outages, key=lambda each: each.since, default=None)
        if (fault, outage) != (memo.fault, memo.outage):
            # An end that was not seen has the time of the last sight, which can be too early.
            ended = max(ended, fault.time) if fault and memo.ended_unseen else ended
            memo = replace(memo, fault=fault, outage=outage)
            self._tracker.amend(replace(task, ended=ended, memo=memo))

    def _is_anothers(self, clue: Clue) -> bool:
        """Whether another Xid of that moment names its owner."""
        near = (c for c in self._clues.values() if abs(c.time - clue.time) <= _GUESS_SECONDS)
        return any(c.owner and c.uuid == clue.uuid for c in near)
