"""The files of a simulated machine: /proc, /sys, /dev, the driver's libraries and modules."""

import os
import shutil
import struct
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

from gpuvitals.cards.driver import ldcache
from gpuvitals.cards.driver.files import CUDA, NVML, DriverCard
from gpuvitals.cards.driver.loader import TRIPLET
from gpuvitals.platform import clock
from gpuvitals.platform.files import HAS_LINKS, can_name, retrying
from gpuvitals.platform.host_files import exists
from gpuvitals.simulator.layout import simulated_paths

KERNEL = "6.8.0-50-generic"
LIBRARIES = f"usr/lib/{TRIPLET}"
OPENCL = "libnvidia-opencl.so.1"
UVM_MAJOR = 510

DEVICES = "sys/bus/pci/devices"
_GPUS = "proc/driver/nvidia/gpus"
# Of a library that is whole, and for another operating system. So the loader does not run it.
_ELF_HEADER = struct.pack("<16sHH44x", b"\x7fELF\x02\x01\x01\xff", 3, ldcache.ELF_MACHINE)


class Host:
    """A healthy machine's files, and methods that change them.

    A daemon may be reading meanwhile, so every file is replaced in one step. On Windows the
    tree lacks its links, and the files that have a bus id in their name.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.paths = simulated_paths(folder)
        self._cards: dict[str, DriverCard] = {}
        self._power: dict[str, bool] = {}  # whether each card can sleep
        self._loaded = False

    def install(self, cards: Sequence[DriverCard], version: str) -> None:
        """Boot a machine that has these cards and this driver."""
        self._cards = {card.pci_bus_id: card for card in cards}
        self.write("proc/sys/kernel/osrelease", f"{KERNEL}\n")
        self.write("proc/cmdline", f"BOOT_IMAGE=/boot/vmlinuz-{KERNEL} root=/dev/sda2 ro quiet\n")
        self.write("etc/os-release", 'NAME="Ubuntu"\nID=ubuntu\nID_LIKE=debian\n')
        self.write("etc/machine-id", f"{uuid.uuid4().hex}\n")
        self.write("etc/OpenCL/vendors/nvidia.icd", f"{OPENCL}\n")
        self.paths.kmsg.touch()
        self.reboot()
        self.add_device("0000:00:00.0", vendor=0x8086, kind=0x060000)
        for bus_id in self._cards:
            self.restore_card(bus_id)
        self.install_libraries(version)
        self.load_module(version)

    def reboot(self) -> None:
        """Give the machine a new boot id. Its clocks stay those of the real machine."""
        uptime = clock.uptime()
        self.write("proc/uptime", f"{uptime:.2f} {uptime:.2f}\n")
        self.write("proc/stat", f"cpu  0 0 0 0 0 0 0 0 0 0\nbtime {int(time.time() - uptime)}\n")
        self.write("proc/sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")

    def install_libraries(self, version: str) -> None:
        """Replace the libraries and the module on disk, as an unattended upgrade does."""
        folder = self.folder / LIBRARIES
        for soname in (CUDA, NVML, OPENCL):
            current = self.add_library(LIBRARIES, soname, version)
            for old in set(folder.glob(f"{soname.removesuffix('1')}*.*")) - {current}:
                old.unlink()
        self.write_cache(LIBRARIES)
        self.install_kernel(KERNEL, version)

    def add_library(self, folder: str, soname: str, version: str) -> Path:
        """Put a library and the link to it in `folder`, and return the library's own file."""
        name = soname.removesuffix("1") + version
        file = self.write(f"{folder}/{name}", _ELF_HEADER)
        self.link(f"{folder}/{soname}", name)
        return file

    def write_cache(self, folder: str) -> None:
        """Write the loader's cache as ldconfig would with the driver's libraries in `folder`."""
        sonames = (OPENCL, NVML, CUDA)
        start = ldcache.HEADER.size + len(sonames) * ldcache.ENTRY.size
        entries = strings = b""
        for soname in sonames:
            path = start + len(strings)
            strings += f"/{folder}/{soname}\0".encode()
            name = start + len(strings) - len(soname) - 1
            entries += ldcache.ENTRY.pack(ldcache.KIND, name, path, 0, 0)
        header = ldcache.HEADER.pack(ldcache.MAGIC, len(sonames), len(strings), 0, 0)
        self.write("etc/ld.so.cache", header + entries + strings)

    def install_kernel(self, kernel: str, version: str | None) -> None:
        """Install a kernel, with that version of the nvidia module or without one."""
        modules = f"lib/modules/{kernel}"
        index = "kernel/fs/fuse/fuse.ko:\n"
        if version:
            details = f"\0license=Dual MIT/GPL\0version={version}\0name=nvidia\0".encode()
            self.write(f"{modules}/updates/dkms/nvidia.ko", _ELF_HEADER + details)
            index += "updates/dkms/nvidia.ko:\n"
        else:
            self.remove(f"{modules}/updates")
        self.write(f"{modules}/modules.dep", index)
        self.write(f"boot/vmlinuz-{kernel}", "")

    def load_module(self, version: str) -> None:
        """Load the module, in place of the one that is loaded."""
        if self._loaded:
            self.unload_module()
        self._loaded = True
        self.write("sys/module/nvidia/version", f"{version}\n")
        self.set_open_files(0)
        self.write(
            "proc/driver/nvidia/version",
            f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build\n",
        )
        self.write(
            "proc/modules",
            "nvidia_uvm 2166784 0 - Live 0x0 (OE)\nnvidia 14381056 1 nvidia_uvm, Live 0x0 (OE)\n",
        )
        self.write("proc/devices", f"Character devices:\n195 nvidia\n{UVM_MAJOR} nvidia-uvm\n")
        for node in ("nvidiactl", "nvidia-uvm"):
            self.write(f"dev/{node}", "", mode=0o666)
        for bus_id in self._cards:
            if exists(self.folder / DEVICES / bus_id):
                self._attach(bus_id)

    def set_open_files(self, files: int) -> None:
        """Have programs hold this many of its files open, beside nvidia-uvm's own reference."""
        if self._loaded:
            self.write("sys/module/nvidia/refcnt", f"{1 + files}\n")

    def unload_module(self) -> None:
        """Remove the module, as rmmod does."""
        self._loaded = False
        module = self.folder / "sys/module/nvidia"
        if module.exists():
            # Rename it, so that the next load gets a new inode, as it does in sysfs.
            module.rename(self.folder / f".unloaded-{uuid.uuid4().hex}")
        self.remove("proc/driver/nvidia")
        self.write("proc/modules", "")
        for node in self.folder.glob("dev/nvidia*"):
            node.unlink()
        for link in self.folder.glob(f"{DEVICES}/*/driver"):
            if link.readlink().name == "nvidia":
                link.unlink()

    def remove_card(self, pci_bus_id: str) -> None:
        """Take a card off the bus."""
        self.remove(f"{DEVICES}/{pci_bus_id}")
        self.remove(f"{_GPUS}/{pci_bus_id}")

    def restore_card(self, pci_bus_id: str) -> None:
        """Put one of the installed cards on the bus."""
        self.add_device(pci_bus_id, vendor=0x10DE, kind=0x030200)
        self.set_power(pci_bus_id, can_sleep=self._power.get(pci_bus_id, False), suspended=False)
        if self._loaded:
            self._attach(pci_bus_id)

    def set_power(self, pci_bus_id: str, *, can_sleep: bool, suspended: bool) -> None:
        """Set a card's runtime power management."""
        self._power[pci_bus_id] = can_sleep
        power = f"{DEVICES}/{pci_bus_id}/power"
        self.write(f"{power}/control", "auto\n" if can_sleep else "on\n")
        self.write(f"{power}/runtime_status", "suspended\n" if suspended else "active\n")
        if self._loaded:
            self._write_power(pci_bus_id)

    def add_device(self, pci_bus_id: str, *, vendor: int, kind: int) -> None:
        """Put a device of this PCI class on the bus, without a driver."""
        self.write(f"{DEVICES}/{pci_bus_id}/vendor", f"{vendor:#06x}\n")
        self.write(f"{DEVICES}/{pci_bus_id}/class", f"{kind:#08x}\n")

    def bind(self, pci_bus_id: str, driver: str) -> None:
        """Give a device to a kernel driver."""
        self.add_folder(folder := f"sys/bus/pci/drivers/{driver}")
        self.link(f"{DEVICES}/{pci_bus_id}/driver", str(self.folder.absolute() / folder))
        if driver != "nvidia":
            self.remove(f"{_GPUS}/{pci_bus_id}")

    def write(self, path: str | Path, content: str | bytes, mode: int = 0o644) -> Path:
        """Write one file of the tree."""
        if not can_name(self.folder / path):
            return self.folder / path
        draft = self._draft(path)
        draft.write_bytes(os.fsencode(content) if isinstance(content, str) else content)
        draft.chmod(mode)
        return retrying(lambda: draft.replace(self.folder / path))

    def add_folder(self, path: str) -> None:
        if can_name(self.folder / path):
            (self.folder / path).mkdir(parents=True, exist_ok=True)

    def link(self, path: str, target: str) -> None:
        """Make one symbolic link of the tree."""
        if HAS_LINKS:
            draft = self._draft(path)
            draft.symlink_to(target)
            draft.replace(self.folder / path)

    def remove(self, path: str | Path) -> None:
        """Remove a file or a folder of the tree, if it is there."""
        target = self.folder / path
        if target.is_dir() and not target.is_symlink():
            shutil.rmtree(retrying(lambda: target.rename(self._draft(path))))
        elif can_name(target):
            retrying(lambda: target.unlink(missing_ok=True))

    def _draft(self, path: str | Path) -> Path:
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / f".draft-{os.urandom(8).hex()}"

    def _attach(self, pci_bus_id: str) -> None:
        card = self._cards[pci_bus_id]
        self.bind(pci_bus_id, "nvidia")
        self.write(f"dev/nvidia{card.minor}", "", mode=0o666)
        self.write(
            f"{_GPUS}/{pci_bus_id}/information",
            f"Model: \t\t {card.name}\n"
            f"GPU UUID: \t {card.uuid}\n"
            f"Bus Location: \t {pci_bus_id}\n"
            f"Device Minor: \t {card.minor}\n",
        )
        self._write_power(pci_bus_id)

    def _write_power(self, pci_bus_id: str) -> None:
        state = "Enabled (fine-grained)" if self._power.get(pci_bus_id) else "Disabled by default"
        self.write(f"{_GPUS}/{pci_bus_id}/power", f"Runtime D3 status:          {state}\n")
