"""The engine, its detectors and its store, on cards and a clock that the test moves."""

from dataclasses import replace

from gpuvitals.cards.driver.files import DriverCard, HostView, Library
from gpuvitals.cards.nvml.reports import (
    CardFacts,
    GpuProcess,
    Memory,
    NvmlStatus,
    Readings,
    Started,
    XidReport,
)
from gpuvitals.detectors import Detectors
from gpuvitals.engine.engine import Engine, EngineConfig
from gpuvitals.engine.inputs import Detected, Tick
from gpuvitals.faults.events import Event, LogBatch, LogRead
from gpuvitals.model.clock import Timestamp
from gpuvitals.model.host import Machine
from gpuvitals.model.owner import Owner
from gpuvitals.model.text import GIB
from gpuvitals.store.folder import Store
from gpuvitals.store.stored import Stored
from gpuvitals.tasks.inputs import MemorySample
from gpuvitals.tasks.task import Identity, ProcessUse
from gpuvitals.tasks.topic import TasksConfig

DRIVER = "580.178.04"
DAY = 86400


def job(name="4242", user="research", kind="slurm"):
    return Owner(kind, "python", name, user=user, job_id=name if kind == "slurm" else "")


class Node:
    """A healthy, idle machine. Each method ends as a turn of the daemon's loop does."""

    def __init__(self, cards=2, folder=None, log_up=True, drain=None, **config):
        """`config` has fields of EngineConfig and of TasksConfig."""
        own = {name: config.pop(name) for name in EngineConfig.__struct_fields__ if name in config}
        self.now = Timestamp(5000.0, 1.75e9)
        self.machine = Machine("node7", "first boot")
        self.config = EngineConfig(TasksConfig(**config), **own)
        self.drain, self.folder = drain or {}, folder
        self.cards = [CardFacts(n, f"GPU-{n}", f"0000:{n + 1:02x}:00.0") for n in range(cards)]
        self.values = [{"temperature_celsius": 40.0} for _ in self.cards]
        self.capacity = 80 * GIB
        self.shares = [None for _ in self.cards]  # utilisation by pid
        self.processes = [{} for _ in self.cards]  # pid: (owner, bytes)
        self.host = HostView(
            module_version=DRIVER,
            module=f"{DRIVER} 1",
            nvml=Library("/usr/lib/libnvidia-ml.so.1", DRIVER),
            cards=tuple(DriverCard(card.pci_bus_id, card.uuid) for card in self.cards),
            on_bus=frozenset(card.pci_bus_id for card in self.cards),
        )
        self.log_up, self.store, self.engine = log_up, None, None
        self.restart()

    def restart(self, away=0.0, step=0.0, backlog=()):
        """Stop the daemon for `away` seconds, in which the wall clock also jumps by `step`."""
        self.stop()
        self.skip(away, step)
        self.store = Store(self.folder) if self.folder else None
        stored = (self.store and self.store.open()) or Stored()
        self.engine = Engine(self.config, self.machine, stored, self.now)
        self.detectors, self.nvml, self.saves, self.check = (
            Detectors(self.drain),
            "starting",
            0,
            None,
        )
        self.apply(self.host)
        self.log(*backlog)

    def stop(self):
        if self.store:
            self._apply(Tick(final=True))
            self.store.close()
            self.store = None

    def reopen_store(self):
        """What the daemon does every few seconds."""
        stored = self.store.open()
        self.apply(*filter(None, [stored]), *self.store.take_losses())

    def repair_store(self, cause):
        self.store.on_damage(cause)
        self.reopen_store()

    def reboot(self, away=120.0):
        self.stop()
        self.machine = replace(self.machine, boot_id=f"boot at {self.now.wall}")
        self.processes = [{} for _ in self.cards]
        self.restart(away)

    def skip(self, seconds, step=0.0):
        self.now = Timestamp(self.now.monotonic + seconds, self.now.wall + seconds + step)

    def wait(self, seconds, every=5.0):
        """Let time pass, with the child's rounds."""
        while seconds > 0:
            self.skip(min(seconds, every))
            seconds -= every
            self.apply(*(self._round() if self.nvml == "ok" else ()))

    def apply(self, *inputs):
        """Returns the effects of the last input."""
        effects = [self._apply(each) for each in inputs]
        changed = True
        while changed:
            self._apply(Tick())
            self.snapshot = self.detectors.with_problems(self.engine.snapshot(self.now))
            changed = self._apply(Detected(self.snapshot.problems)).changed
        return effects[-1] if effects else None

    def _apply(self, input):
        effects = self.engine.apply(input, self.now)
        if isinstance(input, NvmlStatus):
            self.nvml = input.state
        self.check = effects.check or self.check
        if effects.save:
            self.saves += 1
            if self.store:
                self.store.save(effects.save, effects.durable)
        if effects.polling:
            for each in self._follow(effects.polling):
                self._apply(each)
            return self._apply(input)
        return effects

    def _follow(self, change):
        if change.hold:
            return [NvmlStatus(*change.hold)]
        return self.start_child()

    def start_child(self):
        """The first reports of a new NVML child."""
        started = Started(DRIVER, DRIVER, "13.0", tuple(self.cards))
        return [started, *self._round(), NvmlStatus("ok", "", 0, DRIVER, started)]

    def _round(self):
        for card in self.cards:
            yield Readings(card.uuid, dict(self.values[card.index]), self.shares[card.index])
            yield self._memory(card.index)

    def _memory(self, gpu):
        held = self.processes[gpu].items()
        rows = tuple(GpuProcess(pid, size) for pid, (_, size) in held)
        used = sum(row.memory_bytes for row in rows)
        memory = Memory(self.now.monotonic, f"GPU-{gpu}", "", self.capacity, 0, used, rows)
        processes = (ProcessUse(Identity(pid, o.app, pid, o), size) for pid, (o, size) in held)
        return MemorySample(memory, tuple(processes))

    def allocate(self, gpu, pid, size, owner=None):
        self.processes[gpu][pid] = owner or job(), size
        self.apply(self._memory(gpu))

    def end(self, gpu, pid):
        del self.processes[gpu][pid]
        self.apply(self._memory(gpu))

    def line(self, gpu, code, **fields):
        """An Xid as the kernel log's parser gives it."""
        fields = {"time": self.now.wall, "source": "kmsg", **fields}
        return Event("xid", self.cards[gpu].pci_bus_id[:-2], code, **fields)

    def log(self, *events, **batch):
        detail = "" if self.log_up else "cannot read /dev/kmsg"
        return self.apply(LogRead(LogBatch(events, **batch), up=self.log_up, detail=detail))

    def report(self, gpu, code):
        """An Xid from NVML alone."""
        self.apply(XidReport(self.now.monotonic, f"GPU-{gpu}", code))

    def count(self, code=None):
        return sum(xid.count for xid in self.snapshot.faults.xids if code in (None, xid.code))

    def action(self, gpu=0):
        return self.snapshot.cards[gpu].verdict.action

    @property
    def problems(self):
        return [problem.problem for problem in self.snapshot.problems]
