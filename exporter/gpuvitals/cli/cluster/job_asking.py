"""The further questions that a job on many machines needs."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from gpuvitals.api.cluster import Answer, Readings
from gpuvitals.api.remote_daemon import RemoteDaemon
from gpuvitals.api.reports import TaskReport
from gpuvitals.api.requests import ReportRequest, StatusRequest, TasksRequest
from gpuvitals.api.tasks import Task, Tasks
from gpuvitals.cli.cluster.asking import Answers, NotFound, ask_all
from gpuvitals.model.errors import UserError
from gpuvitals.model.text import clean
from gpuvitals.tasks.cluster_jobs import ClusterJob, cluster_jobs, shared_name

D = TypeVar("D", Tasks, TaskReport)


def ask_for_job(
    daemons: Sequence[RemoteDaemon],
    request: TasksRequest | ReportRequest,
    kind: type[D],
    timeout: float,
) -> Answers[D]:
    """Only one machine knows a pod's or a rank's name. So all are then asked for its job."""
    answers: Answers[D] = ask_all(daemons, request, kind, timeout)
    jobs = cluster_jobs({name: each.tasks for name, each in answers.documents.items()})
    if not jobs and not answers.documents:
        unknown = f"no machine that answers has a task named {clean(request.task or '')!r}"
        raise UserError(". ".join([unknown, *answers.remarks()]))
    if not jobs or (name := shared_name(jobs[0].first)) in ("", request.task):
        return answers
    if jobs[0].first.array_task == request.task:
        return answers
    left_out = {*answers.errors, *answers.repeated}
    alive = [daemon for daemon in daemons if daemon.name not in left_out]
    more = ask_all(alive, replace(request, task=name), kind, timeout)
    machines = {each.url: each for each in answers.machines}
    for each in more.machines:
        before = machines[each.url]
        if isinstance(before, Answer) and isinstance(each, Answer):
            known = {task.id for task in each.document.tasks}
            each.document.tasks.extend(t for t in before.document.tasks if t.id not in known)
        if not isinstance(each, NotFound):
            machines[each.url] = each
    return Answers(list(machines.values()), answers.repeated)


def ask_readings(
    daemons: Sequence[RemoteDaemon],
    answers: Answers[D],
    jobs: Sequence[ClusterJob[Task]],
    timeout: float,
) -> dict[str, Readings]:
    """Of the machines that run a job on several cards. A failure is added to `answers`."""
    wanted = {rank.machine for job in jobs if job.running[1:] for rank in job.running}
    asked = [daemon for daemon in daemons if answers.names.get(daemon.name) in wanted]
    readings = ask_all(asked, StatusRequest(), Readings, timeout)
    answers.errors |= {
        url: f"{why}, when asked for its cards" for url, why in readings.errors.items()
    }
    return {answers.names[url]: each for url, each in readings.documents.items()}
