"""The top of the page: everything that needs attention, the worst first."""

from collections.abc import Iterator
from typing import get_args

from gpuvitals.model.snapshot import Card, Remedy, Snapshot
from gpuvitals.model.tasks import Task
from gpuvitals.model.text import duration
from gpuvitals.outputs import concerns
from gpuvitals.outputs.concerns import Concern, Tone, cards_named, evidence, sentence

_MOST = 6
_NVML_TROUBLE = {
    "no_library": "NVIDIA's driver library is not found",
    "no_driver": "The NVIDIA driver is not loaded",
    "no_permission": "gpuvitals may not open the cards",
    "no_cards": "The driver sees no cards",
    "hung": "The driver does not answer",
    "error": "The cards cannot be read",
}


def _cards(snapshot: Snapshot) -> Iterator[Concern]:
    alike: dict[tuple[Remedy, str], list[Card]] = {}
    for card in sorted(snapshot.cards, key=lambda c: -get_args(Remedy).index(c.verdict.action)):
        if card.verdict.action != "none":
            alike.setdefault((card.verdict.action, card.verdict.advice), []).append(card)
    yield from map(concerns.verdict, alike.values())
    if lost := [c for c in snapshot.cards if c.up is False and c.verdict.action == "none"]:
        yield Concern(
            "bad",
            f"No answer from {cards_named(lost)}",
            "Look at the events below, and run `gpuvitals doctor`.",
        )
    warned: dict[str, list[Card]] = {}
    for card in snapshot.cards:
        if card.verdict.warnings and card.verdict.action == "none":
            warned.setdefault(evidence(card.verdict.warnings), []).append(card)
    for text, cards in warned.items():
        yield Concern("warn", f"Keep an eye on {cards_named(cards)}", text)


def _driver(snapshot: Snapshot) -> Iterator[Concern]:
    state = snapshot.nvml_state
    mismatch = snapshot.driver.mismatch or state == "mismatch"
    if mismatch:
        yield concerns.mismatch(snapshot)
    if state in _NVML_TROUBLE:
        advice = "`gpuvitals doctor` looks for the cause. Readings return by themselves."
        yield Concern("bad", _NVML_TROUBLE[state], f"{sentence(snapshot.nvml_detail)} {advice}")
    # These checks would repeat what the lines above them say, with another remedy.
    told = {
        "driver_mismatch": mismatch,
        "kernel_log": any(card.verdict.action != "none" for card in snapshot.cards),
    }
    for finding in snapshot.findings:
        if finding.status == "fail" and not told.get(finding.check):
            text = f"{sentence(finding.detail)} The fix is under Checks."
            yield Concern("bad", f"The check {finding.check} fails", text)
    if snapshot.unhealthy:
        yield Concern("bad", "gpuvitals needs a restart", sentence(snapshot.unhealthy))


def _tasks(snapshot: Snapshot) -> Iterator[Concern]:
    leaks: dict[tuple[str, str], list[Task]] = {}
    misfits: dict[tuple[str, str], Task] = {}
    for task in sorted(snapshot.tasks, key=lambda task: not task.running):
        if task.running and task.phase == "leak" and not task.desktop:
            leaks.setdefault((task.owner.kind, task.owner.task), []).append(task)
        if task.fits is False:
            misfits.setdefault((task.owner.kind, task.owner.app), task)
    yield from (concerns.leak(snapshot, tasks) for tasks in leaks.values())
    yield from (concerns.misfit(snapshot, task) for task in misfits.values())


def _calm(snapshot: Snapshot) -> Concern:
    """The headline when nothing is known to be wrong. Only cards that are read are called well."""
    if snapshot.nvml_state == "paused":
        if snapshot.paused_until is None:
            return Concern("note", "Resting", "An idle card is left alone so that it can sleep.")
        left = max(snapshot.paused_until - snapshot.taken.wall, 0)
        text = f"gpuvitals has let go of the driver, and reads the cards again in {duration(left)}."
        return Concern("note", "Paused", text)
    if snapshot.nvml_state != "ok" or not snapshot.cards:
        return Concern("note", "Starting", "Waiting for the driver's first answer.")
    count = len(snapshot.cards)
    title = {1: "The card is", 2: "Both cards are"}.get(count, f"All {count} cards are")
    running = sum(task.running for task in snapshot.tasks)
    tasks = {0: "No task is", 1: "One task is"}.get(running, f"{running} tasks are")
    return Concern("good", f"{title} healthy", f"{tasks} running.")


def _notes(snapshot: Snapshot) -> Iterator[Concern]:
    """What is true of many healthy machines, and so is never the headline."""
    if warnings := [finding.check for finding in snapshot.findings if finding.status == "warn"]:
        yield Concern("note", "Worth a look", f"See {', '.join(warnings)} under Checks.")
    if snapshot.notices:
        text = " ".join(sentence(notice.detail) for notice in snapshot.notices)
        yield Concern("note", "Limits of this view", text)


def summary(snapshot: Snapshot) -> list[Concern]:
    """The first is the headline."""
    found = [*_cards(snapshot), *_driver(snapshot), *_tasks(snapshot)]
    found.sort(key=lambda concern: -get_args(Tone).index(concern.tone))
    if rest := found[_MOST:]:
        found[_MOST:] = [Concern(rest[0].tone, f"And {len(rest)} more", "They are marked below.")]
    if not found or snapshot.nvml_state == "paused":
        found.append(_calm(snapshot))
    return [*found, *_notes(snapshot)]
