"""What the daemon is told at its start."""

from dataclasses import dataclass
from pathlib import Path

from gpuvitals.model.events import Action
from gpuvitals.model.host import Paths
from gpuvitals.model.tasks import OwnerKind


@dataclass(frozen=True, slots=True)
class Settings:
    paths: Paths
    library_path: str  # the LD_LIBRARY_PATH by which the driver's libraries are judged
    state_folder: Path
    control_socket: Path
    listen_address: str
    web_config: Path | None
    compat_dcgm: bool
    memory_interval: float
    peak_window: float
    nvml_timeout: float
    xid_actions: dict[int, Action]
    judged: frozenset[OwnerKind]
    notify_urls: tuple[str, ...]
    child_command: tuple[str, ...] | None = None  # set when the cards are simulated
