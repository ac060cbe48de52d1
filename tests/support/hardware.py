"""The engine on a simulated machine's files, which the real collectors read."""

from dataclasses import replace

from gpuvitals.cards.driver.watch import HostWatch
from gpuvitals.cards.nvml.reports import CardFacts
from gpuvitals.engine.inputs import Acknowledge
from gpuvitals.hardware.collectors import all_collectors
from gpuvitals.hardware.expectations import Stated
from gpuvitals.hardware.state import Collected
from gpuvitals.outputs.metrics import render
from gpuvitals.simulator import network
from gpuvitals.simulator.cards import H100
from gpuvitals.simulator.machine import Machine
from tests.support.daemon import Scrape
from tests.support.engine import Node


class Server(Node):
    """`files` is the simulated machine. NVML shows the cards that its driver lists."""

    def __init__(self, folder, model=H100, cards=4, equip=network.equip, drain=None, **stated):
        self.files = Machine(folder / "machine", [model] * cards)
        self.hidden = set()  # bus ids, from NVML
        equip(self.files)
        super().__init__(cards, folder / "state", drain=drain, stated=Stated(**stated))

    def restart(self, away=0.0, step=0.0):
        self.host = self._view()
        listed = [card for card in self.host.cards if card.pci_bus_id not in self.hidden]
        self.cards = [CardFacts(n, c.uuid, c.pci_bus_id, name=c.name) for n, c in enumerate(listed)]
        self.collectors = all_collectors()
        super().restart(away, step)
        self.look(0)

    def boot(self):
        """Reboot, and stay in the first minutes."""
        self.machine = replace(self.machine, booted=self.now.monotonic + 60)
        self.reboot()

    def _view(self):
        watch = HostWatch(self.files.host.paths, "", print)
        if self.engine:
            watch.follow(
                self.snapshot.nvml, {card.pci_bus_id: False for card in self.snapshot.cards}
            )
        return watch.look()

    def _memory(self, gpu):
        sample = super()._memory(gpu)
        return replace(
            sample,
            memory=type(sample.memory)(
                self.now.monotonic, self.cards[gpu].uuid, "", 1 << 36, 0, 0, ()
            ),
        )

    def look(self, after=15.0):
        """One round of every source. Returns each problem as NAME:SUBJECT."""
        self.skip(after)
        rounds = []
        for name in "infiniband", "pcie", "host_memory":
            found = list(self.collectors[name].collect(self.files.host.paths))
            samples = tuple(each for each in found if isinstance(each, tuple))
            parts = tuple(each for each in found if not isinstance(each, tuple))
            rounds.append(Collected(name, samples, 60, parts))
        if (view := self._view()) != self.host:
            self.host = view
            rounds.append(view)
        self.apply(*self._round(), *rounds)
        return self.shown

    def ack(self, *names):
        self.apply(Acknowledge(names))
        return self.shown

    def scrape(self):
        return Scrape(render(self.snapshot).decode())

    @property
    def shown(self):
        return [f"{p.problem}:{p.subject}".rstrip(":") for p in self.snapshot.problems]

    @property
    def worst(self):
        return self.snapshot.problems[0]
