"""Which problems are new, and the message for each."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from gpuvitals.engine.snapshot import CardView, Snapshot
from gpuvitals.model.problems import Problem
from gpuvitals.outputs.problem_text import affected

QUIET_SECONDS = 300  # a warning that comes back within this time is the same one


class Notification(NamedTuple):
    kind: Literal["failure", "warning", "success"]  # Apprise's names
    title: str
    text: str


def machine_name(snapshot: Snapshot) -> str:
    return (snapshot.hostname or "gpuvitals") + (" (demo)" if snapshot.demo else "")


def _which(card: CardView) -> str:
    return f"The card is the {card.name or 'one'} at {card.pci_bus_id}."


def _notification(snapshot: Snapshot, problem: Problem) -> Notification:
    card = (_which(c) for c in snapshot.cards if c.gpu == problem.gpu and not problem.subject)
    rest = " ".join(filter(None, (problem.advice, affected(problem), *card)))
    kind: Literal["failure", "warning"] = "failure" if problem.severity == "critical" else "warning"
    return Notification(kind, problem.title, f"{problem.whole_detail}\n{rest}".strip())


class OpenProblems:
    """The keys of the problems that have been passed on. Each problem is new once."""

    def __init__(self, announced: Iterable[str]) -> None:
        self.keys = set(announced)
        self._forget_at: dict[str, float] = {}
        self._critical: set[str] = set()

    def notifications(self, snapshot: Snapshot) -> list[Notification]:
        found, current = [], set[str]()
        for problem in snapshot.problems:
            keys = problem.keys or (problem.id,)
            known = not self.keys.isdisjoint(keys)
            if known or not (problem.severity == "info" or problem.starting):
                if not known:
                    found.append(_notification(snapshot, problem))
                    self.keys.update(problem.covers)
                self.keys.update(keys)
                current.update(keys, problem.covers)
                if problem.severity == "critical":
                    self._critical.update(keys)
        found += self._ended_verdicts(snapshot, current)
        self._forget(snapshot, current)
        return found

    def _ended_verdicts(self, snapshot: Snapshot, current: set[str]) -> Iterator[Notification]:
        for card in snapshot.cards:
            ended = {key for key in self.keys - current if f":{card.pci_bus_id}:" in key}
            # Without readings, a card may lack a verdict only because it cannot be read.
            if ended and (card.values or card.verdict.action != "none"):
                self.keys -= ended
                if card.verdict.action == "none":
                    text = f"No more action is needed. {_which(card)}"
                    yield Notification("success", f"GPU {card.gpu} is cleared", text)

    def _forget(self, snapshot: Snapshot, current: set[str]) -> None:
        """Forget ended problems, but only while the cards are read, and not a running task's."""
        if snapshot.nvml.state != "ok" or not any(card.values for card in snapshot.cards):
            self._forget_at.clear()
            return
        now = snapshot.taken.monotonic
        kept = {task.id for task in snapshot.tasks.recent if task.running}
        self._forget_at = {
            key: self._forget_at.get(key, now if key in self._critical else now + QUIET_SECONDS)
            for key in self.keys - current
            if key.rpartition(":")[2] not in kept and not key.startswith("verdict:")
        }
        self.keys -= {key for key, at in self._forget_at.items() if now >= at}
        self._critical &= self.keys
