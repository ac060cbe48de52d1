"""When to poll NVML, and when to release the driver."""

from collections.abc import Collection
from math import inf
from typing import Protocol

from msgspec import Struct

from gpuvitals.api.reports import AFTER_SECONDS
from gpuvitals.cards.driver.files import HostView, NewClient
from gpuvitals.cards.driver.versions import from_files
from gpuvitals.cards.inventory import Inventory
from gpuvitals.cards.nvml.reports import PollingChange
from gpuvitals.model import intervals
from gpuvitals.model.host import NvmlState

IDLE_SECONDS = 15.0  # then a card that can sleep is left alone
FALLING_ASLEEP_SECONDS = 45.0  # if a card is still awake after this, another program keeps it awake
RETRY_SECONDS = 600.0
_BETWEEN_RESETS_SECONDS = 10.0  # a tool may reset several cards, one after another
_JUDGING_SECONDS = 1.0  # the readings are judged before they are dropped


class CardUsers(Protocol):
    def is_idle(self, uuid: str) -> bool: ...

    def in_use(self) -> bool: ...


class _Card(Struct):
    due: float  # while polled: when to stop; otherwise: when to give up waiting for its sleep
    unpolled: bool = False
    slept: bool = False


class SleepPolicy:
    """Asking NVML wakes a card and keeps it awake. Cards are named by bus id."""

    def __init__(self) -> None:
        self._cards: dict[str, _Card] = {}

    def unpolled(
        self, now: float, can_sleep: Collection[str], asleep: Collection[str], idle: Collection[str]
    ) -> frozenset[str]:
        """The cards to leave alone now."""
        self._cards = {bus: self._cards.get(bus) or _Card(now + IDLE_SECONDS) for bus in can_sleep}
        for bus, card in self._cards.items():
            if bus in asleep:
                card.unpolled = card.slept = True
            elif card.unpolled and (card.slept or now >= card.due):
                self._cards[bus] = _Card(now + (IDLE_SECONDS if card.slept else RETRY_SECONDS))
            elif not card.unpolled and bus not in idle:
                card.due = max(card.due, now + IDLE_SECONDS)
            elif not card.unpolled and now >= card.due:
                card.unpolled, card.due = True, now + FALLING_ASLEEP_SECONDS
        return frozenset(bus for bus, card in self._cards.items() if card.unpolled)


class ResetPolicy:
    """Releases the driver while a card waits for a reset and no card is in use.

    A reset is refused while any program has the card open, and the driver announces none. One card
    cannot be released alone: with driver 580, `nvmlInit` opens a card before any call names it,
    and `NVML_INIT_FLAG_NO_ATTACH` hides all cards.
    """

    def __init__(self) -> None:
        self.released = False
        self.due = inf  # while the cards are read: when to stop; otherwise: when to read them
        self._latest = inf  # a tool that tries again and again must not blind us
        self._was_idle = self._saw_reset = False
        self._client: NewClient = ""

    @property
    def awaits_reset(self) -> bool:
        """Also while the cards are read between two releases."""
        return self.due < inf

    def follow(self, now: float, wanted: bool, idle: bool, client: NewClient) -> None:
        """`idle` says that all cards answer, and that none is in use."""
        if not wanted:
            self.released, self.due = False, inf
        elif self.released:
            if "reset" in (client, self._client):
                self._saw_reset, self.due = True, min(now + _BETWEEN_RESETS_SECONDS, self._latest)
            if client == "program" and not self._saw_reset:
                self.released, self.due = False, now + IDLE_SECONDS
            elif now >= self.due:
                self.released = False
        elif not self.awaits_reset:
            self.due = now + AFTER_SECONDS  # the fault's flight record is then whole
        elif idle and not self._was_idle:
            self.due = max(self.due, now + _JUDGING_SECONDS)
        elif idle and now >= self.due:
            self.released, self.due = True, now + intervals.RELEASED_CARDS
            self._latest, self._saw_reset = self.due + intervals.RELEASED_CARDS, False
        self._was_idle, self._client = idle, client


class PollingPolicy:
    """Stops the NVML child for a pause, a mismatch, a reset, or cards that can sleep."""

    def __init__(self, inventory: Inventory) -> None:
        self.unpolled: frozenset[str] = frozenset()
        self._inventory, self._sleep_policy = inventory, SleepPolicy()
        self.reset = ResetPolicy()
        self._host: HostView | None = None
        self._for_reload = False
        self._hold: tuple[NvmlState, str] | None = None

    def decide(
        self, users: CardUsers, now: float, paused: bool, may_release: bool
    ) -> PollingChange | None:
        """What has to change since the last call, if anything."""
        host, cards = self._inventory.host, self._inventory.cards
        idle = [c.pci_bus_id for c in cards if host.can_sleep and users.is_idle(c.uuid)]
        unpolled = self._sleep_policy.unpolled(now, host.can_sleep | host.asleep, host.asleep, idle)
        listed, before = [card.pci_bus_id for card in host.cards], self._host
        restart = (
            before is None
            or unpolled != self.unpolled
            or (host.module, host.nvml_path) != (before.module, before.nvml_path)
            or not set(listed) <= {card.pci_bus_id for card in before.cards}
            or self._has_new_uuid(host, before)
        )
        failing = self._inventory.nvml.state != "ok"
        retry = failing and before is not None and from_files(host) != from_files(before)
        self._host, self.unpolled = host, unpolled
        same_cards = before is not None and host.gone == before.gone
        self._follow_reset(users, now, may_release and same_cards and not paused)
        held, self._hold = self._hold, self._reason_to_hold(host, users, paused)
        if not (restart or retry or held != self._hold):
            return None
        # NVML numbers cards in bus order, as the driver's files list them.
        skip = tuple(index for index, bus in enumerate(listed) if bus in unpolled)
        return PollingChange(self._hold, restart, retry, skip, host.nvml_path)

    def _follow_reset(self, users: CardUsers, now: float, allowed: bool) -> None:
        host, nvml = self._inventory.host, self._inventory.nvml
        wanted = allowed and host.clients_visible and not from_files(host).mismatch
        # Each new child would open a card that hangs, and might be stuck for good.
        all_answer = nvml.state == "ok" and not (nvml.silent or nvml.hung)
        idle = wanted and all_answer and not users.in_use()
        self.reset.follow(now, wanted, idle, host.new_client)

    def _has_new_uuid(self, host: HostView, before: HostView) -> bool:
        """Whether the driver has started a card that the running NVML omits."""
        if host is before or self._inventory.nvml.state != "ok":
            return False
        known = {"", *self._inventory.facts, *(card.uuid for card in before.cards)}
        return any(card.uuid not in known for card in host.cards)

    def _reason_to_hold(
        self, host: HostView, users: CardUsers, paused: bool
    ) -> tuple[NvmlState, str] | None:
        if not from_files(host).mismatch:
            self._for_reload = False
        elif self._inventory.nvml.state == "ok" and not users.in_use():
            self._for_reload = True
        if paused:
            return "paused", "paused on request"
        if self.unpolled and len(self.unpolled) == len(host.cards):
            return "paused", "the card is idle, and is not read so that it can sleep"
        if self._for_reload:
            return "mismatch", "no program uses a card, so you can reload the kernel module"
        if self.reset.released:
            return "paused", "no card is in use, and none is read, so that any tool can reset one"
        return None
