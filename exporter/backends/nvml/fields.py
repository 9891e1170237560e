"""The readings that one `nvmlDeviceGetFieldValues` call gives together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import pynvml as nv

from exporter.backends.nvml import native
from exporter.backends.nvml.calls import Calls
from exporter.backends.slots import Slot, slot
from exporter.model.readings import Fields

_ALL_LINKS = 0xFFFFFFFF
# Reset, reboot, drain and reset, bus reset, system reboot. The other actions need no reset.
_RESET_ACTIONS = {1, 2, 4, 6, 7}
# A sleeping link is saving power, and wakes for traffic.
_LINK_UP_STATES = {nv.NVML_NVLINK_STATE_ACTIVE, nv.NVML_NVLINK_STATE_SLEEP}


class Field(NamedTuple):
    id: int
    slot: Slot | None
    """None for a value that the caller works on."""
    convert: Callable[[Any], object] = int
    scope: int = 0


def _milli(value: float) -> float:
    return value / 1e3


def _kibi(value: float) -> int:
    return int(value) * 1024


def _throttled(field: int, reason: str) -> Field:
    return Field(
        field, slot(Fields.throttled_seconds, reason), lambda nanoseconds: nanoseconds / 1e9
    )


ENERGY = Field(nv.NVML_FI_DEV_TOTAL_ENERGY_CONSUMPTION, slot(Fields.driver_energy_joules), _milli)

EVERY_POLL = (
    ENERGY,
    Field(nv.NVML_FI_DEV_POWER_INSTANT, slot(Fields.power_instant_watts), _milli),
    # Cards without the sensor answer 0.
    Field(
        nv.NVML_FI_DEV_MEMORY_TEMP, slot(Fields.temperature_celsius, "memory"), lambda c: c or None
    ),
    Field(
        nv.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
        slot(Fields.reset_required),
        _RESET_ACTIONS.__contains__,
    ),
    Field(nv.NVML_FI_DEV_PCIE_REPLAY_COUNTER, slot(Fields.pcie_replays)),
    Field(nv.NVML_FI_DEV_PCIE_COUNT_TX_BYTES, slot(Fields.pcie_bytes, "transmit")),
    Field(nv.NVML_FI_DEV_PCIE_COUNT_RX_BYTES, slot(Fields.pcie_bytes, "receive")),
    Field(
        nv.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
        slot(Fields.nvlink_bytes, "transmit"),
        _kibi,
        _ALL_LINKS,
    ),
    Field(
        nv.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
        slot(Fields.nvlink_bytes, "receive"),
        _kibi,
        _ALL_LINKS,
    ),
    _throttled(nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_POWER_CAP, "power_cap"),
    _throttled(nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_SYNC_BOOST, "sync_boost"),
    _throttled(nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN, "sw_thermal"),
    _throttled(nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN, "hw_thermal"),
    _throttled(nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN, "power_brake"),
)

MEMORY_HEALTH = (
    Field(nv.NVML_FI_DEV_ECC_SBE_VOL_TOTAL, slot(Fields.ecc_errors, "corrected")),
    Field(nv.NVML_FI_DEV_ECC_DBE_VOL_TOTAL, slot(Fields.ecc_errors, "uncorrected")),
    Field(nv.NVML_FI_DEV_ECC_SBE_AGG_TOTAL, slot(Fields.ecc_lifetime_errors, "corrected")),
    Field(nv.NVML_FI_DEV_ECC_DBE_AGG_TOTAL, slot(Fields.ecc_lifetime_errors, "uncorrected")),
    Field(nv.NVML_FI_DEV_RETIRED_SBE, slot(Fields.retired_pages, "corrected")),
    Field(nv.NVML_FI_DEV_RETIRED_DBE, slot(Fields.retired_pages, "uncorrected")),
    Field(nv.NVML_FI_DEV_RETIRED_PENDING, slot(Fields.page_retirement_pending), bool),
    Field(nv.NVML_FI_DEV_REMAPPED_COR, slot(Fields.remapped_rows, "corrected")),
    Field(nv.NVML_FI_DEV_REMAPPED_UNC, slot(Fields.remapped_rows, "uncorrected")),
    Field(nv.NVML_FI_DEV_REMAPPED_PENDING, slot(Fields.row_remap_pending), bool),
    Field(nv.NVML_FI_DEV_REMAPPED_FAILURE, slot(Fields.row_remap_failed), bool),
    Field(nv.NVML_FI_DEV_NVLINK_LINK_COUNT, None),
)


def link_health(links: int) -> Iterator[Field]:
    for link in range(links):
        name = str(link)
        yield Field(
            nv.NVML_FI_DEV_NVLINK_GET_STATE,
            slot(Fields.nvlink_up, name),
            _LINK_UP_STATES.__contains__,
            link,
        )
        for field, kind in (
            (nv.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY, "replay"),
            (nv.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, "recovery"),
            (nv.NVML_FI_DEV_NVLINK_ERROR_DL_CRC, "crc"),
            (nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS, "recovery"),  # NVLink 5
        ):
            yield Field(field, slot(Fields.nvlink_errors, name, kind), int, link)


def link_traffic(links: int) -> Iterator[Field]:
    """NVLink 5 counts bytes for each link, and has no sum."""
    for link in range(links):
        yield Field(nv.NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES, None, int, link)
        yield Field(nv.NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES, None, int, link)


class Batch:
    def __init__(self, calls: Calls, name: str, fields: Sequence[Field]) -> None:
        self._calls = calls
        self._name = name
        self._entries = [((f.slot.name if f.slot else name, f.id, f.scope), f) for f in fields]
        self._asked: list[tuple[tuple[str, int, int], Field]] = []
        self._request = b""
        self._revision = -1

    def read(self, handle: native.Handle, into: Fields) -> dict[tuple[int, int], Any]:
        """Return the values that have no slot, by field id and scope."""
        calls, loose = self._calls, {}
        if self._revision != calls.revision:
            self._revision = calls.revision
            self._asked = [entry for entry in self._entries if calls.is_due(entry[0])]
            self._request = native.field_request([(f.id, f.scope) for _, f in self._asked])
        due = self._asked
        if not due:
            return {}
        answers = calls.get(self._name, native.field_values, handle, self._request)
        for (key, field), (_, _, value_type, status, bits) in zip(due, answers or (), strict=False):
            calls.record(key, status)
            if status:
                continue
            if field.id == nv.NVML_FI_DEV_MEMORY_TEMP:  # unsigned, whatever type it claims
                value_type = nv.NVML_VALUE_TYPE_UNSIGNED_INT
            value = field.convert(native.as_number(value_type, bits))
            if field.slot:
                field.slot.put(into, value)
            else:
                loose[field.id, field.scope] = value
        return loose
