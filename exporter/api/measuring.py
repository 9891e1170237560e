"""Samples the GPUs while a block of code runs."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from exporter.api.once import Choice, config_from, first_snapshot, longest_timeout
from exporter.api.tree import TREE, TreeOwners
from exporter.config import Config
from exporter.config.schema import with_value
from exporter.model.readings import Poll
from exporter.model.snapshot import Gpu, Snapshot
from exporter.monitor import Monitor

_Number = TypeVar("_Number", int, float)


class MeasureError(RuntimeError):
    """A GPU or its driver failed during a measurement, so the figures have a gap."""


class Sample(NamedTuple):
    """One GPU at one moment. The values are the whole GPU's, also with `pid`."""

    time_seconds: float
    """Since the first sample."""
    gpu: int
    utilization_ratio: float | None
    memory_used_bytes: int | None
    power_watts: float | None


@dataclass
class Usage:
    """None is unknown."""

    energy_joules: float | None = None
    busy_seconds: float | None = None
    utilization_mean_ratio: float | None = None
    memory_peak_bytes: int | None = None


@dataclass
class GpuUsage(Usage):
    index: int = 0
    uuid: str = ""
    model: str = ""
    whole: Usage = field(default_factory=Usage)
    """The whole GPU's, where the other figures are one process tree's share."""


@dataclass
class Measurement(Usage):
    """Totals over all GPUs. `samples` grows as the block runs; the rest is set when it ends."""

    duration_seconds: float = 0.0
    gpus: list[GpuUsage] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list, repr=False)
    error: str | None = None
    """Why there are no GPUs, or what failed."""


def _total(values: Iterable[_Number | None]) -> _Number | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _higher(one: int | None, other: int | None) -> int | None:
    return max((value for value in (one, other) if value is not None), default=None)


class Recorder:
    def __init__(self, config: Config, pid: int | None, keep_samples: bool = True) -> None:
        self.result = Measurement()
        self.failure: str | None = None
        for key, value in (("workloads.enabled", True), ("workloads.keep_ended", float("inf"))):
            config = with_value(config, key, value)
        self._config = with_value(config, "processes.enabled", False)
        self._by_tree = pid is not None
        self._keep_samples = keep_samples
        owners = TreeOwners(config.paths, pid)
        self._monitor = Monitor(self._config, owners=lambda errors: owners, usage_only=True)
        self._monitor.books.subscribe(self._take)
        self._recording = False
        self._started = 0.0
        self._origin: float | None = None
        self._spans: dict[str, tuple[float, float]] = {}
        self._peaks: dict[tuple[str, bool], int | None] = {}  # by UUID, and whether the tree's

    def start(self) -> None:
        try:
            snapshot = first_snapshot(self._monitor, self._config)
        except BaseException:
            self._monitor.stop()
            raise
        self.result.error = snapshot.error
        self._recording = bool(snapshot.gpus)
        self._started = time.monotonic()
        if not self._recording:
            self._monitor.stop()

    def _take(self, poll: Poll) -> None:
        snapshot = self._monitor.snapshot()
        for gpu in snapshot.gpus:
            if reading := poll.readings.get(gpu.uuid):
                self._note(gpu, reading.time)
            elif gpu.error and gpu.uuid in self._spans and not self.failure:
                self.failure = f"GPU {gpu.index} went down: {gpu.error}"
        watched = [gpu for gpu in snapshot.gpus if gpu.uuid in self._spans]
        memory = _total(self._memory(gpu, self._by_tree) for gpu in watched)
        self.result.memory_peak_bytes = _higher(self.result.memory_peak_bytes, memory)

    def _note(self, gpu: Gpu, read_at: float) -> None:
        self._origin = self._origin or read_at
        self._spans[gpu.uuid] = self._spans.get(gpu.uuid, (read_at,))[0], read_at
        for tree in {False, self._by_tree}:
            key = gpu.uuid, tree
            self._peaks[key] = _higher(self._peaks.get(key), self._memory(gpu, tree))
        if self._keep_samples:
            values = gpu.utilization_ratio, gpu.memory_used_bytes, gpu.power_watts
            self.result.samples.append(Sample(read_at - self._origin, gpu.index, *values))

    @staticmethod
    def _memory(gpu: Gpu, of_tree: bool) -> int | None:
        if not of_tree:
            return gpu.memory_used_bytes
        own = [w.memory_used_bytes for w in gpu.workloads if w.user == TREE.user and w.active]
        return _total(own) if own or gpu.process_count is None else 0

    def finish(self) -> None:
        ended = time.monotonic()
        try:
            if self._recording and not self._monitor.refresh(longest_timeout(self._config) + 1):
                self.failure = self.failure or "the last sample did not come in time"
        finally:
            self._monitor.stop()
        self.result.duration_seconds = ended - self._started
        self.result.error = self.failure or self.result.error
        self._sum_up(self._monitor.snapshot())

    def _sum_up(self, snapshot: Snapshot) -> None:
        result = self.result
        result.gpus = [self._usage(gpu) for gpu in snapshot.gpus if gpu.uuid in self._spans]
        result.energy_joules = _total(gpu.energy_joules for gpu in result.gpus)
        result.busy_seconds = _total(gpu.busy_seconds for gpu in result.gpus)
        means = [m for gpu in result.gpus if (m := gpu.utilization_mean_ratio) is not None]
        result.utilization_mean_ratio = sum(means) / len(means) if means else None
        for gpu in snapshot.gpus:
            if gpu.uuid not in self._spans and not result.error:
                result.error = f"GPU {gpu.index} is left out: {gpu.error or 'it was not reached'}"

    def _usage(self, gpu: Gpu) -> GpuUsage:
        first, last = self._spans[gpu.uuid]

        def usage(joules: float | None, busy: float | None, of_tree: bool) -> Usage:
            mean = busy / (last - first) if busy is not None and last > first else None
            return Usage(joules, busy, mean, self._peaks[gpu.uuid, of_tree])

        own = whole = usage(gpu.energy_joules, gpu.busy_seconds, of_tree=False)
        if self._by_tree:
            accounts = [w for w in gpu.workloads if w.user == TREE.user]
            # Where the processes are known and the tree had none, its share is nothing.
            nothing = 0.0 if not accounts and gpu.processes_ended is not None else None
            joules = _total([nothing, *(w.energy_joules for w in accounts)])
            busy = _total([nothing, *(w.busy_seconds for w in accounts)])
            own = usage(joules, busy, of_tree=True)
        return GpuUsage(**vars(own), index=gpu.index, uuid=gpu.uuid, model=gpu.model, whole=whole)


@contextmanager
def measure(
    period: float = 0.05,
    *,
    pid: int | None = None,
    backend: Choice = None,
    gpus: Choice = None,
    timeout: float | None = None,
) -> Iterator[Measurement]:
    """Sample the GPUs every `period` seconds, at least 0.05, until the block ends.

    With `pid`, the totals are the share of that process and its descendants. If a GPU fails on
    the way, MeasureError is raised on leaving the block, unless the block raised its own error.
    Without a GPU the figures are None, and `error` says why.
    """
    config = config_from(interval=period, backend=backend, gpus=gpus, timeout=timeout)
    recorder = Recorder(config, pid)
    recorder.start()
    try:
        yield recorder.result
    finally:
        recorder.finish()
    if recorder.failure:
        raise MeasureError(recorder.failure)
