"""The cards as the PCI bus shows them. Nothing here wakes a sleeping card."""

from pathlib import Path
from typing import Literal

from gpuvitals.model.host import Paths
from gpuvitals.sources.host.files import exists, link_target, names, read_fields, read_text

BusState = Literal["present", "gone", "vfio", "unknown"]


def _devices(paths: Paths) -> Path:
    return paths.sysfs / "bus/pci/devices"


def is_wsl(paths: Paths) -> bool:
    """Under WSL2 the card and its driver belong to Windows."""
    return "microsoft" in read_text(paths.procfs / "sys/kernel/osrelease").lower()


def bound_driver(paths: Paths, pci_bus_id: str) -> str:
    """The kernel driver that holds the device; empty when none does."""
    return link_target(_devices(paths) / pci_bus_id / "driver").rstrip("/").rpartition("/")[2]


def is_passthrough(driver: str) -> bool:
    """Whether this kernel driver only keeps a device for a virtual machine."""
    return "vfio" in driver or driver in ("pci-stub", "pciback")


def bus_state(paths: Paths, pci_bus_id: str) -> BusState:
    """Whether the card is on the bus, and ours."""
    if exists(_devices(paths) / pci_bus_id):
        return "vfio" if is_passthrough(bound_driver(paths, pci_bus_id)) else "present"
    return "gone" if names(_devices(paths)) and not is_wsl(paths) else "unknown"


def is_suspended(paths: Paths, pci_bus_id: str) -> bool:
    """Whether runtime power management has put the card to sleep, or is doing so."""
    state = read_text(_devices(paths) / pci_bus_id / "power/runtime_status")
    return state in ("suspended", "suspending")


def can_sleep(paths: Paths, pci_bus_id: str) -> bool:
    """Whether the card falls asleep when it is left alone."""
    if read_text(_devices(paths) / pci_bus_id / "power/control") != "auto":
        return False
    if is_suspended(paths, pci_bus_id):
        return True
    power = read_fields(paths.procfs / "driver/nvidia/gpus" / pci_bus_id / "power")
    return power.get("Runtime D3 status", "").startswith("Enabled")
