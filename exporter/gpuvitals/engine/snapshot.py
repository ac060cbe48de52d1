"""Everything that the daemon knows at one moment. Outputs read nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gpuvitals.api.selftest import CardTest
from gpuvitals.api.status import Driver
from gpuvitals.cards.state import NvmlView
from gpuvitals.faults.state import FaultsView
from gpuvitals.faults.verdict import Verdict
from gpuvitals.hardware.fabric.readings import MissingLinks
from gpuvitals.hardware.state import HardwareView
from gpuvitals.model.clock import Timestamp
from gpuvitals.model.problems import Finding, Notice, Problem
from gpuvitals.store.stored import Loss
from gpuvitals.tasks.state import TasksView
from gpuvitals.tasks.task import Pool


@dataclass(frozen=True, slots=True)
class CardView:
    """One card. Whatever is unsupported, failed or stale is None or missing."""

    gpu: int
    uuid: str
    pci_bus_id: str
    name: str = ""
    minor: int | None = None
    vbios: str = ""
    compute_capability: str = ""
    up: bool | None = None
    asleep: bool = False
    verdict: Verdict = field(default_factory=Verdict)
    acknowledged: float | None = None  # when `ack` last named it
    last_xid: tuple[int, str] | None = None  # code and name, of this boot
    last_test: CardTest | None = None
    memory: Pool = field(default_factory=Pool)
    instances: tuple[Pool, ...] = ()
    values: Mapping[str, float] = field(default_factory=dict)  # keyed as cards.readings says
    utilization: Mapping[int, float] | None = None  # by pid
    missing_links: MissingLinks | None = None
    # These faults stand until the card is read again.
    was_down: bool = False
    last_fabric: Mapping[str, float] = field(default_factory=dict)  # readings that showed a fault
    last_errors: Mapping[str, float] = field(default_factory=dict)  # while released for a reset

    @property
    def down(self) -> bool:
        return self.was_down if self.up is None else not self.up


@dataclass(frozen=True, slots=True)
class Snapshot:
    """The machine at `taken`. Each topic gives its own part, and its own fields of each card."""

    taken: Timestamp
    hostname: str = ""
    demo: bool = False
    cpu_cores: int | None = None
    booting: bool = False  # the driver, the ports and the fabric may still be starting
    ready: bool = False  # the daemon has had its first look, whatever it saw
    single_reading: bool = False  # no other will follow, so the detectors wait for nothing

    nvml: NvmlView = field(default_factory=NvmlView)
    driver: Driver = field(default_factory=Driver)
    cards: tuple[CardView, ...] = ()
    tasks: TasksView = field(default_factory=TasksView)
    faults: FaultsView = field(default_factory=FaultsView)
    hardware: HardwareView = field(default_factory=HardwareView)

    findings: tuple[Finding, ...] = ()
    checks_pending: bool = False  # the machine has changed since those findings
    notices: tuple[Notice, ...] = ()
    log_lines_dropped: int = 0  # of the daemon's own log, which no one was reading
    losses: tuple[Loss, ...] = ()  # what damage to the store has cost
    problems: tuple[Problem, ...] = ()  # the worst first

    @property
    def card_numbers(self) -> dict[str, int]:
        """By UUID."""
        return {card.uuid: card.gpu for card in self.cards}

    @property
    def all_cards_read(self) -> bool:
        return self.nvml.state == "ok" and all(card.up for card in self.cards)

    @property
    def store_up(self) -> bool:
        return all(notice.key != "store" for notice in self.notices)

    def has_problem_for(self, notice: Notice) -> bool:
        return any((p.problem, p.subject) == ("monitor_blind", notice.key) for p in self.problems)

    def without_readings(self) -> "Snapshot":
        """What still holds of a snapshot that has not been renewed."""
        cards = tuple(
            replace(card, up=None, memory=Pool(), instances=(), values={}) for card in self.cards
        )
        detail = "the daemon's loop is stuck"
        nvml = replace(self.nvml, state="error", detail=detail, restart_would_help=detail)
        return replace(self, nvml=nvml, cards=cards, tasks=replace(self.tasks, recent=()))
