"""XID events."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

import pynvml as nv

from exporter.backends.base import Link
from exporter.backends.nvml.native import Handle


def address(handle: Handle) -> int:
    return int.from_bytes(bytes(handle), sys.byteorder)


class XidWatcher:
    """Forwards each event as it comes.

    It has a thread of its own because a GPU that is going down raises its XID while the read
    of that GPU hangs, and the event would be lost with the worker.
    """

    def __init__(self, link: Link) -> None:
        self._link = link
        self._event_set: Any = None
        self._indices: dict[int, int] = {}
        self._thread = threading.Thread(target=self._forward, daemon=True)

    def watch(self, handle: Handle, index: int) -> bool:
        if self._event_set is None:
            self._event_set = nv.nvmlEventSetCreate()
        self._indices[address(handle)] = index
        # Only this one type: an unsupported bit fails the whole registration.
        nv.nvmlDeviceRegisterEvents(handle, nv.nvmlEventTypeXidCriticalError, self._event_set)
        if self._thread.ident is None:
            self._thread.start()
        return True

    def _forward(self) -> None:
        while True:
            try:
                event = nv.nvmlEventSetWait_v2(self._event_set, 5000)
            except nv.NVMLError as error:
                time.sleep(0.01 if error.value == nv.NVML_ERROR_TIMEOUT else 0.2)
                continue
            index = self._indices.get(address(event.device))
            if index is not None and event.eventType & nv.nvmlEventTypeXidCriticalError:
                self._link.xid(index, event.eventData if event.eventData < 1000 else 999)
