"""Whether a card or MIG instance can be given to a new program."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpuvitals.api.overview import Overview
from gpuvitals.api.status import Card
from gpuvitals.api.tasks import Task
from gpuvitals.model.text import size
from gpuvitals.selftest.seen_cards import SeenCards
from gpuvitals.selftest.targets import Target, Users

_USABLE = "healthy", "no_fault_seen", "testing"  # states of a card. A test counts as a use
# Only a daemon has seen a task's start. Without one, a task this young may be between two steps.
_YOUNG_SECONDS = 60.0


class Offer(NamedTuple):
    target: Target
    free_bytes: int = 0
    shared: bool = False  # a job runs on it
    refusal: str = ""  # why it cannot be given


def _still_grows(task: Task, overview: Overview, ages: Mapping[int, float]) -> bool:
    youngest = min((ages[each.pid] for each in task.processes if each.pid in ages), default=None)
    young = not overview.daemon and youngest is not None and youngest < _YOUNG_SECONDS
    return not task.desktop and (young or task.phase in ("ramp", "leak"))


def card_in(overview: Overview, target: Target) -> Card | None:
    """A card that has only slept has no UUID there."""
    for card in overview.cards:
        if card.uuid == target.card.uuid:
            return card
        if not card.uuid and card.pci_bus_id == target.card.pci_bus_id:
            return replace(card, uuid=target.card.uuid, name=target.card.name)
    return None


def offer(
    target: Target, seen: SeenCards, overview: Overview, ages: Mapping[int, float], needed: int
) -> Offer:
    """A card with a job is offered only for a stated need. `ages` has the seconds by pid."""
    place = target.card.uuid, target.mig_instance
    card = card_in(overview, target)
    memory = seen.memory.get(place)
    if card and card.state.name not in (*_USABLE, "asleep", "released"):
        return Offer(target, refusal=f"it has a problem ({card.state.text})")
    if not (card and memory and target.card.uuid in seen.readings):
        return Offer(target, refusal="it cannot be read")
    users = Users(seen, overview.allocations)
    if holder := users.held(target):
        return Offer(target, refusal=holder)
    use = users.use(target) or users.hidden_use(target)
    if use and not needed:
        return Offer(target, refusal=use)
    tasks = (task for task in overview.tasks if (task.uuid, task.mig_instance) == place)
    listed = {process.pid for task in overview.tasks for process in task.processes}
    if (use and memory.pids - listed) or any(_still_grows(each, overview, ages) for each in tasks):
        return Offer(target, refusal="a task on it may still take more memory")
    if needed and memory.free_bytes is None:
        return Offer(target, refusal="its free memory is unknown")
    free = memory.free_bytes or 0
    if free < needed:
        return Offer(target, refusal=f"it has only {size(max(free, 0))} free")
    return Offer(target, free, shared=bool(use))
