"""Who opens the driver while the daemon has released it. NVML cannot be asked then."""

from collections import deque

from gpuvitals.cards.driver.files import NewClient
from gpuvitals.cards.driver.module import module_references
from gpuvitals.model.host import Paths
from gpuvitals.platform.containers import sees_all_processes
from gpuvitals.platform.processes import all_processes

_RESET_FLAGS = frozenset({"-r", "--gpu-reset"})
SMI_SECONDS = 180.0  # an nvidia-smi that takes longer is stuck


class DriverClients:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._counts: deque[int] = deque(maxlen=3)

    def are_visible(self) -> bool:
        return module_references(self._paths) is not None and sees_all_processes(self._paths)

    def look(self, released: bool) -> NewClient:
        """A rise of the count must last two looks, since a tool makes queries before a reset."""
        counts = self._counts
        if not released:
            counts.clear()
            return ""
        counts.append(module_references(self._paths) or 0)
        if self._reset_runs():
            return "reset"
        return "program" if len(counts) == 3 and min(counts[1], counts[2]) > counts[0] else ""

    def _reset_runs(self) -> bool:
        """NVML has no call for a reset, so every tool runs nvidia-smi, as root."""
        return any(
            each.name == "nvidia-smi"
            and each.uid == 0
            and each.age() < SMI_SECONDS
            and not _RESET_FLAGS.isdisjoint(each.arguments())
            for each in all_processes(self._paths.procfs, {}).values()
        )
