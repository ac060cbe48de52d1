"""The machine in one line: the worst problem, or that it is healthy."""

from gpuvitals.api.state import Level, Summary
from gpuvitals.engine.snapshot import Snapshot
from gpuvitals.faults.events import CRITICAL_ACTIONS, Event
from gpuvitals.model.text import duration
from gpuvitals.outputs.problem_text import level_of
from gpuvitals.tasks.jobs import jobs_of


def event_level(event: Event) -> Level:
    if event.action in CRITICAL_ACTIONS:
        return "critical"
    return "warning" if event.problem else "info"


def summary(snapshot: Snapshot) -> Summary:
    """A machine is healthy only if it has been read. Problems of severity `info` are ignored."""
    if snapshot.problems and (worst := snapshot.problems[0]).severity != "info":
        return Summary(level_of(worst), worst.title, worst.whole_detail)
    if paused := pause(snapshot):
        return paused
    cards = snapshot.cards
    if (
        snapshot.nvml.state != "ok"
        or not cards
        or not snapshot.faults.log_up
        or snapshot.hardware.collecting
    ):
        return Summary("unknown", "Starting", "gpuvitals has not read the machine yet.")
    if snapshot.nvml.silent:
        return Summary("unknown", "The driver is slow", "gpuvitals waits for its answer.")
    if unread := [card for card in cards if not card.up]:
        why = "asleep" if all(card.asleep for card in unread) else "hidden from gpuvitals"
        others = "The others are healthy. " if len(unread) < len(cards) else ""
        detail = f"{others}These are {why}: GPU "
        title = (
            f"{len(unread)} of {len(cards)} cards {'is' if len(unread) == 1 else 'are'} not read"
        )
        return Summary("unknown", title, f"{detail}{', '.join(str(c.gpu) for c in unread)}.")
    title = {1: "The card is", 2: "Both cards are"}.get(len(cards), f"All {len(cards)} cards are")
    running = sum(not job.main.desktop for job in jobs_of(snapshot.tasks.running))
    tasks = {0: "No task is", 1: "One task is"}.get(running, f"{running} tasks are")
    state = "running" if running or snapshot.tasks.lists_all_processes else "visible"
    return Summary("ok", f"{title} healthy", f"{tasks} {state}.")


def pause(snapshot: Snapshot) -> Summary | None:
    """Why the cards are not read, if that is on purpose."""
    if snapshot.nvml.state != "paused":
        return None
    if snapshot.nvml.released_for_reset:
        detail = "The cards are idle. They are not read, so that any tool can reset one."
        return Summary("unknown", "Released", detail)
    if snapshot.nvml.paused_until is None:
        return Summary("unknown", "Asleep", "An idle card is not read, so that it can sleep.")
    left = duration(max(snapshot.nvml.paused_until - snapshot.taken.wall, 0))
    detail = f"gpuvitals has released the driver, and reads the cards again in {left}."
    return Summary("unknown", "Paused", detail)
