"""Per-process accounting records, each ended one read once."""

from __future__ import annotations

from exporter.backends.nvml import native
from exporter.backends.nvml.native import UNKNOWN_32, UNKNOWN_64, Handle
from exporter.model.readings import Accounting


class Records:
    """Follows the driver's list: ended pids in the order they ended, then the live ones.

    The driver keeps one ended record for each pid. A pid that ends again moves to the back of
    the ended ones, and while it lives again it is listed twice and its old record hides it.
    """

    def __init__(self) -> None:
        self._ended: dict[int, int] = {}  # pid: position in the list when last seen
        self._hidden: set[int] = set()
        self.is_first = True

    def read(self, handle: Handle) -> tuple[dict[int, Accounting], list[Accounting]]:
        """Return the live records by pid, and those that have ended since the last call."""
        pids = native.accounting_pids(handle)
        positions: dict[int, int] = {}
        hidden = set()
        for position, pid in enumerate(pids):
            if positions.setdefault(pid, position) != position:
                hidden.add(pid)
        ended_again = self._hidden - hidden
        live: dict[int, Accounting] = {}
        new: list[Accounting] = []
        ended: dict[int, int] = {}
        last_position = -1
        for pid, position in positions.items():
            if self._ended.get(pid, -1) > last_position and pid not in ended_again:
                last_position = self._ended[pid]
                ended[pid] = position
                continue
            stats = native.accounting_stats(handle, pid)
            if stats is None:
                continue
            utilization, memory, peak, milliseconds, start, is_running = stats
            record = Accounting(
                pid,
                None if utilization == UNKNOWN_32 else utilization / 100,
                None if memory == UNKNOWN_32 else memory / 100,
                None if peak == UNKNOWN_64 else peak,
                start / 1e6 if start else None,
                None if is_running else milliseconds / 1e3,
            )
            if is_running:
                live[pid] = record
            else:
                new.append(record)
                ended[pid] = position
        self._ended, self._hidden, self.is_first = ended, hidden, False
        return live, new
