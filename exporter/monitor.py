"""Joins polls, owners and the ledger into snapshots. The daemon and every command run on this."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from exporter import selection
from exporter.backends import BACKENDS, chains
from exporter.backends.base import Settings
from exporter.backends.presence import PciBus
from exporter.config import Config
from exporter.ledger import Ledger, Rules
from exporter.logs import Problems
from exporter.model.ownership import Ownership
from exporter.model.readings import Fault, Identity, Poll
from exporter.model.snapshot import BackendStatus, Snapshot
from exporter.owners import HostOwners
from exporter.polling.child import Unkillable
from exporter.polling.status import Status
from exporter.polling.supervisor import Supervisor

_STOP_SECONDS = 1.0


class Owners(Protocol):
    def ownership(self, vendor: str, pids: Iterable[int], complete: bool) -> Ownership: ...

    def wait_for_schedulers(self, seconds: float) -> None: ...

    def stop(self) -> None: ...


def backend_settings(config: Config, usage_only: bool = False) -> dict[str, tuple[Settings, ...]]:
    """The backends to try, by vendor."""
    tools = {"nvidia-smi": config.paths.nvidia_smi, "rocm-smi": config.paths.rocm_smi}
    return {
        vendor: tuple(
            Settings(
                backend=name,
                interval=config.interval or BACKENDS[name].interval,
                timeout=config.timeout or BACKENDS[name].timeout,
                procfs=config.paths.procfs,
                sysfs=config.paths.sysfs,
                tool=tools.get(name, ""),
                selection=selection.resolve(config.gpus, vendor, os.environ),
                enable_accounting=config.processes.enable_accounting,
                usage_only=usage_only,
                seed=config.simulated.seed,
            )
            for name in names
        )
        for vendor, names in chains(config.backend).items()
    }


def _rules(config: Config) -> Rules:
    return Rules(
        processes=config.processes.enabled,
        workloads=config.workloads.enabled,
        keep_ended_processes=config.processes.keep_ended,
        keep_ended_workloads=config.workloads.keep_ended,
        peak_window=config.peaks.window,
    )


class Monitor:
    """`start`, `stop`, `release` and `reconfigure` are for one thread. The rest is for any."""

    def __init__(
        self,
        config: Config,
        *,
        owners: Owners | None = None,
        usage_only: bool = False,
        on_poll: Callable[[Poll], None] | None = None,
    ) -> None:
        self._config = config
        self._usage_only = usage_only
        self._on_poll = on_poll
        self._changed = threading.Condition()
        self._ledger = Ledger(_rules(config))
        self._status = Status()
        self._owners = owners or self._host_owners(config)
        self._sources_up: dict[str, bool] = {}
        self._bus = PciBus(config.paths.sysfs)
        self._pci_devices: dict[str, int] = {}
        self._unkillable = Unkillable()
        self._supervisors: list[Supervisor] = []
        self._tried: set[str] = set()
        self._finished: dict[str, float] = {}  # by vendor: when its last whole poll began
        self._problems = Problems()
        self._ready = False
        self._released = False
        self._reload_ok = True
        self._last_worked = time.monotonic()
        self._snapshot: Snapshot | None = None
        self._snapshot_expires = 0.0

    def _host_owners(self, config: Config) -> HostOwners:
        schedulers = config.workloads.enabled and config.backend != ("simulated",)
        return HostOwners(config.paths, schedulers, self._count_error)

    def start(self, wait_for_schedulers: float = 0.0) -> None:
        """Take the driver, unless it is taken."""
        if self._supervisors:
            return
        self._owners.wait_for_schedulers(wait_for_schedulers)
        candidates = backend_settings(self._config, self._usage_only)
        auto = "auto" in self._config.backend
        on_bus = self._bus.counts()
        with self._changed:
            self._ledger.keep_vendors(candidates)
            names = {settings.backend for chain in candidates.values() for settings in chain}
            self._status.configure(self._config.backend, names)
            self._released, self._snapshot, self._last_worked = False, None, time.monotonic()
            self._tried, self._finished = set(), {}
            self._supervisors = [
                Supervisor(
                    chain,
                    self,
                    self._unkillable,
                    self._ledger.identities(vendor),
                    optional=auto and vendor not in on_bus,
                )
                for vendor, chain in candidates.items()
            ]
            for supervisor in self._supervisors:
                supervisor.start()

    def _stop_polling(self) -> None:
        with self._changed:
            supervisors, self._supervisors = self._supervisors, []
        for supervisor in supervisors:
            supervisor.stop()
        deadline = time.monotonic() + _STOP_SECONDS
        for supervisor in supervisors:
            supervisor.join(deadline)

    def stop(self) -> None:
        self._owners.stop()
        self._stop_polling()

    def release(self) -> None:
        """Let go of the driver until the next `start`."""
        self._stop_polling()
        with self._changed:
            self._ledger.release()
            self._status.release()
            self._released, self._snapshot = True, None

    def reconfigure(self, config: Config) -> None:
        """Switch to a new config, and keep the books."""
        before = self._config
        if (config.paths, config.workloads.enabled, config.backend) != (
            before.paths,
            before.workloads.enabled,
            before.backend,
        ):
            owners = self._host_owners(config)
            owners.wait_for_schedulers(0.5)
            self._owners, owners_before = owners, self._owners
            owners_before.stop()
            self._bus = PciBus(config.paths.sysfs)
        with self._changed:
            self._config = config
            self._ledger.rules = _rules(config)
            self._snapshot = None
        if not self._released and backend_settings(config) != backend_settings(before):
            self._stop_polling()
            self.start()

    def record_reload(self, succeeded: bool) -> None:
        with self._changed:
            self._reload_ok, self._snapshot = succeeded, None

    def polled(self, poll: Poll) -> None:
        ownership = poll.ownership or Ownership()
        if poll.vendor != "simulated":
            lists = (
                poll.unplaced,
                *(reading.processes or () for reading in poll.readings.values()),
            )
            pids = {process.pid for processes in lists for process in processes}
            ownership = self._owners.ownership(poll.vendor, pids, poll.complete)
            self._pci_devices = self._bus.counts()
        with self._changed:
            if not self._supervisors:
                return
            now, wall = time.monotonic(), time.time()
            if self._status.any_up:
                self._last_worked = now
            jumps = self._ledger.record(poll, ownership, now, wall)
            self._status.record(poll, time.monotonic(), wall)
            self._sources_up, self._snapshot = ownership.sources_up, None
            self._tried.add(poll.vendor)
            if poll.complete or poll.failures:
                self._finished[poll.vendor] = poll.started or now
            all_tried = len(self._tried) == len(self._supervisors)
            self._ready |= all_tried
            self._log(poll.backend, jumps, all_tried)
            if self._on_poll:
                self._on_poll(poll)
            self._changed.notify_all()

    def _log(self, backend: str, jumps: list[Identity], all_tried: bool) -> None:
        faults = {}
        for gpu in jumps:
            self._status.count(backend, "impossible")
            message = f"GPU {gpu.index} energy: dropped an impossible jump of the driver's counter"
            faults[f"GPU {gpu.index} energy"] = Fault("impossible", message)
        if all_tried and [status.name for status in self._status.backends(False)] == ["auto"]:
            message = "no backend works, so there are no GPU metrics; see gpu-exporter doctor"
            faults["auto"] = Fault("unavailable", message)
        self._problems.update(faults)

    def xid(self, vendor: str, gpu: Identity, code: int, timestamp: float) -> None:
        with self._changed:
            self._ledger.xid(vendor, gpu, code, timestamp)
            self._snapshot = None

    def _count_error(self, source: str, reason: str) -> None:
        with self._changed:
            self._status.count(source, reason)

    def refresh(self, seconds: float, since: float | None = None) -> bool:
        """Wait for a whole poll begun after `since`; by default ask for one. False if none came."""
        with self._changed:
            polling = list(self._supervisors)
            if since is None:
                since = time.monotonic()
                polling = [s for s in polling if self._ledger.identities(s.vendor)]
                for supervisor in polling:
                    supervisor.poll_now()
            return self._changed.wait_for(
                lambda: all(self._finished.get(s.vendor, -1) >= since for s in polling), seconds
            )

    def wait_until_tried(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._ready, seconds)

    @property
    def is_ready(self) -> bool:
        return self._ready

    @property
    def is_healthy(self) -> bool:
        return all(supervisor.is_turning for supervisor in self._supervisors)

    def seconds_without_backend(self) -> float:
        with self._changed:
            working = self._released or self._status.any_up
            return 0.0 if working else time.monotonic() - self._last_worked

    def snapshot(self) -> Snapshot:
        """The node now. The same object is returned until something changes or grows stale."""
        with self._changed:
            now = time.monotonic()
            if self._snapshot is None or now >= self._snapshot_expires:
                self._snapshot_expires = self._ledger.withdraw_stale(now)
                gpus = self._ledger.gpus()
                backends = self._status.backends(self._released)
                self._snapshot = Snapshot(
                    timestamp_seconds=time.time(),
                    error=None if gpus else self._why_no_gpus(backends),
                    gpus=gpus,
                    unplaced_processes=self._ledger.unplaced_processes(),
                    slurm_jobs=self._ledger.jobs(),
                    backends=backends,
                    pci_devices=self._pci_devices,
                    owner_source_up=self._sources_up,
                    errors={source: dict(n) for source, n in self._status.errors.items()},
                    driver_released=self._released,
                    config_last_reload_successful=self._reload_ok,
                )
            return self._snapshot

    def _why_no_gpus(self, backends: tuple[BackendStatus, ...]) -> str:
        causes = [
            b.error if b.name == "auto" else f"{b.name}: {b.error}" for b in backends if b.error
        ]
        if causes or not backends:
            return "; ".join(filter(None, causes)) or "no backend has answered yet"
        if self._config.gpus != ("all",):
            return f"no GPU matches gpus: {', '.join(self._config.gpus)}"
        return "the driver lists no GPU"
