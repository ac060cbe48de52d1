"""What the kernel and the loaded module report about themselves."""

import re

from gpuvitals.cards.driver.files import DriverCard
from gpuvitals.cards.driver.pci import BUS_ID, is_suspended
from gpuvitals.model.host import Paths
from gpuvitals.model.text import clean
from gpuvitals.platform.host_files import (
    link_target,
    names,
    process_ids,
    read_fields,
    read_number,
    read_text,
    signature,
    status,
)

VERSION = re.compile(r"(?<![\d.])\d{3,4}\.\d{1,4}(?:\.\d{1,4})?(?!\.?\d)", re.ASCII)
_UUID = re.compile(r"GPU-[0-9a-fA-F-]+")

# By the card's information file, with the signature that the file had when it was read.
_described: dict[str, tuple[object, DriverCard]] = {}


def module_version(paths: Paths) -> str | None:
    """The version of the loaded nvidia module, or None when it is not loaded."""
    for path in (paths.sysfs / "module/nvidia/version", paths.procfs / "driver/nvidia/version"):
        if found := VERSION.search(read_text(path).partition("\n")[0]):
            return found[0]
    return None


def module_instance(paths: Paths) -> str | None:
    """A token that changes when the module is reloaded, and only then."""
    # sysfs numbers each new folder afresh, while its times change whenever the inode is evicted.
    folder = status(paths.sysfs / "module/nvidia")
    return folder and str(folder.st_ino)


def module_references(paths: Paths) -> int | None:
    """Each open /dev/nvidia* file is one. Reading the count does not ask the driver."""
    return read_number(paths.sysfs / "module/nvidia/refcnt")


def module_use(paths: Paths, module: str) -> tuple[int, tuple[str, ...]]:
    """How many references a module has, and which other modules hold some."""
    for line in read_text(paths.procfs / "modules", 1 << 20).splitlines():
        name, _, count, users, *_ = *line.split(), "", "", "", ""
        if name == module and count.isdecimal() and len(count) < 10:
            return int(count), tuple(user for user in users.split(",") if user not in ("", "-"))
    return 0, ()


def module_holders(paths: Paths, device: str = ".*") -> tuple[str, ...]:
    """The processes that have /dev/nvidiaDEVICE open, as far as this user may see."""
    holders = []
    for pid in sorted(process_ids(paths.procfs), key=len):
        files = paths.procfs / pid / "fd"
        targets = (link_target(f"{files}/{each}") for each in names(files))
        if any(re.fullmatch(f"/dev/nvidia(?:{device})", target) for target in targets):
            holders.append(f"{clean(read_text(paths.procfs / pid / 'comm'))} (pid {pid})")
    return tuple(holders)


def driver_cards(paths: Paths, *, described: bool = True) -> tuple[DriverCard, ...]:
    """The module's cards in bus order. A sleeping one has only its bus id.

    Without `described`, all have only that, and the driver is not asked: it may hang.
    """
    folder = f"{paths.procfs}/driver/nvidia/gpus"
    found = (name for name in names(folder) if BUS_ID.fullmatch(name.lower()))
    in_order = sorted(found, key=lambda name: (len(name), name.lower()))
    if not described:
        return tuple(DriverCard(name.lower()) for name in in_order)
    return tuple(_card(paths, f"{folder}/{name}/information", name.lower()) for name in in_order)


def _card(paths: Paths, file: str, pci_bus_id: str) -> DriverCard:
    """Read once, since every read takes the driver's lock and keeps a laptop's card awake."""
    if is_suspended(paths, pci_bus_id):
        return DriverCard(pci_bus_id)
    current = signature(file)
    last, card = _described.get(file, (None, DriverCard(pci_bus_id)))
    if card.uuid and last == current:  # the UUID comes only when the card is initialised
        return card
    fields = read_fields(file)
    uuid, name = fields.get("GPU UUID", ""), fields.get("Model", "")
    minor = fields.get("Device Minor", "")
    card = DriverCard(
        pci_bus_id=pci_bus_id,
        uuid=uuid if _UUID.fullmatch(uuid) else "",
        name="" if name == "Unknown" else clean(name),
        minor=int(minor) if minor.isdecimal() and len(minor) < 6 else None,
    )
    _described[file] = current, card
    return card
