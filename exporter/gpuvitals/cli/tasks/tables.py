"""Tasks, the needs of each app, and the use of the cards, as tables with advice."""

import time
from collections.abc import Iterator, Sequence

from gpuvitals.api.past import GroupUsage, Usage
from gpuvitals.api.tasks import App, AppConfig, Task, Tasks
from gpuvitals.cli.curves import sparkline
from gpuvitals.cli.terminal import width, wrap
from gpuvitals.model.clock import DAY
from gpuvitals.model.text import (
    card_label,
    clean,
    duration,
    local_time,
    or_dash,
    percent,
    rate,
    size,
)
from gpuvitals.outputs import fits
from gpuvitals.outputs.table import text_table

FINISHED_SHOWN = 20
_FOLDED = ("TASK", 24), ("APP", 24)  # a longer name is folded before a column is left out
_FOLDED_TITLES = ("POWER LIMIT", 6), ("TASKS A DAY", 7), ("TASKS A KWH", 7)
_SPARE = (
    "EVIDENCE",
    "KIND",
    "MEASURED",
    "SUSPECTED OOMS",
    "APP",
    "ACTIVITY",
    "FITS",
    "PHASE",
    "CURVE",
    "RAN",
    "PEAK",
)


def titled_table(title: str, rows: Sequence[dict[str, str]], keep: str = "") -> str:
    """A pipe gets every column. A terminal gets no empty one, and loses spare ones if needed."""
    if room := width():
        names = [name for name in rows[0] if any(row[name] not in ("", "-") for row in rows)]
        rows = [{name: row[name] for name in names} for row in rows]
    savings = *_FOLDED, *((name, 0) for name in _SPARE if name != keep), *_FOLDED_TITLES
    return f"{wrap(title, room)}\n{text_table(rows, room, savings)}"


def _name(task: Task) -> str:
    name = f"{task.array_task} ({task.task})" if task.array_task else task.task
    return f"{name} {task.script}".rstrip()


def _curve(task: Task, seconds: float = 0.0) -> str:
    return sparkline(task.curve, 10 if (width() or 999) < 120 else 20, seconds)


def _where(entry: Task | App) -> dict[str, str]:
    gpu = card_label(entry.gpu, entry.uuid, entry.mig_instance)
    return {"GPU": gpu, "KIND": entry.kind, "APP": entry.app}


def _peak(entry: Task) -> str:
    if entry.peak_bytes is None:
        return "-"
    return ">= " * entry.lower_bound + "~" * entry.estimated + size(entry.peak_bytes)


def _running(task: Task, apps: Sequence[App]) -> dict[str, str]:
    judged = not task.unseen and any((app.kind, app.app) == (task.kind, task.app) for app in apps)
    growth = f" {or_dash(task.growth_bytes_per_second, rate)}" if task.phase == "leak" else ""
    return _where(task) | {
        "TASK": _name(task),
        "STATE": task.state.text,
        "MEMORY": or_dash(task.memory_bytes, size),
        "PEAK": _peak(task),
        "RAMP": or_dash(task.ramp_seconds, duration),
        "PHASE": (task.phase or "-") + growth,
        "ACTIVITY": task.activity or "-",
        "FITS": {True: "yes", False: "NO", None: "cannot tell" if judged else "-"}[task.fits],
        "CURVE": _curve(task, 0 if task.unseen else time.time() - task.started),
    }


def _finished(task: Task) -> dict[str, str]:
    return _where(task) | {
        "TASK": _name(task),
        "ENDED": local_time(task.ended, "%m-%d %H:%M" if width() else "%Y-%m-%d %H:%M"),
        "RAN": duration((task.ended or task.started) - task.started),
        "PEAK": _peak(task),
        "RAMP": or_dash(task.ramp_seconds, duration),
        "CURVE": _curve(task),
        "STATE": task.state.text,
        "EVIDENCE": task.whole_evidence,
    }


def _failed(task: Task) -> dict[str, str]:
    row = _finished(task) | {"OUTCOME": task.outcome or "-"}
    return {name: row[name] for name in ("GPU", "TASK", "ENDED", "OUTCOME", "EVIDENCE")}


def _kinds(app: App) -> Iterator[dict[str, str]]:
    """The counts are those of the whole app, so only its first row has them."""
    counts = {"TASKS": str(app.tasks_seen), "SUSPECTED OOMS": str(app.suspected_ooms)}
    for kind in fits.kinds_of(app):
        sizes = {"UNITS": kind.units or "-", "NEEDS": fits.needs(kind), "FIT": fits.how_many(kind)}
        yield _where(app) | sizes | counts
        counts = dict.fromkeys(counts, "")


def _speeds(app: App) -> Iterator[dict[str, str]]:
    for kind in app.unit_kinds:
        for speed in kind.speeds:
            cells = {title.upper(): cell for title, cell in fits.speed_cells(speed).items()}
            yield _where(app) | {"UNITS": kind.units or "-"} | cells


def _advice(tasks: Sequence[Task], document: Tasks) -> Iterator[str]:
    for hint in dict.fromkeys(task.hint for task in tasks if task.hint):
        names = dict.fromkeys(task.app for task in tasks if task.hint == hint)
        yield f"{', '.join(list(names)[:5])}: {hint}."
    beside_files = {note for config in document.app_configs or () for note in config.notes}
    texts = (t for app in document.apps for t in fits.advice(app, f"GPU {_where(app)['GPU']}"))
    yield from (text for text in dict.fromkeys(texts) if text not in beside_files)


def _config(config: AppConfig) -> str:
    inside = f"projects/{config.project or 'PROJECT'}/app_config.xml in BOINC's data folder"
    text = (
        f"{' '.join(config.notes)} Save this as {config.file or inside}, "
        "then run `boinccmd --read_cc_config`:"
    )
    xml = "\n".join(clean(line, len(line)) for line in config.xml.split("\n"))
    return f"{wrap(clean(text, len(text)), width(), 0)}\n\n{xml}"


def _none_running(document: Tasks, named: bool) -> str:
    which = "No task of this name" if named else "No task"
    if document.sees_all_tasks:
        return f"{which} is running."
    return f"{which} is visible, but gpuvitals cannot see all cards or all processes."


def sections(document: Tasks, everything: bool, named: bool) -> Iterator[str]:
    unseen = [task for task in document.tasks if task.unseen]
    running = [task for task in document.tasks if task.running and not task.unseen]
    finished = [task for task in document.tasks if not task.running]
    latest = finished if everything else finished[:FINISHED_SHOWN]
    since = float("-inf") if everything else time.time() - DAY
    failed = [task for task in finished if task.failed and (task.ended or 0) > since]
    if running:
        yield titled_table("Running", [_running(task, document.apps) for task in running])
    if unseen:
        yield titled_table(
            "Running when their card was last read", [_running(task, ()) for task in unseen]
        )
    if not (running or unseen):
        yield wrap(_none_running(document, named), width(), 0)
    if latest:
        more = f" (the latest {len(latest)}; --all shows the rest)"
        title = "Finished" + (more if len(latest) < len(finished) else "")
        yield titled_table(title, list(map(_finished, latest)))
    if failed:
        title = "Failed" if everything else "Failed in the last 24 hours"
        yield titled_table(title, list(map(_failed, failed)), keep="EVIDENCE")
    if document.apps:
        yield titled_table(
            "Apps", [row for app in document.apps for row in _kinds(app)], keep="APP"
        )
    if speeds := [row for app in document.apps for row in _speeds(app)]:
        yield titled_table("How many at once", speeds, keep="APP")
    yield from (wrap(text, width(), 0) for text in _advice([*running, *latest], document))
    yield from map(_config, document.app_configs or ())


def _usage(name: str, group: GroupUsage, by: str) -> dict[str, str]:
    return {
        by.upper(): name,
        "GPU-HOURS": f"{group.gpu_hours:.2f}",
        "BUSY": percent(group.busy_ratio),
        "STALLED": or_dash(group.stalled_hours, "{:.2f}".format),
        "IDLE HOURS": f"{group.idle_hours:.2f}",
        "UNMEASURED": or_dash(group.unmeasured_hours, "{:.2f}".format),
        "KWH": f"{group.energy_kwh:.2f}",
        "COST": or_dash(group.cost, "{:.2f}".format),
    }


def usage_table(usage: Usage) -> str:
    if not usage.groups:
        why = "Use is counted only while the daemon runs."
        return wrap(f"No use of the cards is recorded for this time. {why}", width())
    named = [(g.user or g.account or g.namespace or g.app or "(none)", g) for g in usage.groups]
    rows = [_usage(name, group, usage.by) for name, group in (*named, ("(total)", usage.total))]
    empty = {
        "COST": usage.total.cost is None,
        "UNMEASURED": rows[-1]["UNMEASURED"] in ("0.00", "-"),
    }
    rows = [{title: cell for title, cell in row.items() if not empty.get(title)} for row in rows]
    since, until = (local_time(each, "%Y-%m-%d %H:%M") for each in (usage.since, usage.until))
    title = "Use of the cards " + (f"from {since} to {until}" if usage.until else f"since {since}")
    return f"{wrap(title, width())}\n{text_table(rows, width())}"
