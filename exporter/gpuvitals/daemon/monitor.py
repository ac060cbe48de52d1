"""The loop: sources in, the engine and the store in the middle, snapshots out."""

import time
from collections.abc import Callable, Iterable
from concurrent import futures
from dataclasses import replace
from functools import partial
from math import inf
from typing import TYPE_CHECKING, TypeVar

from gpuvitals.api.requests import CommandExitRequest, SelftestNews
from gpuvitals.cards.nvml.reports import Failed, GpuProcess, Memory, OnReport
from gpuvitals.cards.nvml.supervisor import Supervisor
from gpuvitals.cards.nvml.worker import WorkerProcess
from gpuvitals.cards.state import Pause
from gpuvitals.daemon.checks import CheckRunner
from gpuvitals.daemon.settings import MonitorSettings
from gpuvitals.daemon.sources import HostWatch, read_machine, start_collectors
from gpuvitals.detectors import Detectors
from gpuvitals.detectors.monitor_blind import when_stuck
from gpuvitals.engine.engine import Engine
from gpuvitals.engine.inputs import Acknowledge, Detected, Effects, Input, Tick
from gpuvitals.engine.snapshot import CardView, Snapshot
from gpuvitals.faults.events import Event
from gpuvitals.faults.log_source import read_log
from gpuvitals.faults.system_log import follow_log
from gpuvitals.hardware.state import Collected
from gpuvitals.model.clock import Timestamp
from gpuvitals.model.errors import UserError
from gpuvitals.model.problems import Notice
from gpuvitals.platform.exits import ExitWatch
from gpuvitals.platform.waiting import WorkQueue
from gpuvitals.store.stored import Stored
from gpuvitals.tasks.activity.host_reader import HostReader
from gpuvitals.tasks.activity.nccl_ras import NcclRas
from gpuvitals.tasks.allocations import start_allocations
from gpuvitals.tasks.inputs import CommandExit, MemorySample, TaskExit
from gpuvitals.tasks.outcomes.client_exits import ClientExits
from gpuvitals.tasks.outcomes.process_exits import ProcessExits
from gpuvitals.tasks.owners import users
from gpuvitals.tasks.owners.resolver import Owners
from gpuvitals.tasks.task import Identity, ProcessUse

if TYPE_CHECKING:
    from gpuvitals.store.folder import Store

STUCK_SECONDS = 30.0
_STORM_SECONDS = 0.1  # between snapshots, while the kernel log has more
_REOPEN_SECONDS = 5.0
_ANSWER_SECONDS = 10.0

T = TypeVar("T")


def _now() -> Timestamp:
    return Timestamp(time.monotonic(), time.time())


class Monitor:
    """Call `start`, then `turn` again and again, then `close`, all from one thread."""

    def __init__(
        self,
        settings: MonitorSettings,
        store: "Store | None" = None,
        on_snapshot: Callable[[Snapshot], None] = lambda _: None,
        on_events: Callable[[Iterable[Event]], None] = lambda _: None,
        first_worker: WorkerProcess | None = None,
        exit_watch: ExitWatch | None = None,
        on_report: OnReport = lambda _: None,
    ) -> None:
        self._paths = paths = settings.paths
        self._store, self._on_snapshot, self._on_events = store, on_snapshot, on_events
        self._on_report = on_report
        self._machine = read_machine(paths, simulated=settings.child_command is not None)
        self._detectors = Detectors(settings.drain)
        self.queue, self._owners = WorkQueue(), Owners(paths, settings.allocations_dir)
        self._allocations = settings.allocations_dir, settings.allocations_kubelet
        stored = (store and store.open()) or Stored()
        self.announced = stored.state.announced
        self._engine = Engine(settings.engine, self._machine, stored, now := _now())
        self._snapshot = replace(self._engine.snapshot(now), problems=())
        self._host = HostWatch(paths, settings.library_path, self.post)
        self._clients = ClientExits(paths, self.post)
        self._exits = ProcessExits(paths, exit_watch or ExitWatch(paths.procfs), self.post)
        self._processes = HostReader(paths, self.post)
        self._checks = CheckRunner(paths, settings.library_path, self.post)
        self._nccl = NcclRas(settings.nccl_ras, self.post) if settings.nccl_ras else None
        self._nvml = Supervisor(settings.worker, settings.child_command)
        self._nvml.started_early = first_worker
        self._log = follow_log(paths, self._machine.boot_id, self._engine.log_cursor())
        self._changed = self._in_storm = False
        self._turned_at = self._opened_at = now.monotonic

    def start(self) -> None:
        self._follow(self._snapshot)
        self._host.start()
        self._host.first_look.wait(1)  # a sleeping card must be known before NVML starts
        self.queue.run()
        self._publish()
        self._read_nvml(time.monotonic())
        start_collectors(self._paths, self.post)
        start_allocations(*self._allocations, self._paths, self.post)

    def turn(self, deadline: float = inf) -> None:
        """Wait until a source has news or until `deadline`, and take the news in."""
        engine, supervisor, log = self._engine, self._nvml, self._log
        tick_at = self._snapshot.taken.monotonic + _STORM_SECONDS if self._changed else inf
        due = [deadline, tick_at, engine.deadline(), supervisor.deadline()]
        descriptors = supervisor.filenos()
        if log_open := engine.accepts_log(time.monotonic()):
            due.append(log.deadline() or inf)
            descriptors += filter(None, [log.fileno()])
        readable = self.queue.wait(descriptors, min(due) - time.monotonic())
        self._turned_at = time.monotonic()
        self.queue.run()
        self._read_nvml(self._turned_at)
        now = _now()
        if log_open and (log.fileno() in readable or now.monotonic >= (log.deadline() or inf)):
            read = read_log(log, self._owners, now)
            self._in_storm = read.batch.more
            self._apply(read)
        if (self._changed and not self._in_storm) or now.monotonic >= min(
            tick_at, engine.deadline()
        ):
            self._reopen_store(now.monotonic)
            self._publish()

    def close(self) -> None:
        self.queue.run()
        self._nvml.close()
        self._log.close()
        self._apply(Tick(final=True))
        if self._store:
            self._store.close()

    def _apply(self, input: Input) -> Effects:
        effects = self._engine.apply(input, _now())
        self._changed |= effects.changed
        if effects.events:
            self._on_events(effects.events)
        if effects.save and self._store:
            self._store.save(effects.save, effects.durable)
        if effects.check:
            self._checks.request(effects.check)
        if effects.polling:
            self._nvml.follow(effects.polling)
            if effects.polling.hold:  # the child's files must not count as another client's
                self._nvml.wait_for_release()
            for status in self._nvml.new_status():
                self._on_report(status)
                self._apply(status)
            return self._apply(input)
        return effects

    def _publish(self) -> None:
        self._apply(Tick())
        self._apply(Notice("store", self._store.error if self._store else ""))
        self._snapshot = self._detectors.with_problems(self._engine.snapshot(_now()))
        self._changed = False
        self._apply(Detected(self._snapshot.problems))
        self._follow(self._snapshot)
        self._on_snapshot(self._snapshot)

    def _follow(self, snapshot: Snapshot) -> None:
        """Tell the sources what to look for."""
        self._host.follow(snapshot.nvml, {c.pci_bus_id: c.asleep for c in snapshot.cards})
        self._clients.follow(snapshot.tasks.history, snapshot.taken.wall)
        self._processes.follow(snapshot.tasks, snapshot.taken.monotonic)
        if self._nccl:
            self._nccl.follow(snapshot.tasks, snapshot.taken.monotonic)

    def _read_nvml(self, now: float) -> None:
        known: dict[int, tuple[Identity, bool]] = {}  # a batch lists each process again and again
        for report in (*self._nvml.step(now), *self._nvml.new_status()):
            self._on_report(report)
            if isinstance(report, Memory):
                processes = (self._use(each, known, now) for each in report.holders or ())
                self._apply(MemorySample(report, tuple(processes)))
            elif not isinstance(report, Failed):
                self._apply(report)

    def _use(
        self, listed: GpuProcess, known: dict[int, tuple[Identity, bool]], now: float
    ) -> ProcessUse:
        if listed.pid not in known:
            identity = self._owners.identify(listed.pid, now)
            known[listed.pid] = identity, self._exits.watch(identity)
            self._clients.watch(identity)
        identity, watched = known[listed.pid]
        return ProcessUse(
            identity, listed.memory_bytes, listed.graphics, listed.compute, watched=watched
        )

    def _reopen_store(self, now: float) -> None:
        if self._store and now >= self._opened_at + _REOPEN_SECONDS:
            self._opened_at = now
            if stored := self._store.open():
                self._apply(stored)
                self._log.close()
                self._log = follow_log(
                    self._paths, self._machine.boot_id, self._engine.log_cursor()
                )
                self._apply(read_log(self._log, self._owners, _now()))
            for loss in self._store.take_losses():
                self._apply(loss)

    def _repair_store(self, cause: str) -> None:
        if self._store:
            self._store.on_damage(cause)
            self._opened_at = -inf
            self._reopen_store(time.monotonic())

    # What follows may be called from other threads.

    def post(self, input: Input) -> None:
        no_news = isinstance(input, Collected) and input.repeated
        self.queue.post(partial(self._apply, input), wake=not no_news)

    def snapshot(self) -> Snapshot:
        stuck = time.monotonic() - self._turned_at > STUCK_SECONDS
        return when_stuck(self._snapshot) if stuck else self._snapshot

    def acknowledge(self, names: tuple[str, ...]) -> tuple[CardView, ...]:
        return self._change(Acknowledge(names), lambda effects: effects.acknowledged)

    def pause(self, pause: Pause) -> bool:
        """Begin a pause, or with 0 end it. True if no child holds the driver any more."""
        return self._change(pause, lambda _: pause.seconds > 0 and self._nvml.wait_for_release())

    def notice(self, notice: Notice) -> None:
        self._change(notice, lambda _: None)

    def repair_store(self, cause: str) -> None:
        """A request has met damage. It can be tried again when this returns."""
        self.queue.post(partial(self._repair_store, cause))
        self._change(Tick(), lambda _: None)

    def task_exit(self, exit: TaskExit) -> None:
        self._change(exit, lambda _: None)

    def command_exit(self, request: CommandExitRequest, uid: int | None) -> None:
        user = None if uid is None else users.name(self._paths.rootfs, uid)[0]
        exit = CommandExit(request.pids, request.status, request.seconds, user)
        self._change(exit, lambda _: None)

    def selftest_news(self, news: SelftestNews) -> None:
        self._change(news, lambda _: None)

    def _change(self, input: Input, result: Callable[[Effects], T]) -> T:
        """Have the loop apply an input, save and publish, and wait for that."""
        answer: futures.Future[T] = futures.Future()

        def in_loop() -> None:
            try:
                effects = self._apply(input)
            except UserError as error:
                answer.set_exception(error)
                return
            self._publish()
            answer.set_result(result(effects))

        self.queue.post(in_loop)
        try:
            return answer.result(_ANSWER_SECONDS)
        except futures.TimeoutError as error:
            raise UserError("the daemon's loop is stuck") from error
