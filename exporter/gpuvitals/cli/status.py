"""`gpuvitals status`."""

import json
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Any

import click

from gpuvitals.cli.client import ask
from gpuvitals.cli.options import control_flags, json_flag
from gpuvitals.model.text import size

Document = dict[str, Any]

_INCIDENTS = 8


def _when(stamp: float | None) -> str:
    return datetime.fromtimestamp(stamp).strftime("%b %d %H:%M:%S") if stamp else "-"


def _headline(status: Document) -> Iterator[str]:
    """It comes first, since health checks keep only the start of the output."""
    for problem in status["problems"]:
        yield click.style(f"PROBLEM: {problem}", fg="red", bold=True)
    if status["ok"]:
        watched = status["nvml"]["state"] == "ok"
        text = "no card needs anything." if watched else "no fault is known."
        yield click.style(f"OK: {text}", fg="green" if watched else "yellow", bold=True)
    nvml, driver = status["nvml"], status["driver"]
    name = status["hostname"] + (" (demo: the cards are simulated)" if status["demo"] else "")
    yield f"{name}, driver {driver['module_version'] or 'not loaded'}"
    if nvml["state"] != "ok":
        until = f", until {_when(nvml['paused_until'])}" if nvml["paused_until"] else ""
        yield f"NVML: {nvml['state']}{until}" + (f": {nvml['detail']}" if nvml["detail"] else "")


def _card(card: Document) -> Iterator[str]:
    memory, readings = card["memory"], card["readings"]
    facts = ["asleep"] if card["asleep"] else ["not answering"] if card["up"] is False else []
    if memory["used_bytes"] is not None:
        facts.append(f"{size(memory['used_bytes'])} of {size(memory['total_bytes'])}")
    for key, form in ("utilization_ratio", "{:.0%} busy"), ("temperature_celsius", "{:.0f} C"):
        if key in readings:
            facts.append(form.format(readings[key]))
    colour = "green" if card["action"] == "none" else "red"
    yield click.style(f"GPU {card['gpu']}", bold=True) + f"  {card['name']}  {card['uuid']}"
    yield "  " + ", ".join([click.style(f"action: {card['action']}", fg=colour), *facts])
    for label, reasons in ("because", card["reasons"]), ("warning", card["warnings"]):
        for reason in reasons:
            yield f"  {label}: {reason['detail']} (since {_when(reason['since'])})"
    if card["advice"]:
        yield f"  to do: {card['advice']}"


def _events(events: list[Document]) -> Iterator[str]:
    runs = groupby(events, lambda e: (e["kind"], e["code"], e["gpu"], e["task"], e["follows"]))
    for (kind, code, gpu, task, follows), run in [(k, list(run)) for k, run in runs][:_INCIDENTS]:
        event, count = run[0], sum(each["count"] for each in run)
        parts = [
            _when(event["time"]),
            "" if gpu is None else f"GPU {gpu}",
            f"{'Xid' if kind == 'xid' else 'SXid'} {code}" if code is not None else kind,
            event["name"],
            f"x{count}" if count > 1 else "",
            f"task {task}" if task else "",
            f"(follows Xid {follows})" if follows else f"({event['action']})",
        ]
        yield "  " + "  ".join(filter(None, parts))


def _lines(status: Document) -> Iterator[str]:
    yield from _headline(status)
    for card in status["cards"]:
        yield ""
        yield from _card(card)
    if status["events"]:
        yield "\nRecent events"
        yield from _events(status["events"])
    failed = [finding for finding in status["findings"] if finding["status"] == "fail"]
    if failed or status["notices"]:
        yield ""
    for finding in failed:
        yield f"Check {finding['check']} fails: {finding['detail']} {finding['fix']}".rstrip()
    for notice in status["notices"]:
        yield f"Note: {notice['detail']}"


@click.command("status")
@json_flag
@control_flags
def command(as_json: bool, **flags: Any) -> int:
    """Show the running daemon's verdicts, with their reasons and recent events.

    The exit status is 1 for a verdict, a lost card, a driver mismatch or hung NVML.
    """
    status = ask(flags, "status")
    click.echo(json.dumps(status, indent=2) if as_json else "\n".join(_lines(status)))
    return 0 if status["ok"] else 1
