"""Memory of a board or a MIG instance."""

from __future__ import annotations

import pynvml as nv

from exporter.backends.nvml.calls import Calls
from exporter.backends.nvml.native import Handle
from exporter.model.readings import Fields


def read_memory(calls: Calls, handle: Handle, fields: Fields, scope: str = "") -> None:
    key = ("memory", scope)
    info = calls.get(key, nv.nvmlDeviceGetMemoryInfo, handle, nv.nvmlMemory_v2)
    if info is not None:
        fields.memory_reserved_bytes = info.reserved
    elif key not in calls.failed:
        # Version 1 counts reserved memory as used, so it must not fill in for a passing failure.
        info = calls.get(("memory (v1)", scope), nv.nvmlDeviceGetMemoryInfo, handle)
    if info is not None:
        fields.memory_used_bytes = info.used
        fields.memory_free_bytes = info.free
        fields.memory_total_bytes = info.total
