"""When to poll, when to try again, and how to wait."""

from __future__ import annotations

import contextlib
import math
import os
import select
from collections.abc import Callable

_LONGEST_DELAY = 15.0
_STABLE_SECONDS = 30.0


def next_slot(origin: float, interval: float, now: float) -> float:
    """The first point of the grid after `now`: a late poll skips slots, and nothing drifts."""
    return origin + (math.floor((now - origin) / interval) + 1) * interval


class Backoff:
    """Delays that double from `first` up to 15 s, and start over after a stable half minute."""

    def __init__(self, first: float) -> None:
        self._first = first
        self._delay = first
        self._working_since: float | None = None

    def succeeded(self, now: float) -> None:
        if self._working_since is None:
            self._working_since = now

    def failed(self, now: float) -> float:
        if self._working_since is not None and now - self._working_since > _STABLE_SECONDS:
            self._delay = self._first
        self._working_since = None
        delay, self._delay = self._delay, min(max(self._delay * 2, 0.5), _LONGEST_DELAY)
        return delay


class Alarm:
    """An event that can be waited for beside a pipe, and that no jump of the wall clock delays."""

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)

    def ring(self) -> None:
        os.eventfd_write(self.fd, 1)

    def clear(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.eventfd_read(self.fd)

    def wait(self, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self.fd, select.POLLIN)
        return bool(poller.poll(max(seconds, 0) * 1000))

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.fd)
