"""Where `top` gets each machine from: a daemon here or elsewhere, or the cards themselves."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from gpuvitals.api.local_daemon import daemon_overview
from gpuvitals.api.overview import Overview
from gpuvitals.cli.options import paths_from
from gpuvitals.cli.top.host import HostLoad, read_host
from gpuvitals.model.errors import UserError
from gpuvitals.model.intervals import TOP_ROUND

if TYPE_CHECKING:
    from gpuvitals.api.remote_daemon import RemoteDaemon
    from gpuvitals.cards.nvml.reports import OnReport
    from gpuvitals.daemon.standalone import Standalone
    from gpuvitals.tasks.owners.details import Details, ProcessDetails

TIMEOUT = 3.0


class Machine(NamedTuple):
    """If it has no overview and no error, it has not answered yet."""

    address: str  # empty for this machine
    overview: Overview | None = None
    error: str = ""
    details: Mapping[int, "Details"] = {}  # by pid; only of this machine
    host: HostLoad | None = None  # only of this machine

    @property
    def name(self) -> str:
        return self.overview.hostname if self.overview else self.address


async def read_remote(daemon: "RemoteDaemon", timeout: float) -> Machine:
    try:
        return Machine(daemon.name, await daemon.overview(timeout))
    except UserError as error:
        return Machine(daemon.name, error=str(error))


def read_all(daemons: Sequence["RemoteDaemon"], timeout: float) -> list[Machine]:
    from gpuvitals.cli.cluster.asking import each_once, for_each  # slow to import

    found = for_each(daemons, lambda daemon: read_remote(daemon, timeout))
    return each_once(daemons, found, lambda machine: not machine.overview)[0]


class LocalFeed:
    """The daemon while one runs, and otherwise a monitor of our own. Use it from one thread."""

    def __init__(
        self,
        flags: dict[str, Any],
        details: bool = True,
        nvlink_peers: bool = False,
        on_report: "OnReport" = lambda _: None,
    ) -> None:
        self._wants_details, self._on_report = details, on_report
        self._nvlink_peers = nvlink_peers
        self._flags, self._paths = flags, paths_from(flags)
        self._details: ProcessDetails | None = None
        self._own: Standalone | None = None
        self._stop = threading.Event()

    def read(self) -> Machine:
        socket, state, overview = self._flags["control_socket"], self._flags["state_dir"], None
        if socket or state or not self._flags["simulation"]:
            overview = daemon_overview(socket, state, TIMEOUT)
        if overview is None:
            self._own = self._own or self._start()
            overview = self._own.overview()
        elif self._own:
            self._own.pause(2 * TOP_ROUND)  # so that `gpuvitals pause` can release the driver

        if not self._wants_details:
            return Machine("", overview)

        from gpuvitals.tasks.owners.details import ProcessDetails

        host = read_host(is_first=self._details is None)
        self._details = self._details or ProcessDetails(self._paths.procfs)
        processes = (process for task in overview.tasks for process in task.processes)
        return Machine("", overview, details=self._details.read(processes), host=host)

    def _start(self) -> "Standalone":
        from gpuvitals.cards.nvml.reports import WorkerConfig
        from gpuvitals.cards.nvml.worker import WorkerProcess
        from gpuvitals.simulator.layout import child_command

        timeout, simulation = self._flags["nvml_timeout"], self._flags["simulation"]
        config = WorkerConfig(
            round_interval=TOP_ROUND, nvlink_peers=self._nvlink_peers, timeout=timeout
        )
        child, worker = child_command(simulation), None
        with suppress(OSError):  # the supervisor tries again, and says why it cannot
            worker = WorkerProcess(config, child)  # it starts NVML while the rest is imported

        from gpuvitals.daemon.standalone import Standalone

        library_path = "" if simulation else os.environ.get("LD_LIBRARY_PATH", "")
        return Standalone(self._paths, library_path, config, child, worker, self._on_report)

    def follow(self, show: Callable[[Machine], object]) -> None:
        """Give each new reading to `show`, until another thread calls `stop`."""
        with closing(self):
            while not self._stop.is_set():
                try:
                    show(self.read())
                except Exception as error:  # noqa: BLE001 (old readings must not stay on the screen)
                    cause = error if isinstance(error, UserError) else repr(error)
                    show(Machine("", error=f"gpuvitals cannot read this machine: {cause}"))
                self.wait()

    def wait(self) -> None:
        """Until the next reading is due. Our own monitor runs only here."""
        if self._own:
            self._own.run_until(self._stop.is_set, TOP_ROUND)
        else:
            self._stop.wait(TOP_ROUND)

    def stop(self) -> None:
        self._stop.set()
        if self._own:
            self._own.wake()

    def close(self) -> None:
        if self._own:
            self._own.close()
