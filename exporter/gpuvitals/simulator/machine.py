"""A simulated machine in a folder: its files, its processes, its kernel log and its cards."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpuvitals.cards.driver.files import DriverCard
from gpuvitals.model.host import device_address
from gpuvitals.simulator import kmsg
from gpuvitals.simulator.cards import Card, Client, Model
from gpuvitals.simulator.drivers import DriverVersion
from gpuvitals.simulator.host import DEVICES, Host
from gpuvitals.simulator.layout import nvml_folder
from gpuvitals.simulator.library import GPU_IS_LOST, Answers
from gpuvitals.simulator.processes import Processes

DRIVER = "580.178.04"
FABRIC_MANAGER = 1900  # its pid

_NO_INSTANCE = 0xFFFFFFFF
_MEMORY_XIDS = {48: 4, 95: 1}  # the recovery action that each brings: drain and reset, or reset
XID_TEXTS = {
    13: "Graphics SM Warp Exception on (GPC 2, TPC 3, SM 1): Out Of Range Address",
    31: "channel 0x0000000a, intr 00000000. MMU Fault: ENGINE GRAPHICS GPC1 GPCCLIENT_T1_8 faulted"
    " @ 0x7f96_37e00000. Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_WRITE",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer",
    63: "Row Remapper: New row marked for remapping, reset gpu to activate.",
    79: "GPU has fallen off the bus.",
}


class Machine:
    """Starts healthy and idle. A daemon may be watching while it is changed."""

    def __init__(self, folder: Path, models: Sequence[Model], driver: str = DRIVER) -> None:
        self.folder = folder
        self.cards = [Card(model, index) for index, model in enumerate(models)]
        self.host = Host(folder)
        self.host.install(
            [DriverCard(c.pci_bus_id, c.uuid, c.model.name, c.index) for c in self.cards], driver
        )
        self.processes = Processes(folder)
        self._system: Answers = {"cards": list(range(len(models))), "library": driver}
        for card in self.cards:
            self._publish(f"card-{card.index}", card.answers())
        self.load_module(driver)

    def _publish(self, name: str, answers: Answers) -> None:
        self.host.write(nvml_folder(Path()) / f"{name}.json", json.dumps(answers))

    @contextmanager
    def changing(self, index: int = 0) -> Iterator[Card]:
        """Change a card. NVML sees the whole change at once."""
        card = self.cards[index]
        before = len(card.clients)
        yield card
        self._publish(f"card-{index}", card.answers())
        if len(card.clients) != before:
            self.host.set_open_files(sum(len(each.clients) for each in self.cards))

    def answer(self, answers: Answers) -> None:
        """Change what NVML says of the system. The key `missing` lists functions it lacks."""
        self._system |= answers
        self._publish("system", self._system)

    def allocate(self, index: int, pid: int, memory_bytes: int) -> None:
        """Have a process, started through `processes`, hold this much of a card."""
        with self.changing(index) as card:
            card.clients.setdefault(pid, Client(0)).memory_bytes = memory_bytes

    def end(self, pid: int) -> None:
        """End a process."""
        for index in [card.index for card in self.cards if pid in card.clients]:
            with self.changing(index) as card:
                del card.clients[pid]
        self.processes.end(pid)

    def log(self, *messages: str, skip: int = 0) -> None:
        """Write to the kernel log, after `skip` records that were overwritten."""
        kmsg.append(self.host.paths.kmsg, messages, skip=skip)

    def xid_line(
        self, index: int, code: int, pid: int | None = None, name: str = "python", text: str = ""
    ) -> str:
        """An Xid as the driver logs it."""
        who = "pid='<unknown>', name=<unknown>" if pid is None else f"pid={pid}, name={name[:15]}"
        text = text or XID_TEXTS.get(code, "channel 0x0000000a")
        address = device_address(self.cards[index].pci_bus_id)
        return f"NVRM: Xid (PCI:{address}): {code}, {who}, {text}"

    def nvml_xid(self, index: int, code: int) -> None:
        """Report an Xid through NVML's events alone."""
        with (nvml_folder(self.folder) / "xids").open("a") as events:
            events.write(f"{index} {code} {_NO_INSTANCE}\n")

    def xid(
        self, index: int, code: int, pid: int | None = None, name: str = "python", text: str = ""
    ) -> None:
        """Raise an Xid, which a real driver reports both ways."""
        if code in _MEMORY_XIDS:
            with self.changing(index) as card:
                card.uncorrected_errors += 1
                card.recovery_action = card.recovery_action or _MEMORY_XIDS[code]
        self.log(self.xid_line(index, code, pid, name, text))
        self.nvml_xid(index, code)

    def fall_off_bus(self, index: int) -> None:
        """Lose a card. As on a real machine, it stays listed in /proc and /sys."""
        self.xid(index, 79)
        self.log(f"NVRM: GPU {self.cards[index].pci_bus_id}: GPU has fallen off the bus.")
        with self.changing(index) as card:
            card.overrides["*"] = GPU_IS_LOST

    def add_switches(self) -> None:
        """Make it an HGX board: four NVSwitches on the bus, and a fabric manager."""
        for bus in range(5, 9):
            self.host.add_device(f"0000:{bus:02x}:00.0", vendor=0x10DE, kind=0x068000)
            self.host.write(f"{DEVICES}/0000:{bus:02x}:00.0/device", "0x22a3\n")
        self.start_fabric_manager()

    def start_fabric_manager(self) -> None:
        self.processes.service(FABRIC_MANAGER, "nvidia-fabricmanager.service", "nv-fabricmanager")

    def sxid(self, code: int, text: str) -> None:
        self.log(f"nvidia-nvswitch0: SXid (PCI:0000:05:00.0): {code}, {text}")

    def fail_to_start(self, index: int) -> None:
        """The driver lists the card without a UUID, and NVML omits it. Stop the daemon first."""
        bus = self.cards[index].pci_bus_id
        self.host.write(f"proc/driver/nvidia/gpus/{bus}/information", f"Device Minor: {index}\n")
        self.answer({"cards": [each for each in self._system["cards"] if each != index]})
        self.log(
            f"NVRM: GPU {bus}: RmInitAdapter failed! (0x62:0x40:2028)",
            f"NVRM: GPU {bus}: rm_init_adapter failed, device minor number {index}",
        )

    def upgrade_libraries(self, version: str) -> None:
        """Replace the libraries and leave the old module loaded."""
        self.answer({"library": version})
        self.host.install_libraries(version)

    def unload_module(self) -> None:
        self.answer({"module": None})
        self.host.unload_module()

    def load_module(self, version: str) -> None:
        self.log(
            f"NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build"
        )
        cuda = DriverVersion(version).cuda
        self.answer(
            {
                "module": version,
                "nvmlSystemGetDriverVersion": [version],
                "nvmlSystemGetNVMLVersion": [f"{cuda // 1000}.{version}"],
                "nvmlSystemGetCudaDriverVersion": [cuda],
            }
        )
        for card in self.cards:
            if card.uncorrected_errors or card.recovery_action:
                self.reset(card.index)
        self.host.load_module(version)

    def reset(self, index: int) -> None:
        """Reset a card. The driver logs nothing."""
        with self.changing(index) as card:
            card.reset()

    def reboot(self) -> None:
        """Start a new boot, with an empty log. Stop the daemon first."""
        self.host.paths.kmsg.write_bytes(b"")
        self.host.reboot()
        self.load_module(self._system["library"])

    def nvml_starts(self) -> list[int]:
        """The pid of each process that has called nvmlInit."""
        starts = nvml_folder(self.folder) / "starts"
        return [int(pid) for pid in starts.read_text().split()] if starts.exists() else []
