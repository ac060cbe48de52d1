"""What the cards' topic stores, and its part of the snapshot."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from gpuvitals.model.host import NvmlState


class CardRecord(Struct):
    """A card's number and address in this boot."""

    gpu: int
    pci_bus_id: str
    uuid: str = ""  # empty until the driver has initialised the card
    name: str = ""
    minor: int | None = None
    was_on_bus: bool = False  # sysfs has shown it, which in some sandboxes it never does
    removed: bool = False  # it has left the bus or cannot start, and someone has acknowledged that
    down: bool = False  # it gave no answer when it was last asked

    @property
    def key(self) -> str:
        return self.uuid or self.pci_bus_id


class CardsState(Struct):
    """It holds for one boot."""

    cards: list[CardRecord] = []
    paused_until: float | None = None
    pause_ends: float | None = None  # the same, on the monotonic clock
    reset_pauses: dict[int, float] = {}  # by the pid of `gpuvitals reset`: when its pause ends
    nvml_hung: bool = False  # the driver gave no answer when it was last asked


class CardReadings(NamedTuple):
    pci_bus_id: str
    name: str
    values: Mapping[str, float]  # empty while the card is not read


class Accepted(NamedTuple):
    """What one `gpuvitals ack` has named."""

    cards: list[CardRecord]
    names: set[str]  # ports, adapters, bus ids and ACK_WORDS, in lower case; also those of `cards`
    whole_machine: bool

    def has(self, name: str) -> bool:
        return self.whole_machine or name.lower() in self.names


class Pause(Struct, frozen=True):
    """`gpuvitals pause`. With 0 it ends, and so do the pauses of resets."""

    seconds: float
    reset: int = 0  # the pid of `gpuvitals reset`, which changes only its own pause


@dataclass(frozen=True, slots=True)
class NvmlView:
    """Whether NVML is read, and why not."""

    state: NvmlState = "starting"
    detail: str = ""
    was_hung: bool = False  # at its last try, which a pause or a restart does not undo
    silent: bool = False  # a call is slow, so the cards have no readings
    restarts: int = 0
    paused_until: float | None = None
    released_for_reset: bool = False  # it is paused, so that another tool can reset a card
    without_driver: tuple[str, ...] = ()  # bus ids of the cards, while no module is loaded
    restart_would_help: str = ""  # why a new daemon would do better; empty if it would not
