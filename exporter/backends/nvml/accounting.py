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
        self._listed = b""
        self._ended: dict[int, int] = {}  # pid: its position in the list
        self._hidden: set[int] = set()
        self._live: list[int] = []
        self.is_first = True

    def read(self, handle: Handle) -> tuple[dict[int, Accounting], list[Accounting]]:
        """Return the live records by pid, and those that have ended since the last call."""
        listed = native.accounting_pids(handle)
        pids = memoryview(listed).cast("I")
        if listed == self._listed:
            unread, ended, hidden = self._live, self._ended, self._hidden
        else:
            unread, ended, hidden = self._compare(pids.tolist())
        records = [record for pid in unread if (record := _record(handle, pid))]
        live = {record.pid: record for record in records if record.duration_seconds is None}
        new = [record for record in records if record.duration_seconds is not None]
        if new:
            positions = _first_positions(pids.tolist())
            ended = ended | {record.pid: positions[record.pid] for record in new}
        self._live = [pid for pid in unread if pid not in ended]
        self._listed, self._ended, self._hidden, self.is_first = listed, ended, hidden, False
        return live, new

    def _compare(self, pids: list[int]) -> tuple[list[int], dict[int, int], set[int]]:
        """Sort a changed list into the pids to read, those read before, and those listed twice."""
        positions = _first_positions(pids)
        hidden = {pid for position, pid in enumerate(pids) if positions[pid] != position}
        ended_again = self._hidden - hidden
        unread, ended, last_position = [], {}, -1
        for pid in dict.fromkeys(pids):
            if self._ended.get(pid, -1) > last_position and pid not in ended_again:
                last_position = self._ended[pid]
                ended[pid] = positions[pid]
            else:
                unread.append(pid)
        return unread, ended, hidden


def _first_positions(pids: list[int]) -> dict[int, int]:
    return dict(zip(reversed(pids), range(len(pids) - 1, -1, -1), strict=True))


def _record(handle: Handle, pid: int) -> Accounting | None:
    stats = native.accounting_stats(handle, pid)
    if stats is None:
        return None
    utilization, memory, peak, milliseconds, start, is_running = stats
    return Accounting(
        pid,
        None if utilization == UNKNOWN_32 else utilization / 100,
        None if memory == UNKNOWN_32 else memory / 100,
        None if peak == UNKNOWN_64 else peak,
        start / 1e6 if start else None,
        None if is_running else milliseconds / 1e3,
    )
