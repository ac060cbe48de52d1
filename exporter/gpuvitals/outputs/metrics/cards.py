"""Cards: what they are, what they need, their memory and their readings."""

from collections.abc import Iterator
from typing import get_args

from gpuvitals.api.status import Remedy
from gpuvitals.cards.readings import READINGS, Gpm, Reading
from gpuvitals.engine.snapshot import CardView, Snapshot
from gpuvitals.model.metrics import Family, Labels, Sample, family

CARD = ("gpu", "uuid")
POOL = (*CARD, "mig_instance")

INFO = family(
    "gpu_info",
    "The card's name and versions.",
    (*CARD, "name", "pci_bus_id", "vbios_version", "compute_capability"),
)
UP = family(
    "gpu_up",
    "1 if the card answers. 0 if the card is lost, or hangs while the others answer.",
    CARD,
    "NVML works, and the daemon is not paused",
)
ASLEEP = family(
    "gpu_asleep",
    "1 while the card is not read, so that it can sleep.",
    CARD,
    "the card is not read",
)
ACTION = family(
    "gpu_action",
    f"1 for the action that the card needs: {', '.join(get_args(Remedy))}.",
    (*CARD, "action"),
)
REASON = family(
    "gpu_action_reason", "1 for each reason behind the verdict.", (*CARD, "reason"), "there is one"
)
WARNING = family(
    "gpu_warning",
    "1 for each sign of trouble that needs no action yet.",
    (*CARD, "reason"),
    "there is one",
)
_TESTED = "root or the daemon's user has tested the card"
TEST_PASSED = family("test_passed", "1 if the card passed its latest test.", CARD, _TESTED)
TEST_TIME = family("test_timestamp_seconds", "When its latest test ended.", CARD, _TESTED)
TEST_SCORE = family(
    "test_score",
    "Speed in its latest test: bytes a second for memory and copies, or else operations a second.",
    (*CARD, "test"),
    f"{_TESTED}, without MIG",
)
OS_MANAGED = family(
    "memory_os_managed",
    "1 when the kernel manages the card's memory. Used memory then does not fall when a task ends.",
    CARD,
    "the card is a NUMA node, as on GH200",
)
MIG_INFO = family(
    "mig_info", "The MIG instance's UUID and profile.", (*POOL, "mig_uuid", "profile"), "MIG is on"
)

_MEMORY = (
    ("total_bytes", "Total memory, including the driver's reserve.", ""),
    ("reserved_bytes", "Memory that the driver keeps for itself.", "driver 510 or later"),
    ("used_bytes", "Memory in use, without the driver's reserve.", ""),
    ("peak_bytes", "Highest use in the peak window. Scraping does not reset it.", ""),
    (
        "unattributed_bytes",
        "Memory in use that belongs to no visible process. It may be managed memory.",
        "",
    ),
    ("exhaustion_seconds", "Forecast of the time until the memory is full.", "during a leak"),
)
MEMORY = {name: family(f"memory_{name}", text, CARD, when) for name, text, when in _MEMORY}
MIG_MEMORY = {
    name: family(f"mig_memory_{name}", text, POOL, when or "MIG is on")
    for name, text, when in _MEMORY
}


def _family(reading: Reading, prefix: str = "", owner: tuple[str, ...] = CARD) -> Family:
    names = (*owner, reading.label) if reading.label else owner
    needs = ", ".join(filter(None, (reading.needs, "MIG is on" if prefix else "")))
    return family(prefix + reading.name, reading.help, names, needs)


VALUES = {reading.name: _family(reading) for reading in READINGS}
_ROWS = [
    (VALUES[reading.name], (label,) if label else (), reading.key(label))
    for reading in READINGS
    for label in reading.sources
]
MIG_VALUES = {
    reading.name: _family(reading, "mig_", POOL)
    for reading in READINGS
    if isinstance(reading.source, Gpm)
}


def card_labels(card: CardView) -> Labels:
    return str(card.gpu), card.uuid


def collect(snapshot: Snapshot) -> Iterator[Sample]:
    for card in snapshot.cards:
        own = card_labels(card)
        yield INFO, (*own, card.name, card.pci_bus_id, card.vbios, card.compute_capability), 1
        yield UP, own, card.up
        yield ASLEEP, own, 1 if card.asleep else None
        for action in get_args(Remedy):
            yield ACTION, (*own, action), action == card.verdict.action
        for metric, reasons in (REASON, card.verdict.reasons), (WARNING, card.verdict.warnings):
            for reason in reasons:
                yield metric, (*own, reason.key), 1
        if test := card.last_test:
            yield TEST_PASSED, own, test.passed
            yield TEST_TIME, own, test.time
            for name, score in test.scores.items():
                yield TEST_SCORE, (*own, name), score
        for name, metric in MEMORY.items():
            yield metric, own, getattr(card.memory, name)
        yield OS_MANAGED, own, 1 if card.memory.os_managed else None
        values = card.values or card.last_errors
        for metric, label, key in _ROWS:
            yield metric, own + label, values.get(key)
        for pool in card.instances:
            instance = (*own, pool.mig_instance)
            yield MIG_INFO, (*instance, pool.mig_uuid, pool.mig_profile), 1
            for name, metric in MIG_MEMORY.items():
                yield metric, instance, getattr(pool, name)
            for name, metric in MIG_VALUES.items():
                yield metric, instance, pool.values.get(name)
