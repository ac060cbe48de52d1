"""`gpuvitals status`."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import click

from gpuvitals.api.events import LiveEvent
from gpuvitals.api.requests import StatusRequest
from gpuvitals.api.status import Allocation, Card, Status
from gpuvitals.cli.client import ask, asks_many, client_flags, remotes, timeout_of
from gpuvitals.cli.options import json_flag
from gpuvitals.cli.terminal import LEVELS, echo, print_json
from gpuvitals.faults.events import xid_label
from gpuvitals.model.errors import UserError
from gpuvitals.model.problems import Problem
from gpuvitals.model.text import first_few, or_dash, size, zoned_time
from gpuvitals.outputs.ports import port_groups
from gpuvitals.outputs.problem_text import affected, level_of, task_names

_INCIDENTS = 8
_BRIEF_PROBLEMS = 5


def _when(stamp: float | None) -> str:
    return zoned_time(stamp, "%b %d %H:%M:%S")


def _demo(status: Status) -> str:
    return "(demo: the cards are simulated) " if status.demo else ""


def brief_line(status: Status) -> str:
    titles = [problem.title for problem in status.open_problems if problem.severity != "info"]
    if titles:
        return _demo(status) + "; ".join(first_few(titles, _BRIEF_PROBLEMS))
    return f"{LEVELS[status.summary.state][0]}: {_demo(status)}{status.summary.text}"


def _problem(problem: Problem) -> list[str]:
    """What has happened, and then a line each for the evidence, the tasks and the advice."""
    lines = [problem.title, problem.whole_detail]
    if problem.problem == "gpu_verdict":  # scripts match its start: the card, then the cause
        lines = [f"GPU {problem.gpu}: {problem.detail} {problem.title}."]
    elif problem.problem == "task_failed":
        lines[1] = f"It ended on {_when(problem.since)}. {problem.whole_detail}"
    return list(filter(None, (*lines, affected(problem), *problem.advice.split("\n"))))


def _headline(status: Status) -> Iterator[str]:
    """It comes first, since health checks keep only the start of the output."""
    problems = sorted(status.open_problems, key=lambda problem: not problem.drain)
    told: list[tuple[str, list[str]]] = [
        ("critical" if p.drain else level_of(p), _problem(p)) for p in problems
    ]
    if all(problem.severity == "info" and not problem.drain for problem in problems):
        told.insert(0, (status.summary.state, [status.summary.text.strip()]))
    for number, (level, (first, *rest)) in enumerate(told):
        label, colour = LEVELS[level]
        line = f"{label}: {'' if number else _demo(status)}{first}"
        yield click.style(line, fg=colour or None, bold=level != "info")
        yield from (f"  {' '.join(each.split())}" for each in rest)
    if problems:
        yield ""
    yield f"{status.hostname}, driver {status.driver.module_version or 'not loaded'}"
    if (nvml := status.nvml).state != "ok":
        until = f", until {_when(nvml.paused_until)}" if nvml.paused_until else ""
        yield f"NVML: {nvml.state}{until}" + (f": {nvml.detail}" if nvml.detail else "")


def _card(card: Card, allocations: Iterable[Allocation]) -> Iterator[str]:
    facts = [click.style(card.state.text, fg=LEVELS[card.state.level][1] or None)]
    if card.action != "none":
        facts.append(f"action: {card.action}")
    if card.memory_used_bytes is not None:
        facts.append(f"{size(card.memory_used_bytes)} of {or_dash(card.memory_total_bytes, size)}")
    if card.utilization_ratio is not None:
        facts.append(f"{card.utilization_ratio:.0%} busy")
    if card.temperature_celsius is not None:
        facts.append(f"{card.temperature_celsius:.0f} C")
    yield click.style(f"GPU {card.gpu}", bold=True) + f"  {card.name}"
    yield "  " + ", ".join(facts)
    if holders := dict.fromkeys(each.owner for each in allocations if each.uuid == card.uuid):
        yield f"  held by {task_names(holders)}"
    for label, reasons in ("because", card.reasons), ("warning", card.warnings):
        for reason in reasons:
            yield f"  {label}: {reason.detail} (since {_when(reason.since)})"


def _events(events: list[LiveEvent]) -> Iterator[str]:
    runs = groupby(events, lambda e: (e.kind, e.code, e.gpu, e.task, e.follows))
    for (kind, code, gpu, task, follows), run in [(k, list(run)) for k, run in runs][:_INCIDENTS]:
        event, count = run[0], sum(each.count for each in run)
        parts = [
            _when(event.time),
            "" if gpu is None else f"GPU {gpu}",
            xid_label(kind, code) or kind,
            event.name,
            f"x{count}" if count > 1 else "",
            f"task {task}" if task else "",
            f"(follows Xid {follows})" if follows else "",
            "" if follows or event.action == "none" else f"({event.action})",
        ]
        yield "  " + "  ".join(filter(None, parts))


def report_lines(status: Status) -> Iterator[str]:
    yield from _headline(status)
    for card in status.cards:
        yield ""
        yield from _card(card, status.allocations)
    if status.ports:
        yield "\nPorts"
        for state, names in port_groups(status.ports):
            yield f"  {click.style(state.text, fg=LEVELS[state.level][1] or None)}: {names}"
    if status.events:
        yield "\nRecent events"
        yield from _events(status.events)
    told = {problem.subject for problem in status.open_problems}
    if notes := [notice.detail for notice in status.notices if notice.key not in told]:
        yield ""
        yield from (f"Note: {note}" for note in notes)


@click.command("status")
@json_flag
@click.option("--brief", is_flag=True, help="Print one line, with the worst problem first.")
@client_flags
def command(as_json: bool, brief: bool, **flags: Any) -> int:
    """Show what is wrong on this machine, and what to do.

    It needs a running daemon. The exit status is 1 if a problem drains the node, which means that
    the node should get no new jobs. Of many machines, it is otherwise 2 if one does not answer.
    """
    if as_json and brief:
        raise UserError("give --json or --brief, not both")
    if asks_many(flags):
        from gpuvitals.cli.cluster.status import show

        return show(remotes(flags), timeout_of(flags), as_json, brief)
    status = ask(flags, StatusRequest(), Status)
    if as_json:
        print_json(status, indent=2)
    else:
        echo(brief_line(status).replace("\n", " ") if brief else "\n".join(report_lines(status)))
    return 0 if status.ok else 1
