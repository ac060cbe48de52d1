"""Tasks: memory curves, what apps need, what fits and what leaks, by owner."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.builders.table import Panel

from dashboards.board import Section, chosen, dashboard, variable
from dashboards.panels import Column, graph, table

ON = "on (job, instance, uuid, mig_instance, kind, task)"
POOL = "on (job, instance, uuid, mig_instance)"
ROW = ["instance", "gpu", "mig_instance", "task"]
MACHINES = chosen("instance")
APPS = chosen("instance", "app")
TASKS = chosen("instance", "app", "task")
OWNERS = chosen("project", "namespace", "user")
CURVES = 20


def _info(matchers: str) -> str:
    return f"gpuvitals_task_info{{{matchers}}}"


def _owned(metric: str) -> str:
    """The chosen tasks' values. Only task_info knows their owners."""
    return f"(gpuvitals_{metric}{{{TASKS}}} and {ON} {_info(f'{TASKS}, {OWNERS}')})"


def _with_owner(matchers: str, owners: str = "") -> str:
    """Tasks' memory, with their owners' labels."""
    info = _info(", ".join(filter(None, (matchers, owners))))
    return f"gpuvitals_task_memory_bytes{{{matchers}}} * {ON} group_right () {info}"


def _phase(matchers: str) -> Column:
    phase = " or ".join(
        f'gpuvitals_task_phase{{{matchers}, phase="{name}"}} * {rank}'
        for rank, name in enumerate(("ramp", "leak"), 1)
    )
    words = {"0": ("steady", "green"), "1": ("ramp", "blue"), "2": ("leak", "red")}
    return Column("Phase", phase, words=words)


def running(matchers: str, owners: str = "") -> Panel:
    return table(
        "Running tasks",
        "The 100 that hold the most memory. The peak is over the task's life.",
        ROW,
        [
            Column("Memory", _with_owner(matchers, owners), "bytes"),
            Column("Peak", f"gpuvitals_task_memory_peak_bytes{{{matchers}}}", "bytes"),
            _phase(matchers),
            Column("Ramp", f"gpuvitals_task_ramp_seconds{{{matchers}}}", "s"),
        ],
        details=["kind", "app", "user", "project", "namespace"],
        empty="No task runs",
        width=24,
    )


def _curves() -> Section:
    # Chosen once for the whole range: a topk at each step would draw hundreds of fragments.
    def over_range(series: str) -> str:
        return f"max_over_time({series}[$__range] @ end())"

    memory = f"gpuvitals_task_memory_bytes{{{TASKS}}}"
    owners = over_range(_info(f"{TASKS}, {OWNERS}"))
    largest = f"topk({CURVES}, {over_range(memory)} and {ON} {owners})"
    capacity = " or ".join(
        over_range(f"gpuvitals_{prefix}memory_total_bytes{{{MACHINES}}}") for prefix in ("", "mig_")
    )
    return "Memory of each task", [
        graph(
            "VRAM curves",
            f"The {CURVES} largest of the chosen tasks, under the size of the largest card that "
            "they are on. Choose one task to see it against its own card or MIG instance.",
            "bytes",
            {"{{task}} on {{instance}} GPU {{gpu}}": f"{memory} and {ON} {largest}"},
            limits={"capacity": f"max(({capacity}) and {POOL} {largest})"},
            width=24,
        )
        .height(11)
        .max_data_points(360),
        running(TASKS, OWNERS),
    ]


def _fits() -> Section:
    verdict = {"1": ("no", "red"), "0": ("yes", "green")}
    return "What fits", [
        table(
            "Apps",
            "What each app's finished tasks needed, and how many fit at once on the smallest card "
            "or MIG instance. It follows the choice of machine and app, not of owner.",
            ["app", "kind"],
            [
                Column("Peak", f"gpuvitals_app_memory_peak_bytes{{{APPS}}}", "bytes"),
                Column("Fit at once", f"gpuvitals_app_tasks_fit{{{APPS}}}", combine="min"),
                Column(
                    "Out of memory", f"gpuvitals_app_suspected_ooms_total{{{APPS}}}", combine="sum"
                ),
            ],
            empty="No task has finished yet",
        ),
        table(
            "Does each task fit?",
            "Running and just ended tasks whose need is known, those that do not fit first.",
            ROW,
            [
                Column("Fits", f"1 - {_owned('task_fits')}", words=verdict),
                Column("Peak", f"gpuvitals_task_memory_peak_bytes{{{TASKS}}}", "bytes"),
            ],
            details=["app"],
            empty="No task's need is known",
        ),
    ]


def _leaks() -> Section:
    growth = _owned("task_memory_growth_bytes_per_second")
    leaking = f"task:gpuvitals_phase:leak{{{TASKS}}}"
    others = f"gpuvitals_task_memory_bytes{{{TASKS}}} * 0 - 1"
    forecast = f"uuid:gpuvitals_memory_exhaustion:seconds{{{MACHINES}}}"
    full = f"{forecast} * {POOL} group_right () {leaking} or {ON} {others}"
    return "Leaks", [
        table(
            "Fastest growing tasks",
            "The first 100. A new task ramps up, and growth that goes on is a leak. Only a leak "
            "gets a forecast of when its card will be full.",
            ROW,
            [
                Column("Growth", growth, "binBps"),
                _phase(TASKS),
                Column("Full in", full, "s", words={"-1": ("no forecast", "text")}),
                Column("Memory", f"gpuvitals_task_memory_bytes{{{TASKS}}}", "bytes"),
            ],
            details=["app"],
            empty="No task runs",
            width=24,
        )
    ]


def _owners() -> Section:
    tables = []
    for label in "project", "namespace", "user":
        memory = _with_owner(TASKS, f'{OWNERS}, {label}!=""')
        cards = f"group by ({label}, uuid) ({memory})"
        tables.append(
            table(
                f"By {label}",
                f"Memory held and cards used by the running tasks of each {label}. The first 100.",
                [label],
                [
                    Column("Memory", memory, "bytes", combine="sum"),
                    Column("Cards", cards, combine="count"),
                ],
                empty=f"No running task has a {label}",
                width=8,
            )
        )
    return "Owners", tables


def build() -> Dashboard:
    return dashboard(
        "Tasks",
        "Memory curves, peaks, what fits and what leaks, by project, namespace or user.",
        "1h",
        [
            variable("instance", "Machine", "gpuvitals_nvml_up"),
            *(
                variable(label, label.capitalize(), _info(MACHINES))
                for label in ("project", "namespace", "user")
            ),
            variable("app", "App", _info(f"{MACHINES}, {OWNERS}")),
            variable("task", "Task", _info(f"{APPS}, {OWNERS}")),
        ],
        [_curves(), _fits(), _leaks(), _owners()],
    )
