"""The values of one GPU that depend on its earlier polls."""

from __future__ import annotations

from collections import defaultdict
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


class _LinkErrors:
    """These counters seldom move, so they are worked out only when one has."""

    def __init__(self) -> None:
        self._raws: object = None
        self._totals: dict[str, Any] = {}
        self._replays, self._pcie, self._transport, self._c2c = Sums(), Sums(), Sums(), Sums()
        self._links: dict[str, Sums] = defaultdict(Sums)

    def advance(self, reading: Reading) -> dict[str, Any]:
        raws = replays, pcie, transport, c2c, links = (
            reading.pcie_replays,
            reading.pcie_errors,
            reading.nvlink_transport_errors_by_link,
            reading.c2c_errors_by_link,
            reading.nvlink_errors,
        )
        if raws != self._raws:
            self._raws, now = raws, reading.time
            self._totals = {
                "pcie_errors": self._pcie.advance_whole(pcie, now),
                "nvlink_transport_errors": self._transport.advance(transport, now),
                "c2c_errors": self._c2c.advance(c2c, now),
                "nvlink_errors": {
                    link: self._links[link].advance_whole(kinds, now)
                    for link, kinds in links.items()
                },
            }
            if replays is not None:
                self._totals |= self._replays.advance_whole({"pcie_replays": replays}, now)
        return self._totals


class Derived:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self._throttled = ThrottledTime()
        self._pcie_bytes = PcieBytes()
        self._nvlink_bytes = Sums(MAX_LINK_BYTES_PER_SECOND)
        self._xgmi_bytes = Sums(MAX_LINK_BYTES_PER_SECOND)
        self._errors = _LinkErrors()
        self._peaks = Peak(), Peak(), Peak()

    @property
    def has_jumped(self) -> bool:
        """At the last poll, a link's traffic counter rose faster than any link can."""
        return self._nvlink_bytes.has_jumped or self._xgmi_bytes.has_jumped

    def advance(self, reading: Reading, elapsed: float | None, window: float) -> None:
        earlier, now = self.values, reading.time
        self._throttled.advance(reading, elapsed)
        utilization, power, memory = self._peaks
        powers = reading.power_watts, reading.power_instant_watts, reading.power_peak_watts
        values = self.values = {
            **self._errors.advance(reading),
            "throttled_seconds": dict(self._throttled.totals),
            "pcie_bytes": self._pcie_bytes.advance(reading, elapsed),
            "nvlink_bytes": self._nvlink_bytes.advance_whole(reading.nvlink_bytes, now)
            or self._nvlink_bytes.advance(reading.nvlink_bytes_by_link, now),
            "xgmi_bytes": self._xgmi_bytes.advance(reading.xgmi_bytes_by_link, now),
            "utilization_peak_ratio": utilization.add(
                now, window, reading.utilization_ratio, reading.utilization_peak_ratio
            ),
            "power_peak_watts": power.add(now, window, *powers),
            "memory_used_peak_bytes": memory.add(now, window, reading.memory_used_bytes),
        }
        if elapsed and not reading.nvlink_bytes_per_second:
            values["nvlink_bytes_per_second"] = {
                way: (total - earlier["nvlink_bytes"][way]) / elapsed
                for way, total in values["nvlink_bytes"].items()
                if way in earlier["nvlink_bytes"]
            }
