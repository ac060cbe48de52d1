"""Cards as people name them in a request."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuvitals.cards.history.records import CardLife
from gpuvitals.engine.snapshot import Snapshot
from gpuvitals.faults.events import Event
from gpuvitals.model.errors import NotFoundError, UserError
from gpuvitals.model.host import device_address, is_card_named
from gpuvitals.model.text import clean


class KnownCard(NamedTuple):
    """A card that the machine has or has had."""

    gpu: int | None  # None if it has been removed
    pci_bus_id: str
    life: CardLife

    def has(self, event: Event) -> bool:
        """An event with no UUID belongs to the card that is in its slot now."""
        return (
            event.uuid == self.life.uuid
            if event.uuid
            else event.pci == device_address(self.pci_bus_id)
        )


def known_cards(snapshot: Snapshot, lives: Mapping[str, CardLife]) -> list[KnownCard]:
    """The present cards in their order, then the former ones."""
    former = dict(lives)
    present = [
        KnownCard(c.gpu, c.pci_bus_id, former.pop(c.uuid, CardLife(c.uuid, c.name)))
        for c in snapshot.cards
    ]
    return present + [KnownCard(None, "", life) for life in reversed(former.values())]


def find_card(cards: list[KnownCard], name: str) -> KnownCard:
    """The card with this number, bus id, serial number, UUID or start of a UUID."""
    wanted = name.strip().lower()

    def is_named(card: KnownCard) -> bool:
        by_serial = wanted != "" and wanted == card.life.serial.lower()
        return by_serial or is_card_named(wanted, card.pci_bus_id, card.life.uuid)

    found = [card for card in cards if card.gpu is not None and wanted == str(card.gpu)]
    found = found or list(filter(is_named, cards))
    if len(found) == 1:
        return found[0]
    trouble = "fits several cards" if found else "is not a card's number, UUID, bus id or serial"
    listed = ", ".join(
        f"{c.life.uuid} (removed)" if c.gpu is None else f"{c.gpu} ({c.life.uuid or c.pci_bus_id})"
        for c in found or cards
    )
    kind = UserError if found else NotFoundError
    raise kind(f"{clean(name)!r} {trouble}. The cards are: {listed or 'none'}")
