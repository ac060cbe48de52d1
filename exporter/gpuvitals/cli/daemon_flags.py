"""What `serve` and `demo` have in common."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import click

from gpuvitals.cli.options import (
    FILE,
    FOLDER,
    Duration,
    combine,
    control_flags,
    flag,
    nvml_timeout_flag,
    xid_action_flag,
)
from gpuvitals.model.host import Paths
from gpuvitals.model.owner import OwnerKind

daemon_flags = combine(
    flag(
        "--web.listen-address",
        default="127.0.0.1:9847",
        metavar="HOST:PORT",
        help="The address of the page and the metrics. Use :9847 to let other machines in.",
    ),
    flag(
        "--web.config.file",
        type=FILE,
        help="A file with TLS settings and passwords, in the format of Prometheus's "
        "exporter-toolkit.",
    ),
    flag(
        "--web.metrics-only",
        is_flag=True,
        help="Give other machines only /metrics and the probes. The rest stays on loopback.",
    ),
    control_flags,
    flag(
        "--memory.interval",
        type=Duration("10ms", "5s"),
        help="Read memory at this fixed interval. The default is 225ms, and an idle card is read "
        "less often.",
    ),
    flag(
        "--memory.peak-window",
        type=Duration("1s", "1h"),
        default="60s",
        help="memory_peak_bytes is the peak of this time. Keep it above the scrape interval.",
    ),
    nvml_timeout_flag,
    xid_action_flag,
    flag(
        "--problem.drain",
        multiple=True,
        metavar="NAME=yes|no",
        help="Set whether a problem drains the node, such as port_flapping=no. Repeatable.",
    ),
    flag(
        "--expect.gpus",
        type=click.IntRange(0, 1024),
        metavar="N",
        help="How many cards this machine must have. The default is the highest number seen.",
    ),
    flag(
        "--expect.ports",
        type=click.IntRange(0, 1024),
        metavar="N",
        help="How many InfiniBand or RoCE ports must be up. "
        "By default, a port must be up if it was up before.",
    ),
    flag(
        "--tasks.judge-fits",
        type=click.Choice(get_args(OwnerKind)),
        metavar="KIND",
        multiple=True,
        help="Also learn how many tasks of this kind fit on a card, such as slurm. Repeatable.",
    ),
    flag(
        "--energy.price",
        type=click.FloatRange(0, 1e6),
        metavar="PRICE",
        help="The price of a kWh, in any currency. Reports then show costs.",
    ),
    flag(
        "--tasks.stall-after",
        type=Duration("1s", "7d"),
        default="2m",
        help="Report a task as stalled after this time with a busy card and no work.",
    ),
    flag(
        "--tasks.idle-after",
        type=Duration("1s", "30d"),
        default="30m",
        help="Report a task as idle after this time without using the card.",
    ),
    flag(
        "--nccl.ras",
        metavar="HOST:PORT",
        help="During a stall, ask NCCL's status server for the late ranks. "
        "Usually localhost:28028.",
    ),
    flag(
        "--allocations.dir",
        type=FOLDER,
        help="The folder in which a prolog writes which job holds which card.",
    ),
    flag(
        "--allocations.kubelet",
        type=FILE,
        help="The kubelet's pod-resources socket. It says which pod holds which card.",
    ),
    flag("--kubernetes.node", metavar="NAME", help="Set the condition GpuHealthy on this node."),
    flag(
        "--kubernetes.taint",
        is_flag=True,
        help="Also cordon and taint the node while a problem drains it.",
    ),
    flag(
        "--kubernetes.max-share",
        type=click.FloatRange(0, 1),
        default=0.5,
        metavar="SHARE",
        help="One kind of problem takes out at most this share of a cluster of ten or more.",
    ),
    flag(
        "--kubernetes.daemon-set",
        metavar="NAMESPACE/NAME",
        help="For that share, the cluster is this DaemonSet's nodes. The default is all nodes.",
    ),
    flag(
        "--kubernetes.credentials",
        type=FOLDER,
        default="/var/run/secrets/kubernetes.io/serviceaccount",
        help="The folder with a service account's token and ca.crt.",
    ),
    flag(
        "--notify.url",
        multiple=True,
        metavar="URL",
        help="Send problems to this Apprise URL, such as ntfys://HOST/TOPIC. Repeatable.",
    ),
    flag("--compat.dcgm", is_flag=True, help="Also serve dcgm-exporter's metrics."),
    flag(
        "--compat.dcgm.counters",
        type=FILE,
        help="Choose those metrics with dcgm-exporter's counters file. Turns on --compat.dcgm.",
    ),
    flag(
        "--log.level",
        type=click.Choice(["debug", "info", "warn", "warning", "error"]),
        default="info",
        help="The lowest level that is logged.",
    ),
    flag(
        "--log.format",
        type=click.Choice(["logfmt", "json"]),
        default="logfmt",
        help="The format of the log.",
    ),
)


def _start_url_check(urls: tuple[str, ...]) -> Callable[[], None]:
    """The check takes about as long as the daemon's start, so both run at the same time."""
    if not urls:
        return lambda: None
    from gpuvitals.outputs.notify.destination import UrlCheck

    return UrlCheck(urls).wait


def run_daemon(
    flags: dict[str, Any],
    paths: Paths,
    library_path: str,
    state_folder: Path,
    control_socket: Path,
    child_command: tuple[str, ...] | None = None,
) -> None:
    if flags["kubernetes_taint"] and not flags["kubernetes_node"]:
        raise click.UsageError("--kubernetes.taint needs --kubernetes.node")
    if flags["kubernetes_daemon_set"] and flags["kubernetes_daemon_set"].count("/") != 1:
        raise click.UsageError("--kubernetes.daemon-set must be NAMESPACE/NAME")
    from gpuvitals.platform.exits import exit_watch_for_daemon

    exit_watch = exit_watch_for_daemon(paths.procfs)  # before any thread or child
    check_urls = _start_url_check(flags["notify_url"])
    from gpuvitals.daemon import logs  # first, since it decides how structlog is imported

    logs.configure(flags["log_level"], flags["log_format"])

    from gpuvitals.cards.nvml.reports import WorkerConfig
    from gpuvitals.daemon.service import Daemon
    from gpuvitals.daemon.settings import MonitorSettings, Settings
    from gpuvitals.detectors import parse_drain
    from gpuvitals.engine.engine import EngineConfig
    from gpuvitals.faults.catalogue import parse_overrides
    from gpuvitals.hardware.expectations import Stated
    from gpuvitals.outputs.metrics.dcgm_counters import read_counters
    from gpuvitals.outputs.metrics.dcgm_fields import ALL_COUNTERS, reading_keys
    from gpuvitals.outputs.web.address import split
    from gpuvitals.tasks.activity.watch import Delays
    from gpuvitals.tasks.topic import TasksConfig
    from gpuvitals.tasks.tracker import JUDGED

    counters = ALL_COUNTERS if flags["compat_dcgm"] else {}
    if flags["compat_dcgm_counters"]:
        counters = read_counters(flags["compat_dcgm_counters"])
    tasks = TasksConfig(
        peak_window=flags["memory_peak_window"],
        judged=JUDGED | frozenset(flags["tasks_judge_fits"]),
        energy_price=flags["energy_price"],
        delays=Delays(flags["tasks_stall_after"], flags["tasks_idle_after"]),
    )
    stated = Stated(flags["expect_gpus"], flags["expect_ports"])
    actions = parse_overrides(flags["xid_action"])
    engine = EngineConfig(tasks, actions, stated, releases_for_reset=True)
    monitor = MonitorSettings(
        paths=paths,
        library_path=library_path,
        engine=engine,
        worker=WorkerConfig(
            flags["memory_interval"],
            timeout=flags["nvml_timeout"],
            dcgm_keys=reading_keys(counters),
        ),
        drain=parse_drain(flags["problem_drain"]),
        nccl_ras=split(flags["nccl_ras"], "--nccl.ras", 28028) if flags["nccl_ras"] else None,
        allocations_dir=flags["allocations_dir"],
        allocations_kubelet=flags["allocations_kubelet"],
        child_command=child_command,
    )
    settings = Settings(
        monitor=monitor,
        state_folder=state_folder,
        control_socket=control_socket,
        listen_address=flags["web_listen_address"],
        address_chosen=click.get_current_context().get_parameter_source("web_listen_address")
        != click.core.ParameterSource.DEFAULT,
        web_config=flags["web_config_file"],
        metrics_only=flags["web_metrics_only"],
        compat_dcgm=bool(counters),
        dcgm_counters=counters,
        notify_urls=flags["notify_url"],
        kubernetes_node=flags["kubernetes_node"],
        kubernetes_taint=flags["kubernetes_taint"],
        kubernetes_max_share=flags["kubernetes_max_share"],
        kubernetes_daemon_set=flags["kubernetes_daemon_set"],
        kubernetes_credentials=flags["kubernetes_credentials"],
    )
    Daemon(settings, exit_watch).run(check_urls)
