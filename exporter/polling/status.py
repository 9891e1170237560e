"""The health of the backends, and the count of errors."""

from __future__ import annotations

from msgspec.structs import replace

from exporter.backends import BACKENDS
from exporter.model.readings import Fault, Poll
from exporter.model.snapshot import BackendStatus


class Status:
    def __init__(self) -> None:
        self.errors: dict[str, dict[str, int]] = {}
        self._backends: dict[str, BackendStatus] = {}
        self._passed_over: dict[str, Fault] = {}
        self._auto = False

    def configure(self, setting: tuple[str, ...], names: set[str]) -> None:
        self._auto = "auto" in setting
        self._backends = {name: b for name, b in self._backends.items() if name in names}
        self._passed_over = {}

    def count(self, source: str, reason: str) -> None:
        by_reason = self.errors.setdefault(source, {})
        by_reason[reason] = by_reason.get(reason, 0) + 1

    def record(self, poll: Poll, now: float, wall: float) -> None:
        if not poll.backend:
            self._record_search(poll.failures)
            return
        for name in list(self._backends):
            if name != poll.backend and BACKENDS[name].vendor == poll.vendor:
                del self._backends[name]
        status = self._backends.get(poll.backend) or BackendStatus(poll.backend)
        status = replace(
            status,
            polls=status.polls + 1,
            poll_duration_seconds=now - poll.started,
            worker_restarts=status.worker_restarts + poll.restarts,
        )
        if failure := poll.failures.get(poll.backend):
            status = replace(status, up=False, error=failure.message)
        elif poll.complete or poll.readings:
            status = replace(status, up=True, error=None, last_poll_timestamp_seconds=wall)
        self._backends[poll.backend] = status
        for reason in poll.reasons:
            self.count(poll.backend, reason)

    def _record_search(self, failures: dict[str, Fault]) -> None:
        """Under `auto`, a vendor that the node does not have is no error."""
        for name, fault in failures.items():
            if self._auto and name not in self._backends:
                self._passed_over[name] = fault
                continue
            status = self._backends.get(name) or BackendStatus(name)
            self._backends[name] = replace(status, up=False, error=fault.message)
            self.count(name, fault.reason)

    def release(self) -> None:
        self._backends = {n: replace(b, up=None, error=None) for n, b in self._backends.items()}

    @property
    def any_up(self) -> bool:
        return any(status.up for status in self._backends.values())

    def backends(self, released: bool) -> tuple[BackendStatus, ...]:
        if self._backends or not self._auto or released:
            return tuple(self._backends.values())
        causes = [
            f"{n}: {self._passed_over[n].message}" for n in BACKENDS if n in self._passed_over
        ]
        return (BackendStatus("auto", False, "; ".join(causes) or "not tried yet"),)
