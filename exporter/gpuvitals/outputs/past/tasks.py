"""All stored tasks. A snapshot has only the latest."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from difflib import get_close_matches

from msgspec import structs

from gpuvitals.api.requests import TasksRequest
from gpuvitals.api.tasks import Tasks
from gpuvitals.engine.snapshot import Snapshot
from gpuvitals.model.errors import NotFoundError, UserError
from gpuvitals.model.text import clean
from gpuvitals.outputs.documents import TaskDocuments, encoded_early, tasks_document
from gpuvitals.outputs.past.notes import dropped_tasks, store_notes
from gpuvitals.outputs.past.span import Span, parse_span
from gpuvitals.store.archive import Archive
from gpuvitals.tasks.outcomes.conclusion import concluded
from gpuvitals.tasks.task import TrackedTask

_MAX_NEAR = 5


def all_tasks(snapshot: Snapshot, archive: Archive, curves: bool = False) -> Iterator[TrackedTask]:
    """Running ones first. The snapshot's form of a task is newer than the stored one."""
    running = [*snapshot.tasks.running, *snapshot.tasks.unseen]
    yield from running
    recent, shown = {t.id: t for t in snapshot.tasks.history}, {t.id for t in running}
    for stored in archive.tasks(curves=curves):
        task = recent.pop(stored.id, stored)
        if not (task.running or task.id in shown):
            task = task if task.curve else replace(task, curve=stored.curve)
            yield task if task.outcome else concluded(task)
    yield from recent.values()


def dropped_outcomes(snapshot: Snapshot, archive: Archive, span: Span) -> Counter[str]:
    """Of the tasks that ended in this span, and that `all_tasks` no longer has."""
    in_memory = [task.id for task in snapshot.tasks.history]
    return archive.dropped("tasks", span.since, span.end, known=in_memory)


def newest_first(task: TrackedTask) -> tuple[bool, float]:
    return not task.running, -(task.ended or 0)


def is_named(task: TrackedTask, name: str) -> bool:
    owner = task.owner
    return name != "" and name in (
        task.id,
        owner.task,
        owner.job_id,
        owner.array_task,
        owner.script,
        owner.rendezvous,
    )


def unknown_task(name: str, tasks: Iterable[TrackedTask], archive: Archive) -> UserError:
    """An error that lists similar names, or else the latest names."""
    if archive.dropped_named([name]):
        return UserError(f"the task {clean(name)!r} has ended, and is no longer stored")
    owners = [task.owner for task in sorted(tasks, key=newest_first)]
    names = list(dict.fromkeys(owner.array_task or owner.task for owner in owners))
    part = clean(name).lower()
    near = [
        o.array_task or o.task
        for o in owners
        if part in f"{o.task} {o.app} {o.job_name} {o.script}".lower()
    ]
    near = list(dict.fromkeys(near + get_close_matches(clean(name), names, _MAX_NEAR, 0.5)))
    listed = (
        f"{'Similar' if near else 'The latest'} names: {', '.join((near or names)[:_MAX_NEAR])}"
    )
    return NotFoundError(
        f"no task is named {clean(name)!r}. {listed if names else 'No task is stored yet'}"
    )


def stored_tasks_document(snapshot: Snapshot, archive: Archive, request: TasksRequest) -> Tasks:
    """As /api/v1/tasks, with every task that is stored, or those that the request chooses."""
    name, documents = request.task, TaskDocuments(snapshot)
    span, found, names = parse_span(request.since, request.until, snapshot.taken.wall), [], set()
    for task in all_tasks(snapshot, archive, curves=True):
        if span.overlaps(task.started, task.ended) and (name is None or is_named(task, name)):
            found.append((newest_first(task), encoded_early(documents.of(task))))
            names.add(task.owner.task)
    if name is not None and span == Span() and not found:
        raise unknown_task(name, all_tasks(snapshot, archive), archive)
    listed = [task for _, task in sorted(found, key=lambda pair: pair[0])]
    if name is None:
        omitted = dropped_outcomes(snapshot, archive, span).total()
    else:
        omitted = archive.dropped_named({name, *names})
    notes = dropped_tasks(omitted) + store_notes(snapshot, span.since, "tasks")
    return structs.replace(tasks_document(snapshot, listed), omitted=omitted, notes=notes)
