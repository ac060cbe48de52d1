"""The quick look between two full ones misses no change of the driver."""

import queue
from pathlib import Path

from gpuvitals.cards.driver import pci
from gpuvitals.cards.driver.watch import HostWatch
from gpuvitals.cards.state import NvmlView
from gpuvitals.simulator.cards import H100
from gpuvitals.simulator.machine import Machine


def test_the_quick_look_changes_with_the_libraries_the_module_and_the_cards(tmp_path):
    machine = Machine(tmp_path, [H100] * 2)
    watch = HostWatch(machine.host.paths, "", queue.SimpleQueue().put)
    first = machine.cards[0].pci_bus_id
    watch.follow(NvmlView("ok"), {first: False})
    for change in (
        lambda: machine.host.install_libraries("590.48.01"),
        lambda: machine.host.load_module("590.48.01"),
        lambda: machine.host.remove_card(machine.cards[1].pci_bus_id),
        lambda: Path(pci.folder(machine.host.paths, first)).rename(tmp_path / "gone"),
    ):
        view = watch.look()
        before = watch.quick_look(view)
        assert watch.quick_look(view) == before
        change()
        assert watch.quick_look(view) != before
