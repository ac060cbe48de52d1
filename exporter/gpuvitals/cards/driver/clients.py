"""Who opens the driver while the daemon has released it. NVML cannot be asked then."""

from gpuvitals.cards.driver.files import NewClient
from gpuvitals.cards.driver.module import module_references
from gpuvitals.model.host import Paths
from gpuvitals.platform.processes import all_processes

_RESET_SECONDS = 180.0  # an older nvidia-smi is a monitor, or is stuck


class Clients:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._references: int | None = None

    def look(self, released: bool) -> NewClient:
        """Count first: an nvidia-smi that raises the count is then among the processes."""
        before = self._references
        self._references = now = module_references(self._paths) if released else None
        if released and self._may_be_resetting():
            return "nvidia-smi"
        return "program" if before is not None and (now or 0) > before else ""

    def _may_be_resetting(self) -> bool:
        """NVML has no call for a reset, so every tool runs nvidia-smi, as root."""
        return any(
            each.name == "nvidia-smi" and each.uid == 0 and each.age() < _RESET_SECONDS
            for each in all_processes(self._paths.procfs, {}).values()
        )
