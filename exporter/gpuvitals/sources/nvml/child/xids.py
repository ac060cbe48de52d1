"""Xids from NVML's event set."""

import ctypes
import threading
import time
from collections.abc import Callable
from typing import Any

import pynvml

from gpuvitals.model.nvml import XidReport
from gpuvitals.sources.nvml.child.calls import Refusal, attempt

_WAIT_MS = 60_000
_NO_INSTANCE = 0xFFFFFFFF


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class XidWatch:
    """Waits for Xids in a thread, so that one is sent the moment that it arrives."""

    def __init__(self, send: Callable[[XidReport], None]) -> None:
        self._send = send
        self._set = attempt("nvmlEventSetCreate")
        self._cards: dict[int | None, str] = {}
        self._thread = threading.Thread(target=self._wait, daemon=True)

    def add(self, handle: Any, uuid: str) -> None:
        if type(self._set) is Refusal:
            return
        self._cards[_address(handle)] = uuid
        kind = pynvml.nvmlEventTypeXidCriticalError
        refused = attempt("nvmlDeviceRegisterEvents", handle, kind, self._set)
        if refused is None and self._thread.ident is None:
            self._thread.start()

    def _wait(self) -> None:
        while True:
            event = attempt("nvmlEventSetWait_v2", self._set, _WAIT_MS)
            if type(event) is Refusal:
                if event != pynvml.NVML_ERROR_TIMEOUT:
                    time.sleep(1)  # a lost card makes every wait fail at once
            elif event.eventType == pynvml.nvmlEventTypeXidCriticalError:
                instance = event.gpuInstanceId
                self._send(
                    XidReport(
                        at=time.monotonic(),
                        uuid=self._cards.get(_address(event.device), ""),
                        code=event.eventData,
                        mig_instance="" if instance == _NO_INSTANCE else str(instance),
                    )
                )
