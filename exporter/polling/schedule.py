"""When to poll, and when to try again."""

from __future__ import annotations

import math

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
