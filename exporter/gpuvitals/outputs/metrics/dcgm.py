"""dcgm-exporter's series, under its names, units, types and labels."""

import re
from collections.abc import Iterator

from gpuvitals.engine.snapshot import CardView, Snapshot
from gpuvitals.model.metrics import Sample
from gpuvitals.model.text import MIB
from gpuvitals.outputs.metrics.dcgm_fields import FIELDS, TEXTS, Counters
from gpuvitals.tasks.task import Pool

# A MIG instance has its own of these, and shares all other readings with its card.
_ACTIVITY = re.compile("_(active|occupancy)_ratio")


def _owner_labels(snapshot: Snapshot, card: CardView, pool: Pool) -> dict[str, str]:
    """The pod and the job that hold the card, and among several the one with the most memory.

    One set of series a card keeps sums right. Without an allocation, the processes decide.
    """
    place = card.uuid, pool.mig_instance
    holders = [a.owner for a in snapshot.tasks.allocations if (a.uuid, a.mig_instance) == place]
    users = [p.identity.owner for p in sorted(pool.processes, key=lambda p: p.memory_bytes or 0)]
    held = {owner.task for owner in holders}
    found: dict[str, str] = {}
    for owner in *users, *holders, *(user for user in users if user.task in held):  # the last wins
        if owner.pod:
            found.update(pod=owner.pod, namespace=owner.namespace, container=owner.container)
        if owner.job_id:
            found.update(hpc_job=owner.job_id)
    return found


def _labels(snapshot: Snapshot, card: CardView, pool: Pool) -> dict[str, str]:
    domain, _, rest = card.pci_bus_id.upper().partition(":")
    instance = {"GPU_I_PROFILE": pool.mig_profile, "GPU_I_ID": pool.mig_instance}
    return {
        "gpu": str(card.gpu),
        "UUID": card.uuid,
        "pci_bus_id": f"{domain:0>8}:{rest}",
        "device": f"nvidia{card.gpu if card.minor is None else card.minor}",
        "modelName": card.name,
        **(instance if pool.mig_instance else {}),
        "Hostname": snapshot.hostname,
        "hostname": snapshot.hostname,
        **_owner_labels(snapshot, card, pool),
    }


def _values(snapshot: Snapshot, card: CardView, pool: Pool) -> dict[str, float]:
    """The readings and the derived figures, by the keys of `FIELDS`."""
    found = dict(card.values or card.last_errors)
    if pool.mig_instance:
        found = {key: value for key, value in found.items() if not _ACTIVITY.search(key)}
        found |= {key: value for key, value in pool.values.items() if _ACTIVITY.search(key)}
    if pool.total_bytes is not None and pool.used_bytes is not None:
        usable = pool.capacity_bytes or 0
        found["total_mib"] = pool.total_bytes // MIB
        found["free_mib"] = (usable - pool.used_bytes) // MIB
        found["used_mib"] = pool.used_bytes // MIB
        found["used_ratio"] = pool.used_bytes / max(usable, 1)
    if pool.reserved_bytes is not None:
        found["reserved_mib"] = pool.reserved_bytes // MIB
    if "bar1_total_bytes" in found and "bar1_used_bytes" in found:
        found["bar1_free_bytes"] = found["bar1_total_bytes"] - found["bar1_used_bytes"]
    if card.up:
        found |= {"xid": 0, "cards": sum(each.up is not False for each in snapshot.cards)}
    if card.last_xid:
        found["xid"] = card.last_xid[0]
    return found


def _pool(snapshot: Snapshot, card: CardView, pool: Pool, counters: Counters) -> Iterator[Sample]:
    readings, labels = _values(snapshot, card, pool), _labels(snapshot, card, pool)
    values = {
        name: round(readings[field.key] * field.scale, 6)
        for name, field in FIELDS.items()
        if name in counters and field.key in readings
    }
    facts = {
        "card": card,
        "driver": snapshot.driver.module_version or "",
        "minor": card.gpu if card.minor is None else card.minor,
    }
    for name in (name for name, kind in counters.items() if kind == "label"):
        if name in TEXTS:
            labels[name] = TEXTS[name].format_map(facts)
        elif name in values:
            labels[name] = f"{values.pop(name):.15g}"
    code, message = card.last_xid or (0, "No Error")
    error = labels | {"err_code": str(code), "err_msg": message}
    for name, value in values.items():
        # The label names vary: under `honor_labels`, an empty `pod` would erase the target's own.
        own = error if FIELDS[name].key == "xid" else labels
        family = FIELDS[name].family._replace(
            labels=tuple(own), counter=counters[name] == "counter"
        )
        yield family, tuple(own.values()), value


def collect(snapshot: Snapshot, counters: Counters) -> Iterator[Sample]:
    for card in snapshot.cards:
        for pool in card.instances or (card.memory,):
            yield from _pool(snapshot, card, pool, counters)
