"""The state of the machine. Inputs change it, and a snapshot shows it."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Protocol

from msgspec import Struct, field, structs

from gpuvitals.cards.driver.versions import from_files
from gpuvitals.cards.nvml.reports import NvmlSnapshot
from gpuvitals.cards.state import Accepted, CardRecord, CardsState
from gpuvitals.cards.topic import Cards
from gpuvitals.engine.inputs import (
    Acknowledge,
    Announced,
    CheckRequest,
    CheckResults,
    Detected,
    Effects,
    Input,
    LogOverflow,
    Tick,
)
from gpuvitals.engine.problem_history import ProblemHistory
from gpuvitals.engine.schedules import CheckSchedule, SaveSchedule
from gpuvitals.engine.snapshot import CardView, Snapshot
from gpuvitals.faults.events import Action, Event, LogCursor
from gpuvitals.faults.topic import Faults
from gpuvitals.faults.verdicts import SWITCH_RECORD
from gpuvitals.hardware.expectations import Stated
from gpuvitals.hardware.topic import Hardware
from gpuvitals.model.clock import Timestamp
from gpuvitals.model.errors import UserError
from gpuvitals.model.host import Machine
from gpuvitals.model.problems import ACK_WORDS, DATABASE, LOG, Notice, Problem
from gpuvitals.store.stored import Loss, Stored
from gpuvitals.tasks.outcomes.outcome import Outage
from gpuvitals.tasks.task import Pool
from gpuvitals.tasks.topic import Tasks, TasksConfig

_READY_SECONDS = 6.0  # by then the daemon is ready, whatever it has seen
_NAMING_SECONDS = 2.0  # how long the log's backlog waits for NVML to name the cards


class Topic(Protocol):
    """One part of the machine's state. It may use the topics that come before it."""

    def apply(self, input: object, now: Timestamp) -> bool:
        """Take an input, if it is one of its own. Return whether a new snapshot is needed."""

    def tick(self, now: Timestamp, final: bool) -> None:
        """Do what depends on time, or on several inputs."""

    def acknowledge(self, accepted: Accepted, now: Timestamp) -> None: ...

    def urgent_state(self) -> object:
        """The stored state whose change is saved at once."""

    def has_looked(self) -> bool:
        """Whether its sources have given their first news."""

    def deadlines(self, ticked: float) -> Iterator[float]:
        """When it needs a tick, on the monotonic clock."""


class EngineConfig(Struct, frozen=True):
    """The flags that change the rules."""

    tasks: TasksConfig = field(default_factory=TasksConfig)
    xid_actions: Mapping[int, Action] = field(default_factory=dict)
    stated: Stated = field(default_factory=Stated)
    releases_for_reset: bool = False  # a daemon does. A person who runs `top` wants the readings


class Engine:
    """`apply` is the only writer. Nothing here does I/O or reads a clock."""

    def __init__(
        self, config: EngineConfig, machine: Machine, stored: Stored, now: Timestamp
    ) -> None:
        self._machine, self._checks = machine, CheckSchedule()
        self._releases_for_reset = config.releases_for_reset
        self._cards = cards = Cards(machine, now)
        self._tasks = tasks = Tasks(cards, config.tasks, machine)
        self._faults = faults = Faults(cards, tasks, config.xid_actions)
        self._hardware = hardware = Hardware(cards, faults, config.stated, machine, now)
        self._topics: tuple[Topic, ...] = cards, faults, tasks, hardware
        self._notices: dict[str, Notice] = {}
        self._began = self._ticked = now.monotonic
        self._ready, self._log_lines_dropped = False, 0
        self._restore(stored, now)

    def _restore(self, stored: Stored, now: Timestamp) -> None:
        self._state = state = stored.state
        if rebooted := state.boot_id != self._machine.boot_id:
            state.boot_id, state.cards = self._machine.boot_id, CardsState()
            state.tasks.cards, state.tasks.tests = {}, []
        self._cards.restore(state.cards, stored.cards)
        self._tasks.restore(state.tasks, stored.tasks, now)
        self._faults.restore(state.faults, stored.events, state.boot_id, rebooted, now)
        self._hardware.restore(state.hardware, rebooted)
        self._problems = ProblemHistory(stored.problems, state.saved_at)
        self._saves = SaveSchedule(now)
        for problem in stored.problems:
            self._tell_tasks(problem)

    def apply(self, input: Input, now: Timestamp) -> Effects:
        """Take one input. One that raises UserError has changed nothing."""
        changed = True
        match input:
            case Tick():
                return self._tick(now, input.final)
            case Acknowledge(names):
                return Effects(acknowledged=self._acknowledge(names, now))
            case Detected(problems):
                changed = self._on_problems(problems, now)
            case CheckResults():
                self._checks.on_results(input)
            case Announced(keys):
                self._state.announced = sorted(keys)
            case LogOverflow(lines):
                self._log_lines_dropped = lines
            case Notice(key):
                changed, self._notices[key] = self._notices.get(key) != input, input
            case Loss(part):
                self._state.losses[part] = input
            case Stored():
                self._restore(input, now)
            case _:
                changed = True in [topic.apply(input, now) for topic in self._topics]
        return Effects(changed, self._take_events())

    def _on_problems(self, problems: tuple[Problem, ...], now: Timestamp) -> bool:
        known = {problem.id for problem in self._problems.open()}
        changed = self._problems.update(problems, self._cards.named_by, now.wall, self._ready)
        for problem in changed:
            self._tell_tasks(problem)
            if problem.id not in known:
                self._cards.record(problem, now)
        return bool(changed)

    def _tell_tasks(self, problem: Problem) -> None:
        if problem.severity == "critical":
            outage = Outage(problem.title, problem.since or 0, problem.ended, problem.uuids)
            self._tasks.outcomes.on_outage(outage)

    def _take_events(self) -> tuple[Event, ...]:
        events, self._faults.new_events = self._faults.new_events, []
        return tuple(events)

    def _tick(self, now: Timestamp, final: bool) -> Effects:
        cards, faults = self._cards, self._faults
        may_release = self._releases_for_reset and faults.may_release_for_reset(now)
        if not final and (change := cards.polling_change(self._tasks.usage, now, may_release)):
            return Effects(polling=change)
        self._ticked = now.monotonic
        for topic in self._topics:
            topic.tick(now, final)
        late = now.monotonic >= self._began + _READY_SECONDS
        self._ready = self._ready or late or all(topic.has_looked() for topic in self._topics)

        records, nvml = cards.inventory.cards, cards.inventory.nvml
        verdicts = [faults.verdicts.verdict(card, now.wall) for card in (*records, SWITCH_RECORD)]
        judged = [
            problem.id
            for problem in self._problems.open()
            if not problem.is_about_task and problem.problem != "check_failed"
        ]
        situation = nvml.state, faults.log.up, from_files(cards.inventory.host), judged
        check = self._checks.is_due(situation, now.monotonic, can_run=nvml.state != "starting")
        return Effects(
            events=self._take_events(),
            check=self._check_request() if check and not final else None,
            save=self._to_save(now, final),
            durable=self._saves.is_durable(verdicts),
        )

    def _to_save(self, now: Timestamp, final: bool) -> Stored | None:
        cards, tasks = self._cards, self._tasks
        stored = Stored(
            self._state,
            self._faults.counter.events,
            tasks.tracker.unsaved(now, final),
            cards.lives,
            cards.recorder.minutes(now, final),
            cards.recorder.flight_records(now, final),
            problems=self._problems.unsaved(final),
        )
        news = final or stored.tasks or stored.minutes or stored.flight_records or stored.problems
        if not (news or self._saves.is_due(self._urgent_state(), self.log_cursor(), now)):
            return None
        cards.before_save(now)
        self._state.saved_at = now.wall
        stored.owner_use = tasks.accounting.before_save(now.monotonic, final)
        self._saves.on_save(self._urgent_state(), self.log_cursor(), now)
        return stored

    def _urgent_state(self) -> object:
        state = self._state
        return [topic.urgent_state() for topic in self._topics], state.announced, state.losses

    def _acknowledge(self, names: tuple[str, ...], now: Timestamp) -> tuple[CardView, ...]:
        """Clear verdicts and accept changed hardware. Return the named cards as they were."""
        present = self._cards.present()
        names = names or self._only_thing_to_accept()
        whole_machine = "all" in map(str.lower, names)
        known = {*self._hardware.expected.names(), *self._faults.init_failures.current(())}
        known.update(ACK_WORDS)
        others = (known - {card.pci_bus_id for card in present}) & set(map(str.lower, names))
        by_name = (self._cards.inventory.by_name(n) for n in names if n.lower() not in others)
        cards = list({card.gpu: card for found in by_name for card in found}.values())
        before = tuple(self._card(card, now) for card in cards)
        accepted = Accepted(cards, others | {card.pci_bus_id for card in cards}, whole_machine)
        for topic in reversed(self._topics):  # each looks at the earlier ones as they were
            topic.acknowledge(accepted, now)
        if whole_machine or DATABASE in others:
            for part, loss in self._state.losses.items():
                self._state.losses[part] = structs.replace(loss, acknowledged=True)
        self._checks.request()
        return before

    # What follows changes nothing.

    def _only_thing_to_accept(self) -> tuple[str, ...]:
        """What an `ack` without a name means."""
        things = {p.ack_names: p.title for p in self._problems.open() if p.ack_names}
        if len(things) > 1:
            choices = (f"{title}: `gpuvitals ack {' '.join(n)}`." for n, title in things.items())
            raise UserError(f"name what to accept, or give `all`. {' '.join(choices)}")
        return next(iter(things), (LOG,))

    def deadline(self) -> float:
        """When the next Tick is due if no input comes, on the monotonic clock."""
        due = [at for topic in self._topics for at in topic.deadlines(self._ticked)]
        return min(at for at in (*due, self._began + _NAMING_SECONDS) if at > self._ticked)

    def log_cursor(self) -> LogCursor | None:
        return self._state.faults.boot.cursor

    def accepts_log(self, now: float) -> bool:
        """The log's backlog can only be put on the right cards once their UUIDs are known."""
        cards = self._cards.inventory.cards
        named = bool(cards) and all(card.uuid for card in cards)
        return named or now >= self._began + _NAMING_SECONDS or self._cards.has_looked()

    def snapshot(self, now: Timestamp) -> Snapshot:
        """The machine as it stands, with the problems that the detectors found last."""
        machine, cards, tasks, faults = self._machine, self._cards, self._tasks, self._faults
        notices = (*cards.notices(), *tasks.notices(), *faults.notices(), *self._notices.values())
        return Snapshot(
            taken=now,
            hostname=machine.hostname,
            demo=machine.simulated,
            cpu_cores=machine.cpu_cores,
            booting=machine.is_booting(now),
            ready=self._ready,
            nvml=cards.nvml(now),
            driver=cards.driver(),
            cards=tuple(self._card(card, now) for card in cards.present()),
            tasks=tasks.view(),
            faults=faults.view(now),
            hardware=self._hardware.view(now),
            findings=self._checks.findings,
            checks_pending=self._checks.pending,
            notices=tuple(notice for notice in notices if notice.detail),
            log_lines_dropped=self._log_lines_dropped,
            losses=tuple(self._state.losses.values()),
            problems=self._problems.open(),
        )

    def _card(self, card: CardRecord, now: Timestamp) -> CardView:
        """All that the topics know of one card."""
        cards, fabric = self._cards, self._hardware.fabric
        facts, readings = cards.inventory.facts.get(card.uuid), cards.readings_of(card)
        pools = self._tasks.usage.pools(card.uuid, now.monotonic) if readings else (Pool(), ())
        capability = facts.compute_capability if facts else None
        ours = card.pci_bus_id not in cards.inventory.host.passed_through
        return CardView(
            gpu=card.gpu,
            uuid=card.uuid,
            pci_bus_id=card.pci_bus_id,
            name=card.name,
            minor=card.minor,
            vbios=facts.vbios if facts else "",
            compute_capability=f"{capability[0]}.{capability[1]}" if capability else "",
            up=cards.is_up(card),
            was_down=card.down and ours,
            asleep=card.pci_bus_id in cards.polling.unpolled,
            values=readings.values if readings else {},
            utilization=readings.utilization if readings else None,
            memory=pools[0],
            instances=pools[1],
            verdict=self._faults.verdicts.verdict(card, now.wall),
            acknowledged=self._faults.verdicts.health(card).acknowledged or None,
            last_xid=self._faults.last_xids.get(card.uuid),
            last_test=cards.last_test(card),
            missing_links=fabric.missing_links(card),
            last_errors=cards.last_errors(card),
            last_fabric=fabric.links(card).fabric if ours else {},
        )

    def _check_request(self) -> CheckRequest:
        nvml, readings, faults = self._cards.inventory.nvml, self._cards.readings, self._faults
        seen = NvmlSnapshot(
            nvml.state,
            nvml.detail,
            nvml.library_version,
            nvml.started if nvml.state == "ok" else None,
            {uuid: memory for uuid in readings if (memory := self._tasks.usage.memory(uuid))},
            dict(readings),
        )
        accepted = self._state.hardware.expected.acknowledged  # for the faults that name no card
        events = tuple(
            event
            for event in faults.this_boot()
            if not faults.is_acknowledged(event) and (event.pci or (event.time or inf) >= accepted)
        )
        problems = self._problems.open()
        return CheckRequest(self._checks.number, seen, events if faults.log.up else None, problems)
