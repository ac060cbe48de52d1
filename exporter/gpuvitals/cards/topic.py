"""The state of the cards: which there are, their readings and history, and when to poll them."""

from collections.abc import Iterator
from math import inf

from gpuvitals.api.requests import RecordTest
from gpuvitals.api.selftest import CardTest
from gpuvitals.api.status import Driver
from gpuvitals.cards.driver import versions
from gpuvitals.cards.driver.files import HostView
from gpuvitals.cards.history import lives
from gpuvitals.cards.history.recorder import Recorder
from gpuvitals.cards.history.records import CardLife
from gpuvitals.cards.inventory import Inventory, Presence
from gpuvitals.cards.nvml.reports import Lost, Memory, NvmlStatus, PollingChange, Readings, Started
from gpuvitals.cards.polling import CardUsers, PollingPolicy
from gpuvitals.cards.readings import ERROR_READINGS
from gpuvitals.cards.state import Accepted, CardReadings, CardRecord, CardsState, NvmlView, Pause
from gpuvitals.model import intervals
from gpuvitals.model.clock import Timestamp
from gpuvitals.model.host import Machine
from gpuvitals.model.problems import DRIVER, Notice, Problem

_UNREACHABLE = Notice(
    "card_unreachable", "The driver cannot reach one of its cards, and does not say which card."
)


class Cards:
    def __init__(self, machine: Machine, now: Timestamp) -> None:
        self._machine = machine
        self.inventory, self.recorder = Inventory(), Recorder(now)
        self.lives: dict[str, CardLife] = {}  # by UUID

    def restore(self, state: CardsState, stored_lives: dict[str, CardLife]) -> None:
        self.state = state
        self.lives |= stored_lives
        self.readings: dict[str, Readings] = {}  # by UUID, from the child that runs now
        self._before_release: dict[str, Readings] = {}  # the last readings, by UUID
        self.inventory.cards = state.cards
        self.inventory.on_host(self.inventory.host)
        self.polling = PollingPolicy(self.inventory)

    def apply(self, input: object, now: Timestamp) -> bool:
        match input:
            case Readings():
                self.readings[input.uuid] = input
                self.recorder.on_readings(input.uuid, input.values, now)
            case Lost():
                self.readings.pop(input.uuid, None)
            case Started():
                self.inventory.on_started(input)
                lives.note_start(self.lives, input, now.wall)
            case NvmlStatus():
                self.inventory.nvml = input
                if input.state not in ("starting", "paused"):
                    self.state.nvml_hung = input.state == "hung"
                    self._before_release = {}
                elif self.polling.reset.released:
                    self._before_release |= self.readings
                if input.state != "ok":
                    self.readings.clear()
            case HostView():
                self.inventory.on_host(input)
            case Pause():
                self._pause(input, now)
            case RecordTest():
                for card in self.inventory.by_name(input.card):
                    lives.note_test(self.lives, card.uuid, input.test)
            case _:
                return False
        return True

    def polling_change(
        self, users: CardUsers, now: Timestamp, may_release: bool
    ) -> PollingChange | None:
        return self.polling.decide(users, now.monotonic, self._pause_left(now) > 0, may_release)

    def tick(self, now: Timestamp, final: bool) -> None:
        for card in self.inventory.cards:
            card.removed &= self.presence(card) != "up"
            if (up := self.is_up(card)) is not None:
                card.down = not up

    def acknowledge(self, accepted: Accepted, now: Timestamp) -> None:
        for card in self.inventory.cards if accepted.whole_machine else accepted.cards:
            card.down = False
        for card in accepted.cards:
            gone = card.pci_bus_id in self.inventory.host.gone
            card.removed |= gone and self.presence(card) != "up"
        self.state.nvml_hung &= not accepted.has(DRIVER)

    def on_new_driver(self) -> None:
        self.state.nvml_hung = False
        for card in self.inventory.cards:
            card.down = False

    def named_by(self, problem: Problem) -> tuple[str, ...]:
        """The UUIDs of a problem's cards. An empty slot stands for the card that was there last."""
        last = {
            life.installations[-1].pci_bus_id: uuid
            for uuid, life in self.lives.items()
            if life.installations
        }
        numbered = (c.uuid for c in self.inventory.cards if c.gpu in (problem.gpu, *problem.gpus))
        return tuple(dict.fromkeys(filter(None, (*numbered, *map(last.get, problem.slots)))))

    def record(self, problem: Problem, now: Timestamp) -> None:
        """Keep a flight record of a new problem of the hardware, unless its event has one."""
        if problem.severity != "info" and not problem.is_about_task:
            everyone = self.inventory.facts if problem.severity == "critical" else ()
            for uuid in problem.uuids or everyone:
                if not self.recorder.records_fault(uuid):
                    self.recorder.trigger(uuid, problem.title, problem.since, now)

    def on_memory(self, memory: Memory, now: Timestamp) -> None:
        self.recorder.on_memory(memory, now)
        lives.note_size(self.lives, memory)

    def before_save(self, now: Timestamp) -> None:
        for readings in self.readings.values():
            lives.note_memory_errors(self.lives, readings, now.wall)

    def urgent_state(self) -> object:
        return self.state, self.lives

    def has_looked(self) -> bool:
        return self.inventory.nvml.state != "starting"

    def deadlines(self, ticked: float) -> Iterator[float]:
        soonest = min((each.interval for each in self.readings.values()), default=intervals.ROUND)
        yield ticked + soonest + 1  # a little later, so that the readings wake the loop first
        yield self.recorder.deadline()
        yield self.polling.reset.due
        yield self.state.pause_ends or inf
        yield from self.state.reset_pauses.values()

    def _pause(self, pause: Pause, now: Timestamp) -> None:
        state, seconds = self.state, pause.seconds
        if pause.reset:
            ends = state.reset_pauses | {pause.reset: now.monotonic + seconds}
            state.reset_pauses = {pid: end for pid, end in ends.items() if end > now.monotonic}
        elif seconds:
            state.paused_until, state.pause_ends = now.wall + seconds, now.monotonic + seconds
        else:
            state.paused_until, state.pause_ends, state.reset_pauses = None, None, {}

    def _pause_left(self, now: Timestamp) -> float:
        ends = [self.state.pause_ends or -inf, *self.state.reset_pauses.values()]
        return max(ends) - now.monotonic

    def present(self) -> list[CardRecord]:
        """The cards that are shown."""
        return [card for card in self.inventory.cards if not card.removed]

    def presence(self, card: CardRecord) -> Presence:
        return self.inventory.presence(card, card.uuid in self.readings, self.polling.unpolled)

    def is_up(self, card: CardRecord) -> bool | None:
        """None if NVML has not asked the card."""
        presence = self.presence(card)
        known = presence != "unknown" and self.inventory.nvml.state == "ok"
        return presence == "up" if known else None

    def readings_of(self, card: CardRecord) -> Readings | None:
        return self.readings[card.uuid] if self.presence(card) == "up" else None

    def last_errors(self, card: CardRecord) -> dict[str, float]:
        """While the driver is released for a reset, a site's own alerts must still see why."""
        last = self._before_release.get(card.uuid) if self.polling.reset.awaits_reset else None
        values = last.values if last else {}
        return {key: value for key, value in values.items() if key.startswith(ERROR_READINGS)}

    def last_test(self, card: CardRecord) -> CardTest | None:
        life = self.lives.get(card.uuid)
        return life.tests[-1] if life and life.tests else None

    def all_readings(self) -> list[CardReadings]:
        return [
            CardReadings(card.pci_bus_id, card.name, found.values if found else {})
            for card in self.present()
            for found in [self.readings_of(card)]
        ]

    def notices(self) -> Iterator[Notice]:
        nvml = self.inventory.nvml
        unreachable = nvml.state == "ok" and nvml.started and nvml.started.lost
        if unreachable and all(self.is_up(card) is not False for card in self.present()):
            yield _UNREACHABLE

    def driver(self) -> Driver:
        return versions.current(self.inventory.host, self.inventory.nvml, self._machine.own_root)

    def nvml(self, now: Timestamp) -> NvmlView:
        nvml, host, pause = self.inventory.nvml, self.inventory.host, self._pause_left(now)
        return NvmlView(
            state=nvml.state,
            detail=nvml.detail,
            was_hung=self.state.nvml_hung,
            silent=nvml.silent,
            restarts=nvml.restarts,
            paused_until=round(now.wall + pause) if pause > 0 else None,
            released_for_reset=self.polling.reset.released,
            without_driver=host.without_driver,
            restart_would_help=host.restart_would_help,
        )
