"""What each app needs, learned from its finished tasks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from gpuvitals.model.tasks import RECENT_TASKS, App, Owner, Task

PoolKey = tuple[str, str]  # uuid, mig_instance

MOST_APPS = 32
APP_SECONDS = 30 * 86400  # an app is forgotten this long after its last task
_SAME_LEVEL = 0.1
_BEYOND_ROOM = 1.03  # so that a desktop's small changes do not make a hopeless task seem to fit


class Need(NamedTuple):
    """An app's need, from its recent tasks on all cards."""

    peak: int
    lowest: int
    lower_bound: bool  # `peak` is
    complete: bool  # some task was seen from its start to its plateau
    tasks: int


@dataclass(slots=True)
class _Shelf:
    """An app's record in one pool."""

    tasks: list[Task] = field(default_factory=list)  # oldest first
    ooms: int = 0
    refused: int = 0  # more than a task had room for when it died here


@dataclass(slots=True)
class _Entry:
    owner: Owner
    last: float  # on the steady clock
    shelves: dict[PoolKey, _Shelf] = field(default_factory=dict)
    need: Need | None = None

    def summarise(self) -> None:
        for shelf in self.shelves.values():
            rooms = [t.memo.room_bytes or 0 for t in shelf.tasks if t.suspected_oom]
            shelf.refused = int(max(rooms, default=0) * _BEYOND_ROOM)
        tasks = [task for shelf in self.shelves.values() for task in shelf.tasks]
        peaks = [task.peak_bytes or 0 for task in tasks]
        whole = [task.peak_bytes or 0 for task in tasks if not task.lower_bound]
        self.need = None
        if tasks:
            bound = max(peaks) > max(whole, default=0)
            self.need = Need(max(peaks), min(whole or peaks), bound, bool(whole), len(tasks))


def pool_of(task: Task) -> PoolKey:
    """Where a task ran."""
    return task.uuid, task.mig_instance


class Needs:
    """The apps that ended a task most recently."""

    def __init__(self) -> None:
        self._entries: dict[tuple[str, str], _Entry] = {}  # the least recent first

    def _entry(self, owner: Owner) -> _Entry | None:
        return self._entries.get((owner.kind, owner.app))

    def _shelf(self, task: Task) -> _Shelf:
        entry = self._entry(task.owner)
        return (entry and entry.shelves.get(pool_of(task))) or _Shelf()

    def learn(self, task: Task, at: float) -> None:
        """Take in a task that ended at this time."""
        key = task.owner.kind, task.owner.app
        entry = self._entries[key] = self._entries.pop(key, _Entry(task.owner, at))
        entry.owner, entry.last = task.owner, at
        shelf = entry.shelves.setdefault(pool_of(task), _Shelf())
        shelf.tasks = [*shelf.tasks, replace(task, curve=())][-RECENT_TASKS:]
        shelf.ooms = max(shelf.ooms, task.memo.app_ooms)
        entry.summarise()
        if len(self._entries) > MOST_APPS:
            del self._entries[next(iter(self._entries))]

    def unlearn(self, task: Task) -> None:
        """Forget a task that had not ended after all."""
        if entry := self._entry(task.owner):
            shelf = self._shelf(task)
            shelf.tasks = [each for each in shelf.tasks if each.id != task.id]
            entry.summarise()

    def expire(self, at: float) -> bool:
        """Forget the apps that have not run for long, and return whether there were any."""
        stale = [key for key, entry in self._entries.items() if at - entry.last > APP_SECONDS]
        for key in stale:
            del self._entries[key]
        return bool(stale)

    def ooms(self, task: Task) -> int:
        """The suspected deaths of this task's app in its pool."""
        return self._shelf(task).ooms

    def amend(self, task: Task) -> None:
        """Put a task in the place of its earlier form."""
        if entry := self._entry(task.owner):
            shelf = self._shelf(task)
            shelf.tasks = [replace(task, curve=()) if t.id == task.id else t for t in shelf.tasks]
            shelf.ooms = max(shelf.ooms, task.memo.app_ooms)
            entry.summarise()

    def recent(self, owner: Owner) -> Iterator[Task]:
        """The tasks that this app's need comes from, without their curves."""
        if entry := self._entry(owner):
            for shelf in entry.shelves.values():
                yield from shelf.tasks

    def need(self, owner: Owner, pool: PoolKey) -> Need | None:
        """What a task needs here. One that died for want of memory needed more than it had."""
        entry = self._entry(owner)
        if entry is None or entry.need is None:
            return None
        shelf = entry.shelves.get(pool)
        if shelf and shelf.refused > entry.need.peak:
            return entry.need._replace(peak=shelf.refused, lower_bound=True)
        return entry.need

    def ends_a_series(self, task: Task) -> bool:
        """Whether the two tasks before this one were also cut short at about its peak."""
        before, peak = self._shelf(task).tasks[-2:], task.peak_bytes or 0
        return len(before) == 2 and all(
            each.memo.cut_short and abs((each.peak_bytes or 0) - peak) <= _SAME_LEVEL * peak
            for each in before
        )

    def apps(self, rooms: Mapping[PoolKey, int | None]) -> Iterator[App]:
        """Each app in the pools where it ran and in those of `rooms`, which hold that much."""
        for entry in reversed(self._entries.values()):
            if (need := entry.need) is None:
                continue
            owner = entry.owner
            for pool in sorted({*rooms, *entry.shelves}):
                yield App(
                    uuid=pool[0],
                    mig_instance=pool[1],
                    kind=owner.kind,
                    app=owner.app,
                    peak_bytes=need.peak,
                    lowest_peak_bytes=need.lowest,
                    lower_bound=need.lower_bound,
                    tasks_seen=need.tasks,
                    tasks_fit=_how_many(self.need(owner, pool) or need, rooms.get(pool)),
                    suspected_ooms=entry.shelves[pool].ooms if pool in entry.shelves else 0,
                    project=owner.project,
                    app_name_known=owner.app_name_known,
                )


def _how_many(need: Need, room: int | None) -> int | None:
    """Lower bounds alone can show that none fits, but not that any does."""
    if room is None:
        return None
    count = room // need.peak
    return count if need.complete or count == 0 else None
