"""The daemon: a monitor with its store, and the outputs that show its snapshots."""

import signal
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import structlog

from gpuvitals import __version__
from gpuvitals.daemon import logs
from gpuvitals.daemon.monitor import Monitor
from gpuvitals.daemon.settings import Settings
from gpuvitals.engine.inputs import Announced, LogOverflow
from gpuvitals.engine.snapshot import Snapshot
from gpuvitals.model.problems import Notice
from gpuvitals.outputs import control
from gpuvitals.outputs.access import Access
from gpuvitals.outputs.log import Log
from gpuvitals.outputs.queries import Queries
from gpuvitals.outputs.web.server import WebServer
from gpuvitals.platform.control import ControlSocket
from gpuvitals.platform.exits import ExitWatch
from gpuvitals.platform.service import ServiceManager, handle_signals, return_freed_memory
from gpuvitals.store.archive import Archive
from gpuvitals.store.folder import Store

if TYPE_CHECKING:
    from gpuvitals.outputs.kubernetes.node_condition import NodeCondition
    from gpuvitals.outputs.notify.notifier import Notifier

log = structlog.get_logger()


class Daemon:
    """Raises UserError for what is wrong with the settings, before anything is started."""

    def __init__(self, settings: Settings, exit_watch: ExitWatch) -> None:
        return_freed_memory()
        self._stopping = self._ready = False
        self._manager, self._log = ServiceManager(), Log()
        queries = Queries(
            lambda: self._monitor.snapshot(),
            Archive(settings.state_folder),
            lambda cause: self._monitor.repair_store(cause),
        )
        access = Access(
            settings.monitor.paths, settings.address_chosen, lambda: self._web.has_logins()
        )
        self._web: WebServer = WebServer(
            settings.listen_address,
            settings.web_config,
            lambda: self._monitor.snapshot(),
            lambda: self._monitor.snapshot().nvml.restart_would_help,
            lambda: self._ready,
            settings.compat_dcgm,
            queries=queries,
            dcgm_counters=settings.dcgm_counters,
            metrics_only=settings.metrics_only,
            without_login=access.without_login,
        )
        self._monitor: Monitor = Monitor(
            settings.monitor,
            Store(settings.state_folder),
            self._on_snapshot,
            self._log.on_events,
            exit_watch=exit_watch,
        )
        answer = partial(
            control.answer, self._monitor, queries, access, notify_urls=settings.notify_urls
        )
        self._control = ControlSocket(settings.control_socket, answer)
        self._notifier: Notifier | None = None
        if settings.notify_urls:
            from gpuvitals.outputs.notify import notifier

            self._notifier = notifier.Notifier(
                settings.notify_urls,
                settings.state_folder,
                self._monitor.announced,
                on_change=lambda keys: self._monitor.post(Announced(keys)),
            )
        self._condition: NodeCondition | None = None
        if settings.kubernetes_node:
            # These bring an HTTP client.
            from gpuvitals.outputs.kubernetes import api_server, cordon, node_condition

            api = api_server.ApiServer(settings.kubernetes_node, settings.kubernetes_credentials)
            limit = settings.kubernetes_max_share, settings.kubernetes_daemon_set
            self._condition = node_condition.NodeCondition(
                api,
                cordon.Cordon(api, *limit) if settings.kubernetes_taint else None,
                self._monitor.snapshot,
                self._monitor.post,
            )

    def run(self, last_check: Callable[[], None]) -> None:
        """Serve until SIGTERM or SIGINT. `last_check` may refuse, while NVML is starting."""
        signal.set_wakeup_fd(self._monitor.queue.writable, warn_on_full_buffer=False)
        handle_signals(self._stop)
        with ExitStack() as closing:
            for part in self._monitor, self._condition, self._notifier, self._control, self._web:
                if part:
                    closing.callback(part.close)
            self._monitor.start()
            last_check()
            self._web.start()
            others = "to let other machines in, use --web.listen-address=:9847"
            log.info(
                "serving simulated cards, as a demo"
                if self._monitor.snapshot().demo
                else "serving",
                url=self._web.url,
                version=__version__,
                **({"hint": others} if self._web.loopback else {}),
            )
            while not self._stopping:
                self._monitor.turn(self._manager.due)
                self._manager.beat()
            self._manager.send("STOPPING=1")
        log.info("stopped")

    def _stop(self, *_: object) -> None:
        self._stopping = True

    def _on_snapshot(self, snapshot: Snapshot) -> None:
        self._log.on_snapshot(snapshot)
        if self._notifier:
            self._notifier.observe(snapshot)
        if self._control.open():
            self._monitor.post(Notice("control_socket", self._control.error))
        if logs.stderr.dropped != snapshot.log_lines_dropped:
            self._monitor.post(LogOverflow(logs.stderr.dropped))
        if snapshot.ready and not self._ready:
            self._ready = True
            self._manager.send(f"READY=1\nSTATUS={self._web.url}")  # `autostart` prints it
