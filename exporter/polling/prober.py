"""Retries failed GPUs in a process of their own, so that the others keep their interval."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable

from exporter.backends import BACKENDS
from exporter.backends.base import Settings
from exporter.polling import messages as m
from exporter.polling.child import Child, Unkillable
from exporter.polling.schedule import Alarm, Backoff

_SECOND_READ_AFTER = 0.15
"""Some driver calls are first made at a GPU's second poll."""


class Prober:
    """Runs one probe at a time, for the GPU that has waited longest."""

    def __init__(self, unkillable: Unkillable, stop: Alarm, on_result: Callable[[], None]) -> None:
        self._unkillable = unkillable
        self._stop = stop
        self._on_result = on_result
        self._lock = threading.Lock()
        self._due: dict[int, float] = {}
        self._backoff: dict[int, Backoff] = defaultdict(lambda: Backoff(1.0))
        self._passed: set[int] = set()
        self._driver_failed = False
        self._thread: threading.Thread | None = None

    def watch(self, settings: Settings, failing: Iterable[int]) -> None:
        """Set the GPUs that need probing."""
        now = time.monotonic()
        with self._lock:
            before = self._due
            self._due = {
                index: before.get(index) or now + self._backoff[index].failed(now)
                for index in failing
            }
            for index in before.keys() - self._due.keys():
                self._backoff[index].succeeded(now)
            self._passed &= self._due.keys()
            if self._due and self._thread is None:
                self._thread = threading.Thread(
                    target=self._run, args=(settings,), name="prober", daemon=True
                )
                self._thread.start()

    def take_results(self) -> tuple[set[int], bool]:
        """Return the GPUs that a new process could read, and whether one found no driver."""
        with self._lock:
            results = self._passed, self._driver_failed
            self._passed, self._driver_failed = set(), False
            return results

    def join(self, seconds: float) -> None:
        if thread := self._thread:
            thread.join(seconds)

    def _run(self, settings: Settings) -> None:
        vendor = BACKENDS[settings.backend].vendor
        while True:
            with self._lock:
                if not self._due or self._stop.wait(0):
                    self._thread = None
                    return
                ready = [
                    (due, index)
                    for index, due in self._due.items()
                    if due <= time.monotonic() and not self._unkillable.count((vendor, index))
                ]
            if not ready or self._unkillable.count((vendor, None)):
                self._stop.wait(0.25)
                continue
            index, started = min(ready)[1], time.monotonic()
            passed = self._probe(settings, index)
            with self._lock:
                if index in self._due:
                    self._due[index] = started + self._backoff[index].failed(started)
                    if passed:
                        self._passed.add(index)
                    self._driver_failed |= passed is None
            if passed is not False:
                self._on_result()

    def _probe(self, settings: Settings, index: int) -> bool | None:
        """Tell whether the GPU is well or gone. None if the driver itself failed."""
        try:
            child = Child(settings, self._unkillable)
        except OSError:
            return False
        try:
            for pause in (_SECOND_READ_AFTER, 0):
                outcome = child.poll(m.Request(only=index), self._stop)
                if outcome is None or outcome.blamed is not None or outcome.down:
                    return False
                if outcome.done is None:
                    return None
                self._stop.wait(pause)
            return True
        finally:
            child.kill()
