"""What the daemon remembers across restarts. Each topic has its own section of the state.

It is stored as JSON. A field may be added with a default. Any other change needs a migration.
"""

from typing import Literal

from msgspec import Struct, field

from gpuvitals.api.reports import FlightRecord
from gpuvitals.cards.history.records import CardLife, Minute
from gpuvitals.cards.state import CardsState
from gpuvitals.faults.events import Event
from gpuvitals.faults.state import FaultsState
from gpuvitals.hardware.state import HardwareState
from gpuvitals.model.problems import Problem
from gpuvitals.tasks.accounting.use import HourlyUse
from gpuvitals.tasks.state import TasksState
from gpuvitals.tasks.task import TrackedTask

# `state` is the document with what is expected of the machine, and what holds for this boot.
Part = Literal[
    "everything", "state", "verdicts", "counters", "events", "cards",
    "tasks", "problems", "usage", "history", "flight_records",
]  # fmt: skip
PART_NAMES: dict[Part, str] = {
    "everything": "all stored data",
    "state": "expected cards and ports",
    "verdicts": "verdicts",
    "counters": "counters",
    "events": "events",
    "cards": "records of cards",
    "tasks": "tasks",
    "problems": "past problems",
    "usage": "GPU-hours",
    "history": "readings",
    "flight_records": "flight records",
}


class Loss(Struct, frozen=True):
    """Damage has cost some or all of one part of the store."""

    part: Part
    time: float  # when that was found
    kept_as: str = ""  # the damaged file, in the state folder
    acknowledged: bool = False

    @property
    def may_hide_a_fault(self) -> bool:
        return self.part in ("everything", "state", "verdicts")

    @property
    def is_in_memory(self) -> bool:
        """Whether a running daemon has the whole part, and writes it again."""
        return self.part in ("state", "verdicts", "counters", "events", "cards")


class State(Struct):
    boot_id: str = ""
    cards: CardsState = field(default_factory=CardsState)
    tasks: TasksState = field(default_factory=TasksState)
    faults: FaultsState = field(default_factory=FaultsState)
    hardware: HardwareState = field(default_factory=HardwareState)
    announced: list[str] = []  # the keys of the problems that need no further notification
    losses: dict[Part, Loss] = {}  # the latest of each part
    revision: int = 0  # rises with every save
    saved_at: float = 0.0


class Stored(Struct):
    """What the store gives, and what it is given. Each list holds only what is new or changed."""

    state: State = field(default_factory=State)
    events: dict[int, Event] = {}  # by number
    tasks: list[TrackedTask] = []
    cards: dict[str, CardLife] = {}  # by UUID
    minutes: list[Minute] = []
    flight_records: list[FlightRecord] = []
    owner_use: list[HourlyUse] = []
    problems: list[Problem] = []  # from the store, the open ones
