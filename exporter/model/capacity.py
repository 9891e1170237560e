"""The most that one card can do, by its own limits."""

from __future__ import annotations

from exporter.model.ranges import MAX_WATTS
from exporter.model.readings import Fields

_BYTES_PER_LANE = {1: 2.5e8, 2: 5e8, 3: 0.985e9, 4: 1.969e9, 5: 3.938e9, 6: 8e9}
MAX_LINK_BYTES_PER_SECOND = 1e13
"""Over all of a GPU's NVLink or XGMI links, in one direction."""


def most_watts(fields: Fields) -> float:
    """A limit holds on average. For milliseconds, real cards draw up to twice as much."""
    board = fields.partition.board_power_max_watts if fields.partition else None
    limit = max(fields.power_limit_watts or 0, fields.power_max_watts or 0, board or 0)
    return min(2 * limit + 50, MAX_WATTS) if limit else MAX_WATTS


def most_pcie_bytes_per_second(fields: Fields) -> float:
    per_lane = _BYTES_PER_LANE.get(fields.pcie_link_max_generation or 0, 32e9)
    return per_lane * (fields.pcie_link_max_width or 16)
