"""One card: what it is, its MIG instances, and both tiers of its readings."""

import time
from collections import defaultdict
from typing import Any, NamedTuple

import pynvml

from gpuvitals.model.nvml import CardFacts, Instance, Memory, Readings
from gpuvitals.model.readings import NVLINK_RATE, VGPU_LICENSED
from gpuvitals.model.text import clean
from gpuvitals.sources.nvml.child.activity import Activity
from gpuvitals.sources.nvml.child.calls import CardLostError, Refusal, call, value_or
from gpuvitals.sources.nvml.child.memory import MemoryReader
from gpuvitals.sources.nvml.child.table import Table

AFRESH_INTERVAL = 60.0
_UTILIZATION_WINDOW = 5.0


class _Instance(NamedTuple):
    id: str
    profile: str
    memory: MemoryReader
    activity: Activity


def _facts(index: int, handle: Any) -> CardFacts:
    uuid = value_or("", "nvmlDeviceGetUUID", handle)
    if not uuid:
        raise CardLostError
    pci = value_or(None, "nvmlDeviceGetPciInfo_v3", handle)
    capability = value_or(None, "nvmlDeviceGetCudaComputeCapability", handle)
    domain, _, rest = pci.busId.lower().partition(":") if pci else ("", "", "")
    return CardFacts(
        index=index,
        uuid=clean(uuid),
        pci_bus_id=clean(f"{domain.lstrip('0'):0>4}:{rest}") if rest else "",
        name=clean(value_or("", "nvmlDeviceGetName", handle)),
        minor=value_or(None, "nvmlDeviceGetMinorNumber", handle),
        vbios=clean(value_or("", "nvmlDeviceGetVbiosVersion", handle)),
        compute_capability=tuple(capability) if capability else None,
    )


class CardReader:
    """Any method raises CardLostError once NVML cannot reach the card."""

    def __init__(self, index: int, handle: Any) -> None:
        self.handle = handle
        self.facts = _facts(index, handle)
        self._table = Table(handle)
        self._activity = Activity(handle)
        self._memory = MemoryReader(handle, self.facts.uuid)
        self._instances: dict[str, _Instance] = {}  # by UUID
        self._pools = [self._memory]
        self._afresh_due = 0.0
        self._licence: dict[str, float] = {}
        self._nvlink: tuple[float, float] | None = None

    def read_memory(self, now: float, slack: float = 0.0) -> list[Memory]:
        return [report for pool in self._pools if (report := pool.read(now, slack))]

    def read_rest(self, now: float) -> list[Memory | Readings]:
        """The slow tier. Memory follows it, so that a new instance has its figures at once."""
        afresh = now >= self._afresh_due
        if afresh:
            self._afresh_due = now + AFRESH_INTERVAL
            self._licence = self._read_licence()
            for pool in self._pools:
                pool.forget_refusals()
        values = self._table.read(afresh)
        silent = values.keys() <= self._table.constants.keys()
        if self._find_instances(bool(values.get("mig_enabled"))):
            self._afresh_due = 0.0
        memory = self.read_memory(now)
        if silent and self._memory.failure == pynvml.NVML_ERROR_UNKNOWN:
            raise CardLostError(certain=False)
        values |= self._activity.read() | self._licence | self._nvlink_rate(values, now)
        instances = tuple(
            Instance(each.id, uuid, each.profile, each.activity.read())
            for uuid, each in self._instances.items()
        )
        return [Readings(self.facts.uuid, values, self._utilization(), instances), *memory]

    def close(self) -> None:
        self._activity.close()
        for instance in self._instances.values():
            instance.activity.close()

    def _read_licence(self) -> dict[str, float]:
        found = value_or(None, "nvmlDeviceGetGridLicensableFeatures_v4", self.handle)
        if found is None or not found.isGridLicenseSupported:
            return {}
        features = found.gridLicensableFeatures[: found.licensableFeaturesCount]
        return {VGPU_LICENSED: float(any(feature.featureState for feature in features))}

    def _nvlink_rate(self, values: dict[str, float], now: float) -> dict[str, float]:
        sent, received = values.get("nvlink_bytes_total:tx"), values.get("nvlink_bytes_total:rx")
        before = self._nvlink
        self._nvlink = None if sent is None or received is None else (now, sent + received)
        if before and self._nvlink and self._nvlink[1] >= before[1] and now > before[0]:
            return {NVLINK_RATE: (self._nvlink[1] - before[1]) / (now - before[0])}
        return {}

    def _mig_handles(self) -> dict[int, list[Any]]:
        """The compute instances of each GPU instance, which share its memory."""
        handles: dict[int, list[Any]] = {}
        for slot in range(min(value_or(0, "nvmlDeviceGetMaxMigDeviceCount", self.handle), 64)):
            handle = call("nvmlDeviceGetMigDeviceHandleByIndex", self.handle, slot)
            if type(handle) is not Refusal:
                number = value_or(None, "nvmlDeviceGetGpuInstanceId", handle)
                if number is not None:
                    handles.setdefault(number, []).append(handle)
        return handles

    def _find_instances(self, enabled: bool) -> bool:
        """Follow MIG's configuration, and say whether it has changed."""
        before, self._instances = self._instances, {}
        for number, handles in sorted(self._mig_handles().items()) if enabled else ():
            uuid = clean(value_or(f"{self.facts.uuid}/{number}", "nvmlDeviceGetUUID", handles[0]))
            self._instances[uuid] = before.get(uuid) or _Instance(
                str(number),
                clean(value_or("", "nvmlDeviceGetName", handles[0]).partition(" MIG ")[2]),
                MemoryReader(handles[0], self.facts.uuid, str(number)),
                Activity(self.handle, number),
            )
            self._instances[uuid].memory.handles = handles
        for uuid in before.keys() - self._instances.keys():
            before[uuid].activity.close()
        self._memory.handles = [] if self._instances else [self.handle]
        self._pools = [self._memory, *(each.memory for each in self._instances.values())]
        return before.keys() != self._instances.keys()

    def _utilization(self) -> dict[int, float] | None:
        holders = self._memory.last.holders if self._memory.last else None
        if not holders:
            return None
        since = int((time.time() - _UTILIZATION_WINDOW) * 1e6)
        samples = call("nvmlDeviceGetProcessUtilization", self.handle, since)
        if type(samples) is Refusal:
            # Both mean that nothing ran: pynvml raises on a success that has no rows.
            if samples not in (pynvml.NVML_SUCCESS, pynvml.NVML_ERROR_NOT_FOUND):
                return None
            samples = []
        shares = defaultdict(list)
        for sample in samples:
            shares[sample.pid].append(sample.smUtil)
        found = {holder.pid: shares.get(holder.pid, [0]) for holder in holders}
        return {pid: sum(each) / len(each) / 100 for pid, each in found.items() if max(each) <= 100}
