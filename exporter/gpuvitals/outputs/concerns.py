"""What is wrong and what to do, in the words that the page and the notifications share."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from gpuvitals.model.snapshot import Card, Reason, Snapshot
from gpuvitals.model.tasks import App, Task
from gpuvitals.model.text import duration, size

Tone = Literal["good", "note", "warn", "bad"]  # in rising order

REMEDIES = {"reset_gpu": "a reset", "reboot": "a reboot", "inspect_hardware": "an inspection"}


class Concern(NamedTuple):
    tone: Tone
    title: str
    text: str = ""  # commands stand between backticks
    verbatim: bool = False  # the text holds names that users chose, so its backticks are theirs


def sentence(text: str) -> str:
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."


def evidence(reasons: Iterable[Reason]) -> str:
    details = dict.fromkeys(reason.detail for reason in reasons)
    return " ".join(sentence(detail[:1].upper() + detail[1:]) for detail in details)


def cards_named(cards: Sequence[Card]) -> str:
    return f"GPU{'s' if len(cards) > 1 else ''} {', '.join(str(card.gpu) for card in cards)}"


def place(snapshot: Snapshot, user: Task | App) -> str:
    """The card, or the MIG instance, that a task or an app is on."""
    card = next((f"GPU {c.gpu}" for c in snapshot.cards if c.uuid == user.uuid), "a former card")
    return f"{card} (MIG {user.mig_instance})" if user.mig_instance else card


def app_of(snapshot: Snapshot, task: Task) -> App | None:
    wanted = (task.uuid, task.mig_instance, task.owner.kind, task.owner.app)
    return next(
        (a for a in snapshot.apps if (a.uuid, a.mig_instance, a.kind, a.app) == wanted), None
    )


def named(task: Task) -> str:
    return f"Job {task.owner.task}" if task.owner.kind == "slurm" else task.owner.task


def whose(task: Task) -> list[str]:
    """What the task's name does not say of its owner."""
    owner = task.owner
    parts = (owner.kind, owner.app, owner.project, owner.user and f"user {owner.user}")
    return [part for part in dict.fromkeys(parts) if part and part != owner.task]


def _introduced(task: Task) -> str:
    return f"This task ({', '.join(whose(task))})"


def verdict(cards: Sequence[Card]) -> Concern:
    """The verdict of cards that have the same action and advice."""
    shared = cards[0].verdict
    needs = "needs" if len(cards) == 1 else "need"
    return Concern(
        "bad",
        f"{cards_named(cards)} {needs} {REMEDIES[shared.action]}",
        f"{evidence(r for card in cards for r in card.verdict.reasons)}\n{shared.advice}".strip(),
    )


def mismatch(snapshot: Snapshot) -> Concern:
    driver = snapshot.driver
    return Concern(
        "bad",
        "Driver mismatch: new programs cannot start",
        f"The kernel module is {driver.module_version or 'of one version'} but the libraries are "
        f"{driver.library_version or 'of another'}. Reload the module or reboot: "
        "`gpuvitals doctor` says which.",
    )


def leak(snapshot: Snapshot, tasks: Sequence[Task]) -> Concern:
    """One job's leak, on each of its cards. The figures are those of the most urgent."""
    task = min(tasks, key=lambda t: (t.exhaustion_seconds is None, t.exhaustion_seconds))
    text = f"{_introduced(task)} keeps growing on {', '.join(place(snapshot, t) for t in tasks)}."
    if task.memory_bytes is not None and task.growth_bytes_per_second:
        text += f" It holds {size(task.memory_bytes)} and gains {growth(task)}."
    if task.exhaustion_seconds is not None:
        text += f" Memory runs out in about {duration(task.exhaustion_seconds)}."
    text += " Save its work and restart it."
    return Concern("warn", f"{named(task)} is leaking memory", text, verbatim=True)


def growth(task: Task) -> str:
    minutely = (task.growth_bytes_per_second or 0) * 60
    return (
        f"{size(minutely)} a minute" if minutely >= 10 << 20 else f"{size(minutely * 60)} an hour"
    )


def misfit(snapshot: Snapshot, task: Task) -> Concern:
    app = app_of(snapshot, task)
    need = f"{'at least' if app.lower_bound else 'up to'} {size(app.peak_bytes)}, " if app else ""
    if app and app.tasks_fit == 0:
        advice = "Stop taking this app's tasks on this card, or close other programs on it."
    else:
        advice = "Run fewer tasks at once, or close other programs on the card."
    return Concern(
        "warn",
        f"{named(task)} {'will' if task.running else 'did'} not fit",
        f"{_introduced(task)} needs {need}more than {place(snapshot, task)} "
        f"{'has' if task.running else 'had'} left. {advice}",
        verbatim=True,
    )
