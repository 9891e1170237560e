"""Asks a scheduler from a thread of its own, so that no poll ever waits for one."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from exporter.logs import Problems
from exporter.model.ownership import Allocation, SlurmJob
from exporter.model.readings import Fault
from exporter.polling.schedule import Alarm, next_slot
from exporter.text import one_line

_DROP_AFTER_SECONDS = 30.0
_SLOW_SECONDS = 5.0


class Grants(NamedTuple):
    allocations: tuple[Allocation, ...] = ()
    jobs: tuple[SlurmJob, ...] = ()


class SourceError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def unreadable(error: OSError) -> SourceError:
    reason = "denied" if isinstance(error, PermissionError) else "unavailable"
    return SourceError(reason, f"{error.filename}: {error.strerror}")


class Source:
    def __init__(
        self,
        name: str,
        period: float,
        fetch: Callable[[], Grants],
        on_error: Callable[[str, str], None],
        optional: bool = False,
    ) -> None:
        """An `optional` source may be missing, which is no error until it has answered once."""
        self.name = name
        self.tried = threading.Event()
        self._period = period
        self._fetch = fetch
        self._on_error = on_error
        self._optional = optional
        self._answer: tuple[float, Grants] | None = None
        self._failed = False
        self._stop = Alarm()
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def stop(self) -> None:
        self._stop.ring()

    def answer(self, now: float) -> tuple[float | None, Grants]:
        """The last answer and when it was asked for, unless it is too old."""
        answer = self._answer
        return answer if answer and now - answer[0] < _DROP_AFTER_SECONDS else (None, Grants())

    def is_up(self, now: float) -> bool:
        answer = self._answer
        return bool(answer and not self._failed and now - answer[0] < self._period + _SLOW_SECONDS)

    def _run(self) -> None:
        errors, absence = Problems(), Problems(logging.INFO)
        origin = time.monotonic()
        while not self._stop.wait(0):
            asked = time.monotonic()
            faults = {}
            try:
                self._answer = asked, self._fetch()
            except Exception as error:
                reason = error.reason if isinstance(error, SourceError) else "failed"
                cause = one_line(str(error) or type(error).__name__)
                faults[self.name] = Fault(reason, f"{self.name} gives no allocations: {cause}")
            self._failed = bool(faults)
            fault = faults.get(self.name)
            if fault and fault.reason == "unavailable" and self._optional and not self._answer:
                absence.update(faults)
            else:
                absence.update({})
                errors.update(faults)
                if fault:
                    self._on_error(self.name, fault.reason)
            self.tried.set()
            now = time.monotonic()
            self._stop.wait(next_slot(origin, self._period, now) - now)
