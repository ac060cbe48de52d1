"""What the driver's files and the PCI bus show."""

from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

CUDA = "libcuda.so.1"
NVML = "libnvidia-ml.so.1"
Version = tuple[int, ...]
NewClient = Literal["", "program", "reset"]


class Library(Struct, frozen=True):
    """A shared library on disk."""

    path: str  # with links followed, as programs on that machine see it
    version: str | None = None  # the driver's version, from the file's name
    stub: bool = False  # the toolkit's stand-in for linking, which cannot run
    folder: str = ""  # where it was found, before links were followed
    by_variable: bool = False  # LD_LIBRARY_PATH named the folder
    file: str = ""  # where this process can open it
    unindexed: bool = False  # the loader is set up for its folder, but ldconfig has not run since
    damage: str = ""  # that it is empty, or cut off


class BusCard(Struct, frozen=True):
    """An NVIDIA card on the PCI bus."""

    pci_bus_id: str
    driver: str = ""  # the kernel driver that holds it
    passthrough: bool = False  # kept for a virtual machine
    asleep: bool = False
    display: bool | None = None  # whether an output is lit; None without nvidia-drm
    device: int | None = None  # the PCI device id


class Bus(Struct, frozen=True):
    cards: tuple[BusCard, ...] = ()
    switches: int = 0  # NVSwitches that are not kept for a virtual machine
    boot_display: str | None = None  # the bus id of the device that the firmware drew on


def release(version: str) -> Version:
    """A dotted version in a form that sorts."""
    return tuple(int(part) for part in version.split(".") if part.isdecimal() and len(part) < 10)


@dataclass(frozen=True, slots=True)
class DriverCard:
    """A card as the driver's own files describe it, without NVML."""

    pci_bus_id: str  # as sysfs spells it: 0000:3b:00.0
    uuid: str = ""  # empty until the driver has initialised the card
    name: str = ""
    minor: int | None = None


@dataclass(frozen=True, slots=True)
class HostView:
    """What the driver's files and the PCI bus show. Cards are named by bus id."""

    module_version: str | None = None
    module: str = ""  # tells one load of the module from the next; empty when none is loaded
    cuda: Library | None = None  # the libraries that a new program would get
    nvml: Library | None = None
    nvml_path: str | None = None  # for the child, where the loader would not find it
    cards: tuple[DriverCard, ...] = ()
    without_driver: tuple[str, ...] = ()  # on the bus while no module is loaded, and not vfio's
    bus_cards: tuple[BusCard, ...] | None = None  # None when no bus can be seen
    on_bus: frozenset[str] = frozenset()
    gone: frozenset[str] = frozenset()
    passed_through: frozenset[str] = frozenset()
    can_sleep: frozenset[str] = frozenset()
    asleep: frozenset[str] = frozenset()
    restart_would_help: str = ""
    clients_visible: bool = False  # a new program and a reset can be seen without NVML
    new_client: NewClient = ""  # only while the driver is released for a reset
