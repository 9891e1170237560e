"""Counters that only grow, and peaks, made from readings that may reset, wrap or go missing."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from exporter.model.ranges import MAX_WATTS
from exporter.model.readings import Reading


class EnergyStep(NamedTuple):
    joules: float = 0.0
    """Used in this step, and so open to attribution."""
    impossible: bool = False


class Energy:
    """Follows the driver's counter where there is one, and integrates power elsewhere."""

    def __init__(self) -> None:
        self.total: float | None = None
        self._baseline: tuple[float, float] | None = None  # the counter, and when it was read
        self._baseline_is_fresh = False
        self._watts: float | None = None

    def advance(self, reading: Reading, elapsed: float | None) -> EnergyStep:
        """`elapsed` is None after a gap. Energy used over a gap goes to the total alone."""
        counter, watts = _draw(reading)
        integrated = None
        if elapsed is not None and watts is not None:
            integrated = (watts + (watts if self._watts is None else self._watts)) / 2 * elapsed
        joules, in_step, impossible = integrated, True, False
        if counter is not None and self._baseline is not None:
            before, then = self._baseline
            was_reset = counter < before
            rise = counter if was_reset else counter - before
            if rise > MAX_WATTS * (reading.time - then + 1):
                impossible = not was_reset
            elif not was_reset or integrated is None:
                joules, in_step = rise, elapsed is not None and self._baseline_is_fresh
        if counter is not None:
            self._baseline = counter, reading.time
        elif integrated is not None:
            self._baseline = None  # the counter's next rise would count this step again
        self._baseline_is_fresh, self._watts = counter is not None, watts
        if counter is not None or watts is not None:
            self.total = (self.total or 0.0) + (joules or 0.0)
        return EnergyStep((joules or 0.0) if in_step else 0.0, impossible)


def _draw(reading: Reading) -> tuple[float | None, float | None]:
    """The energy counter and the power. A partition gets an equal part of its board's."""
    board = reading.partition
    if board is None:
        return reading.driver_energy_joules, reading.power_watts
    joules, watts = board.board_energy_joules, board.board_power_watts
    return (
        None if joules is None else joules / board.count,
        None if watts is None else watts / board.count,
    )


class ContinuedCounters:
    """Continues a driver's counters across resets and wraps."""

    def __init__(self, may_be_32_bit: bool = False) -> None:
        self._may_be_32_bit = may_be_32_bit
        self._raw: dict[object, int] = {}
        self._totals: dict[object, int] = {}

    def advance(self, key: object, raw: int, continuous: bool) -> int:
        before = self._raw.get(key, 0)
        rise = raw - before
        if rise < 0:
            if before >= 1 << 63:
                rise += 1 << 64
            elif self._may_be_32_bit and continuous and before < 1 << 32:
                rise += 1 << 32
            else:
                rise = raw
        self._raw[key] = raw
        total = self._totals[key] = self._totals.get(key, 0) + rise
        return total

    def advance_all(
        self, raws: dict[str, int], continuous: bool, scope: str = ""
    ) -> dict[str, int]:
        return {key: self.advance((scope, key), raw, continuous) for key, raw in raws.items()}


class ThrottledTime:
    """Seconds by reason, from the driver's counter, else from the flag at each poll."""

    def __init__(self) -> None:
        self.totals: dict[str, float] = {}
        self._raw: dict[str, float] = {}

    def advance(self, reading: Reading, elapsed: float | None) -> None:
        counters = reading.throttled_seconds
        for reason in {**reading.throttled, **counters}:
            if reason in counters:
                raw = counters[reason]
                rise = max(raw - self._raw.get(reason, raw), 0.0)
                self._raw[reason] = raw
            else:
                self._raw.pop(reason, None)
                rise = (elapsed or 0.0) * reading.throttled[reason]
            self.totals[reason] = self.totals.get(reason, 0.0) + rise


class Peak:
    """The highest value in a trailing window."""

    def __init__(self) -> None:
        self._candidates: deque[tuple[float, float]] = deque()  # in time order, values falling

    def add(self, time: float, window: float, *values: float | None) -> float | None:
        """Return the peak. Without a present value it is unknown."""
        known = [value for value in values if value is not None]
        candidates = self._candidates
        while candidates and candidates[0][0] < time - window:
            candidates.popleft()
        if not known:
            return None
        highest = max(known)
        while candidates and candidates[-1][1] <= highest:
            candidates.pop()
        candidates.append((time, highest))
        return candidates[0][1]
