"""`gpuvitals report` for many machines."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpuvitals.api.cluster import MachinesWithJobs
from gpuvitals.api.overview import Machines
from gpuvitals.api.remote_daemon import RemoteDaemon
from gpuvitals.api.reports import CardReport, MachineReport, TaskReport
from gpuvitals.api.requests import ReportRequest
from gpuvitals.api.tasks import Task
from gpuvitals.cli.client import remotes, timeout_of
from gpuvitals.cli.cluster import job_text, report_layout
from gpuvitals.cli.cluster.asking import Answers, ask_all
from gpuvitals.cli.cluster.job_asking import ask_for_job, ask_readings
from gpuvitals.cli.terminal import print_json, width
from gpuvitals.model.errors import UserError
from gpuvitals.model.problems import Problem
from gpuvitals.model.text import clean
from gpuvitals.outputs.reports.comparison import side_by_side
from gpuvitals.outputs.reports.formats import PUBLIC, render_blocks
from gpuvitals.outputs.reports.layout import blocks, last_line
from gpuvitals.outputs.reports.parts import Block, Facts
from gpuvitals.outputs.reports.privacy import anonymous, anonymous_problem
from gpuvitals.tasks.cluster_jobs import ClusterJob, Rank, cluster_jobs

T = TypeVar("T", bound=Task)
Made = tuple[Answers[Any], Struct, list[Block]]  # the answers, the JSON and the report


class _Names:
    """A public report has no name of a person, and its machines are only numbered."""

    def __init__(self, answers: Answers[MachineReport] | Answers[TaskReport], public: bool) -> None:
        self._hosts = {name: each.hostname for name, each in answers.documents.items()}
        self._public = public
        self.machines = {n: f"HOST{i}" if public else n for i, n in enumerate(self._hosts, 1)}

    def job(self, job: ClusterJob[T]) -> ClusterJob[T]:
        if not self._public:
            return job
        hosts, machines = self._hosts, self.machines
        return ClusterJob(
            [Rank(machines[r.machine], anonymous(r.task, hosts[r.machine])) for r in job.ranks]
        )

    def problems(self, found: Mapping[str, Sequence[Problem]]) -> dict[str, list[Problem]]:
        return {
            self.machines[name]: [
                anonymous_problem(each, self._hosts[name]) if self._public else each for each in own
            ]
            for name, own in found.items()
        }


def _remarks(answers: Answers[Any], public: bool) -> list[str]:
    if not public:
        return answers.remarks()
    missing = [f"{len(answers.errors)} of the machines did not answer."] * bool(answers.errors)
    return missing + list(dict.fromkeys(n for d in answers.documents.values() for n in d.notes))


def _end(answers: Answers[Any], public: bool) -> Iterator[Block]:
    yield from _remarks(answers, public)
    if reports := answers.documents.values():
        yield last_line(max(each.time for each in reports), any(each.demo for each in reports))


def _span(
    daemons: Sequence[RemoteDaemon], request: ReportRequest, timeout: float, public: bool
) -> Made:
    answers = ask_all(daemons, request, MachineReport, timeout)
    names, found = _Names(answers, public), answers.documents.items()
    jobs = cluster_jobs({name: each.failed_tasks for name, each in found})
    problems = names.problems({name: each.problems for name, each in found})
    reports = {
        (shown := names.machines[name]): replace(each, problems=problems[shown])
        for name, each in found
    }
    parts = report_layout.span(reports, list(map(names.job, jobs)), len(answers.errors))
    return answers, Machines(answers.machines), [*parts, *_end(answers, public)]


def _job(
    daemons: Sequence[RemoteDaemon], request: ReportRequest, timeout: float, public: bool
) -> Made:
    answers = ask_for_job(daemons, request, TaskReport, timeout)
    names, found = _Names(answers, public), answers.documents.items()
    jobs = cluster_jobs({name: each.tasks for name, each in found})
    readings = ask_readings(daemons, answers, jobs, timeout)
    cards = job_text.cards_of({names.machines[name]: each for name, each in readings.items()})
    problems = names.problems({name: each.problems for name, each in found})
    jobs = list(map(names.job, jobs))
    summaries = [job_text.summary(job, job_text.findings(job, cards, problems)) for job in jobs]
    if len(found) == 1:  # that machine's own report has more, such as the ramp
        [report] = answers.documents.values()
        parts = [*blocks(replace(report, notes=[]), public)][:-1]
    else:
        parts = [*report_layout.job(jobs[0], summaries[0].findings, problems, jobs[1:])]
    return answers, MachinesWithJobs(answers.machines, summaries), [*parts, *_end(answers, public)]


def _card(
    daemons: Sequence[RemoteDaemon], request: ReportRequest, timeout: float, public: bool
) -> Made:
    """A UUID or a serial finds the card wherever it is or has been."""
    answers = ask_all(daemons, request, CardReport, timeout)
    if not answers.documents:
        unknown = f"no machine that answers has the card {clean(request.gpu or '')!r}"
        raise UserError(". ".join([unknown, *answers.remarks()]))
    parts: list[Block] = []
    for name, report in answers.documents.items():
        title, *rest, _ = blocks(replace(report, notes=[]), public)
        parts += [title, *([] if public else [Facts({"Machine": name})]), *rest]
    return answers, Machines(answers.machines), [*parts, *_end(answers, public)]


def _runs(
    daemons: Sequence[RemoteDaemon], names: Sequence[str], timeout: float, public: bool
) -> Made:
    """Several jobs side by side, each with its tasks on all machines."""
    asked = [ask_for_job(daemons, ReportRequest(task=name), TaskReport, timeout) for name in names]
    first, reports = asked[0], []
    for answers in asked:
        shown, found = _Names(answers, public), answers.documents
        tasks = [
            replace(rank.task, job=f"{job_text.title_of(job)}, started at {job.started}")
            for job in map(shown.job, cluster_jobs({n: each.tasks for n, each in found.items()}))
            for rank in job.ranks
        ]
        reports.append(replace(next(iter(found.values())), tasks=tasks))
        first.errors |= answers.errors
    parts = [*side_by_side(reports, public), *_remarks(first, public)]
    return first, Machines([each for answers in asked for each in answers.machines]), parts


def show(flags: dict[str, Any], request: ReportRequest, tasks: Sequence[str], format: str) -> int:
    daemons, timeout, public = remotes(flags), timeout_of(flags), format in PUBLIC
    if tasks[1:]:
        answers, document, parts = _runs(daemons, tasks, timeout, public)
    else:
        make = _job if tasks else _card if request.gpu is not None else _span
        answers, document, parts = make(daemons, request, timeout, public)
    if format == "json":
        print_json(document)
    elif format == "html":  # the file says that it is UTF-8, whatever the locale
        sys.stdout.buffer.write(f"{render_blocks(parts, format, None)}\n".encode())
    else:
        print(render_blocks(parts, format, width()))
    return answers.exit_status
