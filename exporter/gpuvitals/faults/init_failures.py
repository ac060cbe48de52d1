"""Cards that the driver could not start. NVML may omit them, so only the kernel log tells."""

from collections.abc import Iterable

from gpuvitals.api.status import Reason
from gpuvitals.cards.inventory import Inventory
from gpuvitals.faults.events import Event
from gpuvitals.model import intervals
from gpuvitals.model.bounded import put_latest

_MAX_CARDS = 64
_STALE_SECONDS = 2 * intervals.IDLE_ROUND  # a card's last readings can outlast its failure
_NVML_HAS_LOOKED = ("ok", "no_cards", "error")


class InitFailures:
    """Keeps the stored `failures` up to date. Cards are named by bus id."""

    def __init__(self, failures: dict[str, Reason], inventory: Inventory) -> None:
        self._failures, self._inventory = failures, inventory

    def on_event(self, event: Event) -> None:
        """Old drivers give no address. The driver learns a card's UUID by starting the card."""
        unstarted = [card.pci_bus_id for card in self._inventory.cards if not card.uuid]
        for bus in [f"{event.pci}.0"] if event.pci else unstarted:
            since = self._failures[bus].since if bus in self._failures else event.time or 0.0
            reason = Reason(event.kind, "reboot", event.message, since)
            put_latest(self._failures, bus, reason, _MAX_CARDS)

    def on_readings(self, bus: str, now: float) -> None:
        if bus in self._failures and abs(now - self._failures[bus].since) > _STALE_SECONDS:
            del self._failures[bus]

    def clear(self, bus: str | None = None) -> None:
        for each in [each for each in self._failures if bus in (None, each)]:
            del self._failures[each]

    def current(self, working: Iterable[str]) -> dict[str, Reason]:
        """The failures that still hold. A card that works, sleeps or is given away has none."""
        host, looked = self._inventory.host, self._inventory.nvml.state in _NVML_HAS_LOOKED
        cards = () if looked else self._inventory.cards
        started = {card.pci_bus_id for card in cards if card.uuid and not card.down}
        ignored = {*working, *started, *host.passed_through, *host.asleep}
        return {bus: reason for bus, reason in self._failures.items() if bus not in ignored}
