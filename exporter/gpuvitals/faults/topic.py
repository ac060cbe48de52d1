"""From the kernel log's lines and NVML's reports to counted events and verdicts."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import inf

from msgspec import structs

from gpuvitals.api.requests import RecordReset, RecordTest
from gpuvitals.cards.inventory import UNSEEN_HOST
from gpuvitals.cards.nvml.reports import Readings, XidReport
from gpuvitals.cards.state import Accepted, CardRecord
from gpuvitals.cards.topic import Cards
from gpuvitals.faults import clues
from gpuvitals.faults.catalogue import Catalogue
from gpuvitals.faults.counter import EventCounter
from gpuvitals.faults.duplicates import Duplicates, is_report_of
from gpuvitals.faults.events import Action, Event, LogBatch, LogRead, event_name
from gpuvitals.faults.follow_on import FollowOns
from gpuvitals.faults.init_failures import InitFailures
from gpuvitals.faults.state import BootFaults, FaultsState, FaultsView
from gpuvitals.faults.verdict import UNCORRECTED_ERRORS
from gpuvitals.faults.verdicts import SWITCH_RECORD, Verdicts
from gpuvitals.model.clock import Timestamp
from gpuvitals.model.host import device_address
from gpuvitals.model.owner import Owner
from gpuvitals.model.problems import FABRIC, Notice
from gpuvitals.tasks.topic import Tasks

_ONLY_THE_CALLER = (119, 175)  # the process that these Xids name is not at fault


class Faults:
    def __init__(self, cards: Cards, tasks: Tasks, actions: Mapping[int, Action]) -> None:
        self._cards, self._inventory, self._tasks = cards, cards.inventory, tasks
        self._catalogue = Catalogue(actions)
        self.new_events: list[Event] = []  # until the engine takes them
        self.driver_loads = self._lines_read = 0  # since the daemon's start

    def restore(
        self,
        state: FaultsState,
        events: Mapping[int, Event],
        boot_id: str,
        rebooted: bool,
        now: Timestamp,
    ) -> None:
        # If damage has cost the state, the log is read again, and its lines are among the events.
        self._counted_until = -inf
        if state.counts.events < max(events, default=0):
            state.counts.events = max(events)
            self._counted_until = max(event.time or 0 for event in events.values()) + 1
        if rebooted:
            state.boot = BootFaults(first_event=state.counts.events + 1)
        self._state, self._boot = state, state.boot
        self.counter = EventCounter(state.counts, events)
        self.verdicts = Verdicts(state.health, boot_id, now.wall)
        self.init_failures = InitFailures(state.boot.init_failures, self._inventory)
        self.log = LogRead(LogBatch(more=True), up=False)  # the last read, without its events
        self._reload_logged = False
        self._follow_ons, self._duplicates = FollowOns(), Duplicates(state.boot.unlogged)
        self.last_xids: dict[str, tuple[int, str]] = {}  # code and name, by UUID
        self._crash: Event | None = None
        # Who had which pid when the daemon last ran, for what was logged while it did not.
        self._last_owners = {
            pid: task.owner
            for task in self._tasks.tracker.unseen()
            for pid, _ in task.memo.processes
        }
        for event in self.this_boot():
            self._place(event)
        for clue in filter(None, map(clues.of_event, events.values())):
            self._tasks.outcomes.add(clue)
        if rebooted:
            self.verdicts.on_new_driver()

    def apply(self, input: object, now: Timestamp) -> bool:
        match input:
            case LogRead():
                return self._on_log(input, now)
            case XidReport():
                self._on_report(input, now)
            case Readings() if card := self._inventory.by_uuid(input.uuid):
                self.verdicts.on_readings(card, input.values, now.wall)
                self.init_failures.on_readings(card.pci_bus_id, now.wall)
            case RecordTest():
                for tested in self._inventory.by_name(input.card):
                    self.verdicts.on_test(tested, input.action, input.test.detail, now.wall)
            case RecordReset():
                for reset in self._inventory.by_name(input.card):
                    self.verdicts.on_reset(reset)
            case _:
                return False
        return True

    def _on_report(self, report: XidReport, now: Timestamp) -> None:
        card = self._inventory.by_uuid(report.uuid)
        event = Event(
            "xid",
            pci=device_address(card.pci_bus_id) or None if card else None,
            code=report.code,
            mig_instance=report.mig_instance,
            time=now.at(report.at).wall,
            source="nvml",
        )
        event = self._explain(event, card, None)
        if event.cause == "app":
            owner = self._tasks.usage.sole_owner(report.uuid, report.mig_instance)
            event = replace(event, owner=owner)
        self._duplicates.add_report(event, report.at)

    def _on_log(self, read: LogRead, now: Timestamp) -> bool:
        batch, before = read.batch, self.log
        loads = deque(batch.module_loads)
        for event in batch.events:
            while loads and loads[0] <= (event.time or 0):
                loads.popleft()
                self._on_load()
            event = self._explain(event, self._card_of(event), self._owner(event))
            if (event.time or inf) > self._counted_until:
                self._count_line(self._place(event), now)
        if loads:
            self._on_load()
        for death in batch.deaths:
            self._tasks.outcomes.add(clues.of_death(death, now.wall))
        self.counter.counts.dropped += batch.dropped
        self._lines_read += len(batch.events) + batch.dropped
        self._boot.cursor = batch.cursor or self._boot.cursor
        self.log = replace(read, batch=LogBatch(more=batch.more))
        if not batch.more:
            self._last_owners.clear()
            self._counted_until = -inf
        news = batch.events or batch.module_loads or batch.deaths or batch.dropped
        return bool(news) or self.log != before

    def tick(self, now: Timestamp, final: bool) -> None:
        if self.has_looked():
            self._count_unlogged(now)
        for card in () if final else self._inventory.cards:
            self.verdicts.stored(card)  # with its UUID, a card takes over its slot's evidence
            if (presence := self._cards.presence(card)) in ("up", "lost"):
                lost = presence == "lost"
                reset = lost and self._inventory.needs_reset(card, self._cards.polling.unpolled)
                self.verdicts.on_presence(card, lost, now.wall, reset)
            if self.verdicts.health(card).unconfirmed and self._was_asked(card):
                readings = self._cards.readings_of(card)
                self.verdicts.confirm(card, readings.values if readings else {})
        self.counter.forget_tasks(self._tasks.tracker.tasks(), now.wall)

    def _was_asked(self, card: CardRecord) -> bool:
        """Whether NVML has read the card, or has failed to."""
        unused = self._cards.polling.unpolled | self._inventory.host.passed_through
        nvml = self._inventory.nvml
        waiting = nvml.state in ("starting", "paused") or nvml.silent
        return not waiting and card.pci_bus_id not in unused

    def _count_unlogged(self, now: Timestamp) -> None:
        """Take what only the driver's files or NVML have shown."""
        if self._inventory.host is not UNSEEN_HOST:
            self._on_module(self._inventory.host.module)
        for report in self._duplicates.unlogged_reports(now.monotonic, self.log.up):
            self._duplicates.remember(event := self._place(report))
            self.counter.add_for_task(event, 1)
            self._count(event, now)

    def _count(self, event: Event, now: Timestamp) -> None:
        self.counter.add(event)
        self._judge(event)
        self.new_events.append(event)
        if clue := clues.of_event(event):
            self._tasks.outcomes.add(clue)
        if event.follows is None and event.cause != "info":
            self._cards.recorder.trigger(event.uuid, event_name(event), event.time, now)

    def acknowledge(self, accepted: Accepted, now: Timestamp) -> None:
        failed = self.init_failures.current(working=())
        for card in accepted.cards:
            only_lost = self.verdicts.health(card).reasons.keys() <= {"lost"}
            unstarted = card.pci_bus_id in failed and self._cards.presence(card) == "lost"
            card.removed = unstarted and only_lost
            self.verdicts.acknowledge(card, now.wall)
        for bus in accepted.names:
            self.init_failures.clear(bus)
        if accepted.has(FABRIC):
            self.verdicts.acknowledge(SWITCH_RECORD, now.wall)
        if accepted.whole_machine:
            self.init_failures.clear()

    def urgent_state(self) -> object:
        """Without the cursor, which other drivers' messages move too."""
        boot, counts = structs.replace(self._boot, cursor=None), self._state.counts
        return boot, self._state.health, counts.events, self._lines_read

    def has_looked(self) -> bool:
        """Whether the log has been read to its end."""
        return not self.log.batch.more

    def deadlines(self, ticked: float) -> Iterator[float]:
        if self.has_looked():
            yield self._duplicates.deadline()

    def notices(self) -> Iterator[Notice]:
        if self.has_looked() and not self.log.up:
            yield Notice("kernel_log", self.log.detail)

    def view(self, now: Timestamp) -> FaultsView:
        counts, cards = self._state.counts, self._cards
        working = (card.pci_bus_id for card in cards.present() if cards.is_up(card))
        return FaultsView(
            events=self.counter.latest(),
            xids=tuple(counts.xids.values()),
            task_xids=tuple(counts.task_xids.values()),
            sxids=tuple(counts.sxids.values()),
            event_counts=dict(counts.kinds),
            init_failures=self.init_failures.current(working) if self._boot.init_failures else {},
            switch_verdict=self.verdicts.verdict(SWITCH_RECORD, now.wall),
            crash=self._crash,
            log_source=self.log.source,
            log_up=self.log.up,
            log_dropped=counts.dropped,
        )

    def may_release_for_reset(self, now: Timestamp) -> bool:
        """Whether a card needs a reset, and no evidence is lost if the driver is released.

        Xids then come only from the log. Without persistence mode, the count of errors is zeroed.
        """
        cards, read = (*self._cards.present(), SWITCH_RECORD), self._cards.readings.values()
        waits = any(self.verdicts.verdict(card, now.wall).action == "reset_gpu" for card in cards)
        would_zero = (
            each.values.get(UNCORRECTED_ERRORS) and not each.values.get("persistence_mode")
            for each in read
        )
        return waits and self.log.up and not any(would_zero)

    def this_boot(self) -> list[Event]:
        """The events that are kept, oldest first."""
        return [e for number, e in self.counter.events.items() if number >= self._boot.first_event]

    def _count_line(self, line: Event, now: Timestamp) -> None:
        counted, counted_for_task = self._duplicates.add_line(line, now.monotonic_of(line.time))
        self.counter.add_for_task(line, line.count - counted_for_task)
        if counted < line.count:
            self._count(replace(line, count=line.count - counted), now)
            return
        for number, kept in self.counter.events.items():
            if is_report_of(line, kept):
                self.counter.amend(number, replace(line, follows=kept.follows))
                break
        if not self.is_acknowledged(line):
            self._judge(line)  # its text may need a stronger action than its code

    def is_acknowledged(self, event: Event) -> bool:
        """Whether someone has cleared the event's card since."""
        card = self._inventory.by_address(event.pci)
        return card is not None and (event.time or 0) < self.verdicts.health(card).acknowledged

    def _judge(self, event: Event) -> None:
        if event.kind == "init_failed":
            self.init_failures.on_event(event)
        elif event.kind == "sxid":
            self.verdicts.on_switch_event(event)
        elif event.gpu is not None:
            self.verdicts.on_event(self._inventory.cards[event.gpu], event)

    def _place(self, event: Event) -> Event:
        if event.kind == "xid" and event.uuid:
            self.last_xids[event.uuid] = event.code or 0, event.name
        elif event.kind == "driver_crash" and event.action == "reboot":
            self._crash = event
        return self._follow_ons.place(event)

    def _on_module(self, module: str) -> None:
        """Take the module's load as the driver's files show it. The log may have told of it.

        A word that is missing may only have been unreadable, so it shows no reload.
        """
        known, seen = self._boot.module.split(), module.split()
        reloaded = any(before != after for before, after in zip(known, seen, strict=False))
        if reloaded and not self._reload_logged:
            self._on_new_driver()
        if reloaded or len(seen) > len(known):
            self._boot.module, self._reload_logged = module, False

    def _on_load(self) -> None:
        self._on_new_driver()
        self._reload_logged = True

    def _on_new_driver(self) -> None:
        self.verdicts.on_new_driver()
        self.init_failures.clear()
        self._cards.on_new_driver()
        self.driver_loads += 1

    def _card_of(self, event: Event) -> CardRecord | None:
        cards = self._inventory.cards
        if event.source == "eventlog" and not event.pci and len(cards) == 1:
            return cards[0]
        return self._inventory.by_address(event.pci)

    def _owner(self, event: Event) -> Owner | None:
        if event.pid is None or event.kind != "xid" or event.code in _ONLY_THE_CALLER:
            return None
        name = event.process or "unknown"
        known = event.owner or self._last_owners.get(event.pid)
        return known or Owner("process", name, f"{name}-{event.pid}")

    def _explain(self, event: Event, card: CardRecord | None, owner: Owner | None) -> Event:
        uuid, gpu = (card.uuid, card.gpu) if card else ("", None)
        return self._catalogue.explain(replace(event, uuid=uuid, gpu=gpu, owner=owner))
