"""The values of one GPU that depend on its earlier polls."""

from __future__ import annotations

from typing import Any

from exporter.ledger.counters import PcieBytes, Peak, Sums, ThrottledTime
from exporter.model.capacity import MAX_LINK_BYTES_PER_SECOND
from exporter.model.readings import Reading

COUNTERS = (
    "throttled_seconds",
    "ecc_errors",
    "ecc_lifetime_errors",
    "remapped_rows",
    "retired_pages",
    "pcie_replays",
    "pcie_errors",
    "pcie_bytes",
    "nvlink_bytes",
    "nvlink_errors",
    "nvlink_transport_errors",
    "c2c_errors",
    "xgmi_bytes",
)
"""These hold their value while a GPU is down."""


class Derived:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._throttled = ThrottledTime()
        self._pcie_bytes = PcieBytes()
        self._nvlink_bytes = Sums(MAX_LINK_BYTES_PER_SECOND)
        self._xgmi_bytes = Sums(MAX_LINK_BYTES_PER_SECOND)
        self._replays, self._pcie_errors = Sums(), Sums()
        self._transport_errors, self._c2c_errors = Sums(), Sums()
        self._link_errors: dict[str, Sums] = {}
        self._peaks = Peak(), Peak(), Peak()

    @property
    def has_jumped(self) -> bool:
        """At the last poll, a link's traffic counter rose faster than any link can."""
        return self._nvlink_bytes.has_jumped or self._xgmi_bytes.has_jumped

    def advance(
        self, reading: Reading, before: Reading | None, elapsed: float | None, window: float
    ) -> None:
        earlier, now = self.values, reading.time
        self._throttled.advance(reading, elapsed)
        utilization, power, memory = self._peaks
        powers = reading.power_watts, reading.power_instant_watts, reading.power_peak_watts
        values = self.values = {
            "throttled_seconds": dict(self._throttled.totals),
            "pcie_bytes": self._pcie_bytes.advance(reading, elapsed),
            "nvlink_bytes": self._nvlink_bytes.advance_whole(reading.nvlink_bytes, now)
            or self._nvlink_bytes.advance(reading.nvlink_bytes_by_link, now),
            "xgmi_bytes": self._xgmi_bytes.advance(reading.xgmi_bytes_by_link, now),
            "nvlink_transport_errors": self._transport_errors.advance(
                reading.nvlink_transport_errors_by_link, now
            ),
            "c2c_errors": self._c2c_errors.advance(reading.c2c_errors_by_link, now),
            "pcie_errors": self._pcie_errors.advance_whole(reading.pcie_errors, now),
            "utilization_peak_ratio": utilization.add(
                now, window, reading.utilization_ratio, reading.utilization_peak_ratio
            ),
            "power_peak_watts": power.add(now, window, *powers),
            "memory_used_peak_bytes": memory.add(now, window, reading.memory_used_bytes),
        }
        if reading.pcie_replays is not None:
            values["pcie_replays"] = self._replays.advance({"": {"": reading.pcie_replays}}, now)[
                ""
            ]
        if before and before.nvlink_errors == reading.nvlink_errors:
            values["nvlink_errors"] = earlier["nvlink_errors"]
        else:
            values["nvlink_errors"] = {
                link: self._link_errors.setdefault(link, Sums()).advance_whole(kinds, now)
                for link, kinds in reading.nvlink_errors.items()
            }
        if elapsed and not reading.nvlink_bytes_per_second:
            values["nvlink_bytes_per_second"] = {
                way: (total - earlier["nvlink_bytes"][way]) / elapsed
                for way, total in values["nvlink_bytes"].items()
                if way in earlier["nvlink_bytes"]
            }
