"""Turns a backend's fields into a `Reading`, without the values that cannot be true."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec.structs import asdict, replace

from exporter.backends.base import MAX_PID, Fields
from exporter.model.readings import (
    MAX_WATTS,
    Accounting,
    MigInstance,
    Partition,
    Reading,
    RunningProcess,
)

_MAX_MEMORY = 1 << 46
_MAX_COUNT = 1 << 62  # drivers say "unknown" with values near 2**63 and 2**64

Dropped = Callable[[str, object], None]


def _bounds(name: str) -> tuple[float, float] | None:
    """Find a field's range from its name, so that a new field is checked without being listed."""
    by_name: dict[str, tuple[float, float]] = {
        "fan_speed_ratio": (0, 3),
        "power_limit_watts": (1, MAX_WATTS),
        "performance_state": (0, 15),
        "memory_total_bytes": (1, _MAX_MEMORY),
        "clock_max_hertz": (1, 1e11),
        "pcie_bytes": (0, (1 << 64) - 2),
        "nvlink_bytes": (0, (1 << 64) - 2),
        "driver_energy_joules": (0, 1e15),
        "throttled_seconds": (0, 1e9),
    }
    by_ending: dict[str | tuple[str, ...], tuple[float, float]] = {
        "_ratio": (0, 1),
        "_watts": (0, MAX_WATTS),
        "_celsius": (-60, 200),
        "_hertz": (0, 1e11),
        "_bytes": (0, _MAX_MEMORY),
        "_per_second": (0, 1e14),
        "_generation": (1, 16),
        "_width": (1, 64),
        ("_errors", "_rows", "_pages", "_replays"): (0, _MAX_COUNT),
    }
    return by_name.get(name) or next((b for e, b in by_ending.items() if name.endswith(e)), None)


_BOUNDS = {name: bounds for name in Reading.__struct_fields__ if (bounds := _bounds(name))}


def reading(fields: Fields, time: float, dropped: Dropped, last: Reading | None = None) -> Reading:
    """`last` is this GPU's previous reading. What has not changed since needs no second look."""
    fields = _checked(fields, dropped, last)
    total = fields.get("memory_total_bytes")
    if total:
        for name in ("memory_used_bytes", "memory_free_bytes", "memory_reserved_bytes"):
            if fields.get(name, 0) > total:
                dropped(name, fields.pop(name))
        if "memory_used_bytes" in fields:
            fields["memory_used_ratio"] = fields["memory_used_bytes"] / total
    if fields.get("processes"):
        fields["processes"] = processes(fields["processes"], dropped)
    if fields.get("ended"):
        fields["ended"] = tuple(
            _record(record, dropped) for record in fields["ended"] if 0 < record.pid <= MAX_PID
        )
    if fields.get("mig_instances"):
        fields["mig_instances"] = tuple(
            MigInstance(**_checked(instance, dropped)) for instance in fields["mig_instances"]
        )
    if partition := fields.get("partition"):
        # The board's first partition reports these, so that one counts them when they are dropped.
        draw = {
            "power_watts": partition.board_power_watts,
            "driver_energy_joules": partition.board_energy_joules,
        }
        draw = _checked(draw, lambda name, value: None)
        fields["partition"] = Partition(
            partition.count, draw.get("power_watts"), draw.get("driver_energy_joules")
        )
    fields.setdefault("time", time)
    return Reading(**fields)


def _checked(fields: Fields, dropped: Dropped, last: Reading | None = None) -> Fields:
    kept = {}
    for name, value in fields.items():
        if value is None:
            continue
        bounds = _BOUNDS.get(name)
        if bounds is None:
            kept[name] = value
        elif type(value) is dict:
            unchanged = last is not None and getattr(last, name) == value
            kept[name] = value if unchanged else _within(name, value, *bounds, dropped)
        elif bounds[0] <= value <= bounds[1]:
            kept[name] = value
        else:
            dropped(name, value)
    return kept


def _within(name: str, values: Fields, low: float, high: float, dropped: Dropped) -> Fields:
    kept: dict[str, Any] = {}
    for label, value in values.items():
        if type(value) is dict:
            kept[label] = _within(name, value, low, high, dropped)
        elif low <= value <= high:
            kept[label] = value
        else:
            dropped(name, value)
    return kept


def processes(found: list[RunningProcess], dropped: Dropped) -> tuple[RunningProcess, ...]:
    """Keep one entry for each instance and pid. Each holds the whole application's memory."""
    merged: dict[tuple[str, int], RunningProcess] = {}
    for process in found:
        if not 0 < process.pid <= MAX_PID:
            dropped("pid", process.pid)
            continue
        memory = process.memory_used_bytes
        if memory is not None and not 0 <= memory <= _MAX_MEMORY:
            dropped("process memory_used_bytes", memory)
            process = replace(process, memory_used_bytes=None)
        if process.accounting:
            record = _record(process.accounting, dropped)
            if record is not process.accounting:
                process = replace(process, accounting=record)
        key = process.gpu_instance, process.pid
        if twin := merged.get(key):
            sizes = [
                p.memory_used_bytes for p in (process, twin) if p.memory_used_bytes is not None
            ]
            process = replace(
                process,
                type=_merged_type({process.type, twin.type}),
                memory_used_bytes=max(sizes, default=None),
            )
        merged[key] = process
    return tuple(merged.values())


def _merged_type(types: set[str]) -> str:
    if types == {"compute", "mps"}:
        return "mps"
    return types.pop() if len(types) == 1 else "mixed"


def _record(record: Accounting, dropped: Dropped) -> Accounting:
    if (
        0 <= (record.average_utilization_ratio or 0) <= 1
        and 0 <= (record.average_memory_controller_utilization_ratio or 0) <= 1
        and 0 <= (record.memory_peak_bytes or 0) <= _MAX_MEMORY
        and 0 <= (record.start_time_seconds or 0) <= 1e11
        and 0 <= (record.duration_seconds or 0) <= 1e11
    ):
        return record
    fields = asdict(record)
    for name, value in fields.items():
        low, high = _bounds(name) or (0, 1e11)
        if value is not None and not low <= value <= high:
            dropped(f"process {name}", value)
            fields[name] = None
    return Accounting(**fields)
