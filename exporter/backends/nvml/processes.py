"""The processes on one GPU, with their memory, utilisation and accounting."""

from __future__ import annotations

from collections.abc import Sequence

from exporter.backends.base import MAX_PID, Fields, Link
from exporter.backends.nvml import native
from exporter.backends.nvml.accounting import Records
from exporter.backends.nvml.calls import Calls
from exporter.backends.nvml.mig import Slice
from exporter.backends.nvml.native import UNKNOWN_64, Handle
from exporter.model.readings import Accounting, RunningProcess

_LISTS = (
    ("compute", "Compute", "compute processes"),
    ("graphics", "Graphics", "graphics processes"),
    ("mps", "MPSCompute", "MPS processes"),
)


class Processes:
    def __init__(self, calls: Calls, link: Link) -> None:
        self._calls = calls
        self._link = link
        self._records = Records()
        self._unreported: list[Accounting] = []
        self._backlog_pending = False

    def read(
        self, board: Handle, slices: Sequence[Slice] | None, accounting: bool | None, since: int
    ) -> Fields:
        """`slices` is None without MIG. Utilisation covers the time from `since`, in epoch us."""
        # Records come first: one that has ended cannot then be in the lists as a live process.
        live = self._read_records(board, accounting)
        rates = self._utilization(board, since) if slices is None else None
        found: list[RunningProcess] = []
        for scope, instance, handle in [Slice("", "", board)] if slices is None else slices:
            for kind, symbol, name in _LISTS:
                key = (name, scope)
                rows = self._calls.get(key, native.processes, handle, symbol)
                if rows is None and (kind == "compute" or key in self._calls.failed):
                    if self._calls.was_denied(key):
                        self._link.problem(
                            "process lists", "denied", "no permission to list a GPU's processes"
                        )
                    return {}
                # The driver charges the work of MPS clients to their server.
                told = None if kind == "mps" else rates
                found += [
                    RunningProcess(
                        pid,
                        kind,
                        instance,
                        None if memory == UNKNOWN_64 else memory,
                        None if told is None else told.get(pid, 0.0),
                        live.get(pid),
                    )
                    for pid, memory, _, _ in rows or ()
                ]
        listed = {process.pid for process in found}
        unlisted = {pid: rate for pid, rate in (rates or {}).items() if pid not in listed}
        return {"processes": found, "unlisted_utilization": unlisted}

    def take_ended(self) -> Fields:
        """Hand over the ended records. Until then they are kept, in case the read fails."""
        fields = {"ended": self._unreported, "ended_is_backlog": self._backlog_pending}
        self._unreported, self._backlog_pending = [], False
        return {name: value for name, value in fields.items() if value}

    def _read_records(self, board: Handle, enabled: bool | None) -> dict[int, Accounting]:
        if enabled is False:
            self._records = Records()
            self._records.is_first = False
            self._backlog_pending = True  # turning the mode off erases every record
        if not enabled:
            return {}
        is_first = self._records.is_first
        result = self._calls.get("accounting records", self._records.read, board)
        if result is None:
            return {}
        self._unreported += result[1]
        self._backlog_pending |= is_first
        return dict(result[0])

    def _utilization(self, board: Handle, since: int) -> dict[int, float] | None:
        samples = self._calls.get("process utilisation", native.process_samples, board, since)
        if samples is None:
            return None
        by_pid: dict[int, list[int]] = {}
        for pid, timestamp, percent, _, _, _ in samples:
            if timestamp > since and 0 < pid <= MAX_PID and percent <= 100:
                by_pid.setdefault(pid, []).append(percent)
        return {pid: sum(values) / len(values) / 100 for pid, values in by_pid.items()}
