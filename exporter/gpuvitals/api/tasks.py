"""/api/v1/tasks and `tasks --json`. App is also the daemon's own type."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import force_setattr

from gpuvitals.api.decoding import Count, Figure, Levels, Time
from gpuvitals.api.state import State
from gpuvitals.model.owner import Holder, Owner, OwnerKind, with_holders


class Process(Struct, frozen=True, kw_only=True):
    """One process on one card."""

    pid: Count
    process: str
    name: str = ""  # the same as `process`
    kind: str  # these three are of its owner
    task: str
    user: str
    memory_bytes: Count | None
    utilization_ratio: Figure | None
    start_ticks: Count  # after boot. It tells the process from others that have had its pid

    def __post_init__(self) -> None:
        force_setattr(self, "name", self.process)


class Task(Struct, frozen=True, kw_only=True):
    """One owner's use of one card or MIG instance. A figure that is unknown is None."""

    id: str
    gpu: Count | None
    uuid: str
    mig_instance: str
    state: State = State()
    running: bool
    unseen: bool = False  # it was running when its card was last read
    started: Time
    ended: Time | None
    processes: tuple[Process, ...] = ()

    # Its owner.
    kind: OwnerKind
    app: str
    task: str
    user: str
    project: str
    namespace: str
    pod: str
    container: str
    job_id: str
    job_name: str
    array_task: str
    account: str
    app_name_known: bool
    hint: str
    data_dir: str
    script: str = ""
    launch: str = ""  # a digest that the ranks of one launch share on this machine
    rendezvous: str = ""  # one that they share across machines. A batch job has `job_id` instead
    desktop: bool

    # Its memory.
    memory_bytes: Count | None
    peak_bytes: Count | None
    lower_bound: bool
    estimated: bool
    spilled_bytes: Count
    phase: str | None
    ramp_seconds: Figure | None
    growth_bytes_per_second: Figure | None
    exhaustion_seconds: Figure | None
    fits: bool | None
    need_bytes: Count | None = None  # what units like it were seen to need
    curve: Levels  # in seconds after `started`

    # Its work, and its end.
    utilization_ratio: Figure | None = None
    activity: str | None
    inactive_seconds: Figure | None
    busy_seconds: Figure | None
    energy_joules: Figure | None
    throttled_seconds: Figure | None
    bottleneck: str | None = None  # of the last minute. After its end, of most of its time
    bottleneck_seconds: Figure = 0.0  # for which it was the bottleneck
    bottleneck_evidence: str = ""
    bottleneck_advice: str = ""
    estimated_flops_ratio: Figure | None = None  # of the tensor cores' peak
    stalled_seconds: Figure | None = None  # a part of the busy ones
    suspected_oom: bool
    outcome: str | None
    exit_status: int | None = None  # negative for a signal
    error: str | None = None  # the name of a known error in its output
    evidence: str
    holders: tuple[Holder, ...] = ()  # the largest other tasks on its card, if it ran out of memory
    advice: str = ""  # what to do after its failure
    cause: str = ""  # the title of the machine's problem after which it failed

    @property
    def failed(self) -> bool:
        return self.outcome not in (None, "finished", "unknown")

    @property
    def whole_evidence(self) -> str:
        return with_holders(self.evidence, self.holders)


@dataclass(frozen=True, slots=True)
class Unit:
    """What one ended task has shown of its need."""

    owner: Owner
    started: Time
    peak_bytes: Count
    need_bytes: Annotated[int, Meta(gt=0, le=2**63 - 1)]  # its peak, or the room that was too small
    lower_bound: bool
    ran_out: bool
    estimated: bool
    certainty: Count = 0  # that its peak is its whole need. A higher one overrules a lower one
    series: Count = 0  # how many tasks in a row have ended at its level while growing


@dataclass(frozen=True, slots=True)
class Speed:
    """How fast like units finished on one card, at one setting."""

    at_once: Count
    power_limit_watts: Figure | None
    tasks: Count  # that were measured
    tasks_a_day: Figure
    tasks_a_kwh: Figure | None  # of the card alone


@dataclass(frozen=True, slots=True)
class UnitKind:
    """Units of one app that can be told from its others at their start, judged for one card."""

    units: str  # the words that follow "units": near 1620 Hz. Empty for all of the app's
    need_bytes: Count
    lowest_need_bytes: Count
    lower_bound: bool  # they need more than `need_bytes`
    tasks_fit: Count | None
    some_fit: bool = False  # `tasks_fit` is 0, but the smallest of them fit
    speeds: tuple[Speed, ...] = ()
    certain: bool = True  # False while too few were seen to expect the same of the next


@dataclass(frozen=True, slots=True)
class Room:
    """What a card or MIG instance has for tasks, beside the other programs on it."""

    uuid: str
    mig_instance: str
    room_bytes: Count
    gpu: Count | None = None  # only the document has it


@dataclass(frozen=True, slots=True)
class App:
    """What an app has been seen to need, judged for one card or MIG instance."""

    uuid: str
    mig_instance: str
    kind: OwnerKind
    app: str
    peak_bytes: Count  # the highest peak of its recent tasks
    lowest_peak_bytes: Count
    lower_bound: bool  # the highest peak is that of a task cut short or seen in part
    tasks_seen: Count
    tasks_fit: Count | None  # of its largest units
    suspected_ooms: Count = 0
    project: str = ""
    app_name_known: bool = False
    estimated: bool = False  # some of those peaks are estimates
    gpu: Count | None = None  # only the document has it
    unit_kinds: tuple[UnitKind, ...] = ()  # the largest first
    run_at_once: Count | None = None  # the advice for BOINC
    run_at_once_reason: str = ""


class AppConfig(Struct):
    """BOINC's app_config.xml for one project."""

    project: str
    xml: str
    notes: list[str]
    file: str = ""  # where to save it. Empty if BOINC's data folder is not one of this machine


class Tasks(Struct):
    tasks: list[Task]  # running ones, then finished ones with the newest first
    apps: list[App]
    cpu_cores: Count | None
    sees_all_tasks: bool
    hostname: str = ""
    omitted: Count = 0  # so many of the chosen tasks are no longer stored
    notes: list[str] = []  # each says why something is missing
    app_configs: list[AppConfig] | UnsetType = UNSET  # the command adds these
    units: tuple[Unit, ...] = ()  # with these two, one PC's measurements can be judged for another
    rooms: tuple[Room, ...] = ()
