"""Keeps one vendor's GPUs polled, whatever its driver does."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence
from typing import Protocol

from exporter.backends import BACKENDS, presence
from exporter.backends.base import Settings
from exporter.logs import Problems, fields, log
from exporter.model.readings import Fault, Identity, Poll
from exporter.polling import messages as m
from exporter.polling.child import Child, Outcome, Unkillable
from exporter.polling.prober import Prober
from exporter.polling.roster import Roster
from exporter.polling.schedule import Alarm, Backoff, next_slot

_MOST_STUCK_IN_THE_DRIVER = 2
_RESUME_SECONDS = 2.0
_HEARTBEAT_SECONDS = 5.0


class Sink(Protocol):
    def polled(self, poll: Poll) -> None: ...

    def xid(self, vendor: str, gpu: Identity, code: int, timestamp: float) -> None: ...


class Supervisor:
    def __init__(
        self,
        candidates: Sequence[Settings],
        sink: Sink,
        unkillable: Unkillable,
        known: tuple[Identity, ...] = (),
        optional: bool = False,
    ) -> None:
        """Use the first candidate that works. An `optional` vendor may be missing from the node."""
        self.vendor = BACKENDS[candidates[0].backend].vendor
        self._candidates = candidates
        self._sink = sink
        self._unkillable = unkillable
        self._stop, self._wake = Alarm(), Alarm()
        self._prober = Prober(unkillable, self._stop, self._wake.ring)
        self._roster = Roster(known, candidates[0].selection)
        self._problems = Problems()
        self._search_log = Problems(logging.INFO if optional else logging.WARNING)
        self._backoff = Backoff(0.0)
        self._chosen: Settings | None = None
        self._child: Child | None = None
        self._quarantined: dict[int, Fault] = {}
        self._erring: set[int] = set()
        self._restarts = 0
        self._beat = time.monotonic()
        self._thread = threading.Thread(target=self._run, name=self.vendor, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def poll_now(self) -> None:
        self._wake.ring()

    def stop(self) -> None:
        self._stop.ring()
        self._wake.ring()

    def join(self, deadline: float) -> None:
        self._thread.join(max(deadline - time.monotonic(), 0))
        self._prober.join(max(deadline - time.monotonic(), 0))

    @property
    def is_turning(self) -> bool:
        # A poll may wait out one timeout for each GPU that a tool is asked about.
        longest = max(settings.timeout for settings in self._candidates)
        return self._thread.is_alive() and time.monotonic() - self._beat < 60 + 40 * longest

    def _run(self) -> None:
        origin = None
        try:
            while not self._stop.wait(0):
                self._wake.clear()
                started = time.monotonic()
                outcome = self._poll() if self._chosen else self._search()
                if self._stop.wait(0):
                    return
                now = time.monotonic()
                if self._chosen and outcome:
                    self._report(self._chosen, outcome, started)
                if self._chosen and outcome and outcome.done:
                    self._backoff.succeeded(now)
                    origin = origin or now
                    self._rest(next_slot(origin, self._chosen.interval, time.monotonic()))
                elif outcome is None or outcome.blamed is None:
                    self._rest(started + self._backoff.failed(now))
        except Exception:
            log.exception("the poll loop failed", extra=fields(vendor=self.vendor))
        finally:
            self._drop_child()

    def _rest(self, until: float) -> None:
        while (now := time.monotonic()) < until and not self._wake.wait(0):
            self._beat = now
            step = min(until, now + _HEARTBEAT_SECONDS)
            if self._child is None:
                self._wake.wait(step - now)
                continue
            self._child.idle(step, self._wake)
            if time.monotonic() < step:
                return

    def _search(self) -> Outcome | None:
        """Find the first backend that lists GPUs, and return its first poll."""
        faults: dict[str, Fault] = {}
        for settings in self._candidates:
            if outcome := self._try(settings, faults):
                self._chosen, outcome = self._reconsider(settings, outcome, faults)
                self._log_search(faults, found=True)
                log.info("using backend", extra=fields(backend=self._chosen.backend))
                return outcome
        self._report_search(faults)
        return None

    def _reconsider(
        self, working: Settings, outcome: Outcome, faults: dict[str, Fault]
    ) -> tuple[Settings, Outcome]:
        """A driver that was being installed may have come up since the first choice failed."""
        best = self._candidates[0]
        if working is best or faults[best.backend].reason == "timeout":
            return working, outcome
        fallback, self._child = self._child, None
        retried = self._try(best, faults)
        if retried is None:
            self._child = fallback
            return working, outcome
        if fallback:
            fallback.kill()
        del faults[best.backend]
        return best, retried

    def _try(self, settings: Settings, faults: dict[str, Fault]) -> Outcome | None:
        if missing := presence.missing(settings):
            faults[settings.backend] = Fault("unavailable", missing)
            return None
        outcome = self._ask(settings, faults)
        if outcome and outcome.listed is not None and (outcome.done or outcome.blamed is not None):
            return outcome
        self._drop_child()
        changed = Fault("unavailable", "its GPUs changed")
        faults[settings.backend] = (outcome and outcome.fault) or changed
        return None

    def _log_search(self, faults: dict[str, Fault], found: bool = False) -> None:
        if not self._stop.wait(0):
            named = {
                name: Fault(fault.reason, f"{name} does not work: {fault.message}")
                for name, fault in faults.items()
            }
            self._search_log.update(named, complete=found)

    def _report_search(self, faults: dict[str, Fault]) -> None:
        self._log_search(faults)
        if not self._stop.wait(0):
            self._sink.polled(Poll(vendor=self.vendor, gpus=self._roster.gpus, failures=faults))

    def _poll(self) -> Outcome | None:
        assert self._chosen
        passed, driver_failed = self._prober.take_results()
        # A new process reads what ours cannot, or finds no driver: ours has stale handles.
        nothing_read = len(self._erring) + len(self._quarantined) >= len(self._roster.gpus)
        if passed & self._erring or (driver_failed and nothing_read):
            self._drop_child()
        for index in passed:
            self._quarantined.pop(index, None)
        self._restarts += self._child is None
        return self._ask(self._chosen, {})

    def _ask(self, settings: Settings, earlier: dict[str, Fault]) -> Outcome | None:
        def on_slow(fault: Fault) -> None:
            if self._chosen:
                self._report(settings, Outcome(fault=fault), time.monotonic(), final=False)
            else:
                self._report_search({**earlier, settings.backend: fault})

        self._beat = time.monotonic()
        if self._child is None:
            if self._unkillable.count((self.vendor, None)) >= _MOST_STUCK_IN_THE_DRIVER:
                return Outcome(fault=Fault("timeout", "killed workers are stuck in the driver"))
            try:
                self._child = Child(settings, self._unkillable, self._on_xid)
            except OSError as error:
                return Outcome(fault=Fault("failed", f"cannot start a worker: {error}"))
        return self._child.poll(m.Request(frozenset(self._quarantined)), self._stop, on_slow)

    def _on_xid(self, gpu: Identity, event: m.Xid) -> None:
        self._sink.xid(self.vendor, gpu, event.code, event.timestamp)

    def _drop_child(self) -> None:
        if self._child:
            self._child.kill()
            self._child = None

    def _report(
        self, settings: Settings, outcome: Outcome, started: float, final: bool = True
    ) -> None:
        failure = outcome.fault if outcome.blamed is None else None
        if outcome.blamed is not None and outcome.fault:
            outcome.down[outcome.blamed] = outcome.fault
        # A GPU that costs a timeout or a worker is left out. One that only errs is cheap to ask.
        for index, fault in outcome.down.items():
            if fault.reason in ("timeout", "crash"):
                self._quarantined[index] = fault
        if outcome.listed is not None:
            listed = set(outcome.listed) - outcome.unselected
            self._quarantined = {i: f for i, f in self._quarantined.items() if i in listed}
        if outcome.done or failure:
            self._erring = outcome.down.keys() - self._quarantined.keys()
        readings, down = self._roster.update(outcome, outcome.down | self._quarantined)

        problems = dict(outcome.done.problems) if outcome.done else {}
        gpus = self._roster.gpus
        name = settings.backend
        if failure:
            problems[name] = Fault(failure.reason, f"{name}: {failure.message}")
        for gpu in gpus:
            if not failure and (cause := down.get(gpu.uuid)):
                message = f"GPU {gpu.index} ({gpu.uuid}) is down: {cause.message}"
                problems[f"GPU {gpu.index}"] = Fault(cause.reason, message)
        self._problems.update(problems, complete=outcome.done is not None)
        if not failure and len(gpus) > 1 and len(down) == len(gpus):
            failure = Fault("failed", f"all {len(gpus)} GPUs are down")
        # A slow driver stretches the interval: a reading waits for its poll's end, then the next's.
        period = max(settings.interval, 2 * (time.monotonic() - started) if outcome.done else 0)
        self._sink.polled(
            Poll(
                vendor=self.vendor,
                backend=name,
                gpus=gpus,
                readings=readings,
                down=down,
                failures={name: failure} if failure else {},
                complete=outcome.done is not None,
                started=started,
                valid_for=settings.timeout + _RESUME_SECONDS + period,
                reasons=tuple(problem.reason for problem in problems.values()),
                restarts=self._restarts,
                unplaced=outcome.done.unplaced if outcome.done else (),
                ownership=outcome.done.ownership if outcome.done else None,
            )
        )
        self._restarts = 0
        if final and outcome.done is None:
            self._drop_child()
        # Each call of a tool is a new process already, so its errors need no probe.
        probe_errors = outcome.listed is not None and not BACKENDS[name].runs_tool
        self._prober.watch(settings, {*self._quarantined, *(self._erring if probe_errors else ())})
