"""Which changes in the snapshots are news, and the words for them."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, get_args

from gpuvitals.model.snapshot import Card, Remedy, Snapshot
from gpuvitals.model.tasks import Task
from gpuvitals.model.text import duration, size

Severity = Literal["success", "warning", "failure"]  # Apprise's names, in rising order

# A task's incident ends once it has been out of sight for this long, with NVML answering.
QUIET_SECONDS = 300

_MISMATCH = "mismatch"
_REMEDIES: tuple[Remedy, ...] = get_args(Remedy)
_NEEDS = {
    "reset_gpu": "needs a reset",
    "reboot": "needs a reboot",
    "inspect_hardware": "needs its hardware inspected",
}


class News(NamedTuple):
    """One thing to tell. `keys` are the incidents that count as told once it has arrived."""

    keys: tuple[str, ...]
    severity: Severity
    title: str
    body: str


def _card_name(card: Card) -> str:
    return f"GPU {card.gpu} ({card.name})" if card.name else f"GPU {card.gpu}"


def _where(snapshot: Snapshot, tasks: Iterable[Task]) -> str:
    numbers = {card.uuid: f"GPU {card.gpu}" for card in snapshot.cards}
    return ", ".join(
        numbers.get(task.uuid, task.uuid)
        + (f" (MIG instance {task.mig_instance})" if task.mig_instance else "")
        for task in tasks
    )


def _whose(task: Task) -> str:
    owner = task.owner
    parts = (owner.kind, owner.app, owner.project, owner.user and f"user {owner.user}")
    return f"{owner.task} ({', '.join(part for part in parts if part and part != owner.task)})"


def _verdict(card: Card, keys: tuple[str, ...]) -> News:
    verdict = card.verdict
    if verdict.action == "none":
        body = f"Nothing more needs doing for the card at {card.pci_bus_id}."
        return News(keys, "success", f"{_card_name(card)} is cleared", body)
    reasons = [f"{reason.detail.rstrip('.')}." for reason in verdict.reasons]
    body = " ".join((*reasons, verdict.advice, f"The card is at {card.pci_bus_id}."))
    return News(keys, "failure", f"{_card_name(card)} {_NEEDS[verdict.action]}", body)


def _mismatch(snapshot: Snapshot) -> News:
    driver = snapshot.driver
    body = (
        f"The kernel module is {driver.module_version or 'of one version'} but the libraries are "
        f"{driver.library_version or 'of another'}, so new GPU programs fail. "
        "Reload the module or reboot; gpuvitals doctor says which."
    )
    return News((_MISMATCH,), "failure", "Driver and libraries do not match", body)


def _leak_key(task: Task) -> str:
    return f"leak:{task.id}"


def _leak(snapshot: Snapshot, tasks: list[Task]) -> News:
    task = min(tasks, key=lambda t: (t.exhaustion_seconds is None, t.exhaustion_seconds))
    body = f"{_whose(task)} keeps growing on {_where(snapshot, tasks)}."
    if task.memory_bytes is not None and task.growth_bytes_per_second:
        hourly = size(task.growth_bytes_per_second * 3600)
        body += f" It holds {size(task.memory_bytes)} and gains {hourly} an hour."
    if task.exhaustion_seconds is not None:
        body += f" Memory runs out in about {duration(task.exhaustion_seconds)}."
    body += " Save its work and restart it."
    keys = tuple(map(_leak_key, tasks))
    return News(keys, "warning", f"{task.owner.task} is leaking GPU memory", body)


def _misfit(snapshot: Snapshot, task: Task, key: str) -> News:
    subject = (task.uuid, task.mig_instance, task.owner.kind, task.owner.app)
    peaks = [
        a.peak_bytes for a in snapshot.apps if (a.uuid, a.mig_instance, a.kind, a.app) == subject
    ]
    need = f"up to {size(peaks[0])}, which is " if peaks else ""
    body = (
        f"{_whose(task)} needs {need}more than {_where(snapshot, [task])} has left for it. "
        "Run fewer tasks at once, or close other programs on the card."
    )
    return News((key,), "warning", f"{task.owner.task} will not fit", body)


class Incidents:
    """The incidents that are open. Each is news once."""

    def __init__(self, announced: Iterable[str]) -> None:
        self.open = set(announced)
        self._quiet_since: dict[str, float] = {}

    def news(self, snapshot: Snapshot) -> list[News]:
        found = [
            *self._verdicts(snapshot),
            *self._driver(snapshot),
            *self._leaks(snapshot),
            *self._misfits(snapshot),
        ]
        self._expire(snapshot)
        return found

    def _opens(self, key: str) -> bool:
        self._quiet_since.pop(key, None)
        new = key not in self.open
        self.open.add(key)
        return new

    def _verdicts(self, snapshot: Snapshot) -> Iterator[News]:
        for card in snapshot.cards:
            # A card has an address before the driver has given it a UUID.
            keys = {remedy: f"verdict:{card.pci_bus_id}:{remedy}" for remedy in _REMEDIES}
            told = next((remedy for remedy, key in keys.items() if key in self.open), "none")
            now = card.verdict.action
            # Without readings, a milder verdict may only mean that the evidence is out of sight.
            if now == told or (_REMEDIES.index(now) < _REMEDIES.index(told) and not card.values):
                continue
            self.open.discard(keys[told])
            opened = () if now == "none" else (keys[now],)
            self.open.update(opened)
            yield _verdict(card, opened)

    def _driver(self, snapshot: Snapshot) -> Iterator[News]:
        if snapshot.driver.mismatch is False:
            self.open.discard(_MISMATCH)
        elif snapshot.driver.mismatch and self._opens(_MISMATCH):
            yield _mismatch(snapshot)

    def _leaks(self, snapshot: Snapshot) -> Iterator[News]:
        """A job is one incident on however many cards it leaks, for as long as it runs."""
        jobs: dict[tuple[str, str], list[Task]] = {}
        for task in snapshot.tasks:
            if not task.running or task.desktop:
                continue
            if task.phase == "leak" or _leak_key(task) in self.open:
                jobs.setdefault((task.owner.kind, task.owner.task), []).append(task)
        for tasks in jobs.values():
            opened = [task for task in tasks if self._opens(_leak_key(task))]
            if opened == tasks:
                yield _leak(snapshot, tasks)

    def _misfits(self, snapshot: Snapshot) -> Iterator[News]:
        """An app is one incident: when one task dies, its client starts the next."""
        for task in snapshot.tasks:
            if task.fits is False and not task.desktop:
                key = f"fit:{task.owner.kind}:{task.owner.app}"
                if self._opens(key):
                    yield _misfit(snapshot, task, key)

    def _expire(self, snapshot: Snapshot) -> None:
        if snapshot.nvml_state != "ok":
            self._quiet_since.clear()
            return
        now = snapshot.taken.steady
        for key in [key for key in self.open if key.startswith(("leak:", "fit:"))]:
            if now - self._quiet_since.setdefault(key, now) >= QUIET_SECONDS:
                self.open.remove(key)
                del self._quiet_since[key]
