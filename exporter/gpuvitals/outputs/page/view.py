"""From a snapshot to the page's HTML."""

import time
from pathlib import Path
from typing import NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpuvitals import __version__
from gpuvitals.model.events import CRITICAL_ACTIONS, Event
from gpuvitals.model.snapshot import Card, Pool, Snapshot
from gpuvitals.model.tasks import App, Task
from gpuvitals.model.text import duration, size
from gpuvitals.outputs import concerns
from gpuvitals.outputs.concerns import Concern, Tone
from gpuvitals.outputs.page import charts
from gpuvitals.outputs.page.summary import summary

# The page is fetched every two seconds, so it shows this many of each. The API has the rest.
MOST = {"running": 48, "finished": 8, "apps": 24, "events": 12}

_SLOWED_BY = {
    "sw_thermal": "heat",
    "hw_thermal": "heat",
    "power_brake": "the power supply",
}


class TaskView(NamedTuple):
    task: Task
    place: str
    state: Concern
    capacity: int | None
    need: App | None
    chart: charts.Chart | None


def _card_state(card: Card) -> Concern:
    if card.verdict.action != "none":
        return Concern("bad", f"Needs {concerns.REMEDIES[card.verdict.action]}")
    if card.up is False:
        return Concern("bad", "No answer")
    if card.verdict.warnings:
        return Concern("warn", "Watch")
    if card.asleep:
        return Concern("note", "Asleep")
    return Concern("good", "Healthy") if card.up else Concern("note", "Not read")


def _readings(card: Card) -> list[tuple[str, str, str]]:
    """The name, value and bound of those main readings that the card has."""
    values = card.values
    limit = values.get("power_limit_watts")
    rows = (
        ("Load", "utilization_ratio", "{:.0%}", ""),
        ("Temp", "temperature_celsius", "{:.0f} °C", ""),
        ("Power", "power_watts", "{:.0f} W", f"of {limit:.0f}" if limit else ""),
        ("Fan", "fan_speed_ratio:0", "{:.0%}", ""),
    )
    return [(name, form.format(values[key]), of) for name, key, form, of in rows if key in values]


def _slowed_by(card: Card) -> str:
    active = (why for key, why in _SLOWED_BY.items() if card.values.get(f"throttle_active:{key}"))
    return " and ".join(dict.fromkeys(active))


def _task_state(task: Task) -> Concern:
    if task.suspected_oom:
        return Concern("warn", "Likely out of memory")
    if task.fits is False:
        return Concern("warn", "Will not fit" if task.running else "Did not fit")
    if not task.running:
        return Concern("note", "Finished")
    if task.phase == "leak":
        return Concern("note", "Growing") if task.desktop else Concern("warn", "Leaking")
    return Concern(
        "note", {"ramp": "Ramping up", "steady": "Steady"}.get(task.phase or "", "Running")
    )


def _event_tone(event: Event) -> Tone:
    return "bad" if event.action in CRITICAL_ACTIONS else "warn" if event.problem else "note"


def _task_view(snapshot: Snapshot, pools: dict[tuple[str, str], Pool], task: Task) -> TaskView:
    pool = pools.get((task.uuid, task.mig_instance), Pool())
    need = concerns.app_of(snapshot, task) if task.running and task.fits is not None else None
    chart = charts.chart(task, pool, need.peak_bytes if need else None, snapshot.taken.wall)
    place = concerns.place(snapshot, task)
    return TaskView(task, place, _task_state(task), charts.capacity_of(pool), need, chart)


_ENVIRONMENT = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=StrictUndefined,
)
_ENVIRONMENT.filters.update(
    capacity=charts.capacity_of,
    card_state=_card_state,
    duration=lambda seconds: duration(max(seconds, 0)),
    event_tone=_event_tone,
    evidence=concerns.evidence,
    growth=concerns.growth,
    named=concerns.named,
    readings=_readings,
    segments=charts.segments,
    size=lambda count: "unknown" if count is None else size(count),
    slowed_by=_slowed_by,
    troubled=charts.troubled,
    utc=lambda wall: time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(wall)),
    whose=concerns.whose,
)


def html(snapshot: Snapshot) -> str:
    pools = {
        (card.uuid, pool.mig_instance): pool
        for card in snapshot.cards
        for pool in (card.memory, *card.instances)
    }
    numbers = {card.uuid: card.gpu for card in snapshot.cards}
    running = [task for task in snapshot.tasks if task.running]
    users: dict[tuple[str, str], list[Task]] = {}
    for task in running:
        users.setdefault((task.uuid, task.mig_instance), []).append(task)
    # The largest are shown, but in an order that does not change as their memory does.
    running.sort(key=lambda task: (not charts.troubled(task), -(task.peak_bytes or 0)))
    shown = sorted(
        running[: MOST["running"]],
        key=lambda t: (not charts.troubled(t), t.desktop, numbers.get(t.uuid, 0), t.started, t.id),
    )
    # Cards of one model give one row for an app, not eight.
    fits: dict[tuple[object, ...], list[App]] = {}
    for app in snapshot.apps:
        fits.setdefault((app.kind, app.app, app.peak_bytes, app.tasks_fit), []).append(app)
    return _ENVIRONMENT.get_template("page.html").render(
        snapshot=snapshot,
        now=snapshot.taken.wall,
        version=__version__,
        most=MOST,
        concerns=summary(snapshot),
        users=users,
        running=[_task_view(snapshot, pools, task) for task in shown],
        running_count=len(running),
        finished=[_task_view(snapshot, pools, t) for t in snapshot.history[: MOST["finished"]]],
        fits=[
            (apps, [concerns.place(snapshot, app) for app in apps])
            for apps in list(fits.values())[: MOST["apps"]]
        ],
        fits_count=len(fits),
    )
