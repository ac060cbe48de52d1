"""Looks at the driver's files from a thread, since reading them can block on a hung driver."""

import threading
import time
from collections.abc import Callable, Mapping

from gpuvitals.cards.driver import container, module, pci
from gpuvitals.cards.driver.clients import DriverClients
from gpuvitals.cards.driver.files import CUDA, NVML, HostView
from gpuvitals.cards.driver.loader import Loader, loadable_nvml
from gpuvitals.cards.state import NvmlView
from gpuvitals.model import intervals
from gpuvitals.model.host import Paths
from gpuvitals.platform.host_files import exists, signature


class HostWatch:
    """Calls `changed`, from its thread, with each view that differs from the last."""

    def __init__(
        self, paths: Paths, library_path: str, changed: Callable[[HostView], None]
    ) -> None:
        self._known: frozenset[str] = frozenset()
        self.first_look = threading.Event()
        self._paths, self._changed = paths, changed
        self._loader = Loader(paths, library_path)
        self._clients = DriverClients(paths)
        self._often = self._nvml_failing = self._released = False
        self._wake = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name="host", daemon=True).start()

    def follow(self, nvml: NvmlView, asleep: Mapping[str, bool]) -> None:
        """Learn which bus ids to look for and how often, and look now if that is a change."""
        self._known = frozenset(asleep)
        often = nvml.state != "ok" or any(asleep.values())
        failing = nvml.state not in ("ok", "starting", "paused")
        released = nvml.released_for_reset
        if (often, failing, released) != (self._often, self._nvml_failing, self._released):
            self._often, self._nvml_failing, self._released = often, failing, released
            self._wake.set()

    def _run(self) -> None:
        """While nothing changes, most looks are only the quick one."""
        last, due = None, 0.0
        seen: object = None
        while True:
            self._wake.clear()
            before, seen = seen, last and self.quick_look(last)
            if seen != before or self._often or time.monotonic() >= due:
                if (view := self.look()) != last:
                    self._changed(last := view)
                steady = not view.can_sleep and all(card.uuid for card in view.cards)
                due = time.monotonic() + (intervals.HARDWARE - intervals.DRIVER_FILES / 2) * steady
            self.first_look.set()
            self._wake.wait(intervals.FILES_WITHOUT_NVML if self._often else intervals.DRIVER_FILES)

    def quick_look(self, view: HostView) -> object:
        """What changes when the driver is upgraded, or when a card leaves it or comes to it."""
        paths, files = self._paths, [each.file for each in (view.cuda, view.nvml) if each]
        libraries = [(signature(file), signature(file.rpartition("/")[0])) for file in files]
        cards = module.driver_cards(paths, described=False)
        on_bus = {bus: exists(pci.folder(paths, bus)) for bus in self._known}
        return libraries, module.module_instance(paths), cards, on_bus, self._often

    def look(self) -> HostView:
        paths = self._paths
        version, cards = module.module_version(paths), module.driver_cards(paths)
        listed = {card.pci_bus_id for card in cards}
        states = {bus: pci.bus_state(paths, bus) for bus in listed | self._known}
        whole_bus = None if pci.is_wsl(paths) else pci.read_bus(paths)
        unbound = whole_bus.cards if whole_bus and not version else ()
        return HostView(
            module_version=version,
            module=f"{version} {module.module_instance(paths) or ''}" if version else "",
            cuda=self._loader.find(CUDA),
            nvml=self._loader.find(NVML),
            nvml_path=loadable_nvml(paths),
            cards=cards,
            without_driver=tuple(card.pci_bus_id for card in unbound if not card.passthrough),
            bus_cards=whole_bus.cards if whole_bus else None,
            on_bus=frozenset(bus for bus, state in states.items() if state == "present"),
            gone=frozenset(bus for bus, state in states.items() if state == "gone"),
            passed_through=frozenset(bus for bus, state in states.items() if state == "vfio"),
            can_sleep=frozenset(bus for bus in listed if pci.can_sleep(paths, bus)),
            asleep=frozenset(bus for bus in listed if pci.is_suspended(paths, bus)),
            restart_would_help=container.restart_would_help(paths) if self._nvml_failing else "",
            clients_visible=self._clients.are_visible(),
            new_client=self._clients.look(self._released),
        )
