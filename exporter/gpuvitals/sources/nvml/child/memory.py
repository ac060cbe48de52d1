"""The fast tier: the memory of a card or a MIG instance, and the processes that hold it."""

import ctypes
from typing import Any

import pynvml

from gpuvitals.model.nvml import Holder, Memory
from gpuvitals.sources.nvml.child.calls import LASTING, Refusal, call

LIST_INTERVAL = 1.0
_MOST_BYTES = 1 << 46
_MOST_PIDS = 1 << 22
_LISTS = ("Compute", "Graphics", "MPSCompute")

_Figures = tuple[int | None, int | None, int | None]  # total, reserved, used
_NO_FIGURES: _Figures = (None, None, None)


class _FirstProcessInfo(ctypes.Structure):
    """A row of the process lists before driver 460, which pynvml no longer offers."""

    _fields_ = (("pid", ctypes.c_uint), ("usedGpuMemory", ctypes.c_ulonglong))


def _first_form(kind: str, handle: Any) -> Any:
    function = getattr(pynvml.nvmlLib, f"nvmlDeviceGet{kind}RunningProcesses", None)
    if function is None:
        return Refusal(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
    count = ctypes.c_uint(1024)
    rows = (_FirstProcessInfo * count.value)()
    status = function(handle, ctypes.byref(count), rows)
    return Refusal(status) if status else rows[: count.value]


class MemoryReader:
    """Reports one pool of memory whenever it, or who holds it, has changed."""

    def __init__(self, handle: Any, uuid: str, instance: str = "") -> None:
        self._handle, self._uuid, self._instance = handle, uuid, instance
        # Where the processes are listed: each compute instance of a GPU instance has its own
        # handle, and a card that is divided lists none itself.
        self.handles = [handle]
        self.failure: int | None = None  # the error of the last reading of memory
        self.last: Memory | None = None
        self._figures = _NO_FIGURES
        self._lists_due = 0.0
        self.forget_refusals()

    def forget_refusals(self) -> None:
        self._memory_forms: list[tuple[int, ...]] = [(pynvml.nvmlMemory_v2,), ()]
        self._list_forms = {kind: ["_v3", "_v2", ""] for kind in _LISTS}

    def read(self, now: float, slack: float = 0.0) -> Memory | None:
        """`slack` is the time to the next call: lists that would be overdue by then are read."""
        figures = self._read_figures()
        if figures == self._figures and now + slack / 2 < self._lists_due:
            return None
        changed, self._figures = figures != self._figures, figures
        self._lists_due = now + LIST_INTERVAL
        holders = self._read_holders(figures[0]) if self.handles else ()
        if self.last is not None and not changed and holders == self.last.holders:
            return None
        self.last = Memory(now, self._uuid, self._instance, *figures, holders)
        return self.last

    def _read_figures(self) -> _Figures:
        while self._memory_forms:
            versioned = self._memory_forms[0]
            info = call("nvmlDeviceGetMemoryInfo", self._handle, *versioned)
            if type(info) is not Refusal:
                self.failure = None
                total, used = info.total, info.used
                reserved = info.reserved if versioned else None
                plausible = used + (reserved or 0) <= total < _MOST_BYTES and total > 0
                return (total, reserved, used) if plausible else _NO_FIGURES
            self.failure = info
            if info not in LASTING:
                break
            del self._memory_forms[0]
        return _NO_FIGURES

    def _read_list(self, kind: str, handle: Any) -> Any:
        forms = self._list_forms[kind]
        while forms:
            if forms[0]:
                rows = call(f"nvmlDeviceGet{kind}RunningProcesses{forms[0]}", handle)
            else:
                rows = _first_form(kind, handle)
            if type(rows) is not Refusal or rows not in LASTING:
                return rows
            del forms[0]
        return None

    def _read_holders(self, total: int | None) -> tuple[Holder, ...] | None:
        lists = [(kind, self._read_list(kind, each)) for each in self.handles for kind in _LISTS]
        if any(type(rows) is Refusal for _, rows in lists):
            return None  # going by the other lists alone would end tasks that still run
        if all(rows is None for _, rows in lists):
            return None
        found: dict[int, Holder] = {}
        for kind, rows in lists:
            for row in rows or ():
                if not 0 < row.pid <= _MOST_PIDS:
                    continue
                seen = found.get(row.pid) or Holder(row.pid, None, compute=False)
                sizes = (row.usedGpuMemory, seen.memory_bytes)
                believed = [n for n in sizes if n is not None and n <= (total or _MOST_BYTES)]
                found[row.pid] = Holder(
                    row.pid,
                    max(believed, default=None),
                    graphics=seen.graphics or kind == "Graphics",
                    compute=seen.compute or kind != "Graphics",
                )
        return tuple(found[pid] for pid in sorted(found))
