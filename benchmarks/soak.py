"""`make soak`: 100,000 processes come and go at the shortest interval, with random faults."""

import contextlib
import errno
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import deque
from pathlib import Path
from statistics import median

import pynvml as nv

from benchmarks.usage import count, memory_mib, print_table
from tests.standin import CRASH, GIB, HANG, slow
from tests.support.host import Host
from tests.support.kubelet import Kubelet
from tests.support.sources import SOURCES, FullHost, sources_down, sources_up

PROCESSES = int(os.environ.get("SOAK_PROCESSES", 100_000))
PER_SECOND = 200
FAULTS = (HANG, CRASH, nv.NVML_ERROR_GPU_IS_LOST, nv.NVML_ERROR_UNKNOWN, slow(30))
SLURM = "0::/system.slice/slurmstepd.scope/job_{}/step_0/user/task_0\n"


class Scraper(threading.Thread):
    """Scrapes steadily, and checks that no energy or time counter falls."""

    def __init__(self, daemon):
        super().__init__(daemon=True)
        self.exporter, self.done = daemon, threading.Event()
        self.rows, self.failures, self.slowest = [], [], 0.0
        self.seen_down, self.may_fail = set(), False

    def run(self):
        counters = {}
        while not self.done.wait(0.5):
            try:
                counters = self._check(counters)
            except Exception as error:
                if not self.may_fail:
                    self.failures.append(repr(error))

    def _check(self, before):
        began = time.monotonic()
        self.exporter.request("/metrics")
        self.slowest = max(self.slowest, time.monotonic() - began)
        scrape = self.exporter.scrape()
        self.seen_down |= sources_down(scrape)
        starts = {
            tuple(s.labels.values()): s.value for s in scrape.all("gpu_workload_start_time_seconds")
        }
        counters = {
            (name, labels := tuple(sample.labels.values()), starts.get(labels)): sample.value
            for name, samples in scrape.by_name.items()
            if name.endswith(("_joules_total", "_seconds_total"))
            for sample in samples
        }
        self.failures += [
            f"{key} fell" for key, value in counters.items() if value < before.get(key, 0)
        ]
        pid, workers = self.exporter.pid, []
        with contextlib.suppress(OSError):  # a worker may end while it is looked at
            workers = [memory_mib(worker, field="Rss") for worker in self.exporter.workers()]
        series = sum(map(len, scrape.by_name.values()))
        own = (
            memory_mib(pid, field="Rss"),
            max(workers, default=0),
            count(pid, "fd"),
            count(pid, "task"),
        )
        self.rows.append((*own, len(workers), series))
        return counters


def strike(dice, full, daemon):
    """Cause one fault of the GPUs, and one of the host."""
    node = full.node
    gpu = dice.choice(node.gpus)
    host_fault = dice.choice([*SOURCES, *SOURCES, "threads", "memory", "config"])
    if host_fault in SOURCES:
        full.strike(host_fault, dice.choice([HANG, errno.EIO]))
    elif host_fault == "threads":
        full.libc.limit_threads(count(daemon.pid, "task") + 2)
    elif host_fault == "memory":
        full.libc.limit_allocations(60_000)
    else:
        full.libc.fail_files(full.host.config_path, HANG)
        daemon.signal(signal.SIGHUP)
    kind = dice.choice(["GPUs"] * 5 + ["field", "energy reset", "worker killed", "driver"])
    if kind == "GPUs":
        for each in dice.sample(node.gpus, dice.choice([1, 1, 2, 5])):
            each.fail(dice.choice(FAULTS))
    elif kind == "field":
        gpu.fail(nv.NVML_ERROR_UNKNOWN, "nvmlDeviceGetPowerUsage")
    elif kind == "energy reset":
        gpu.set_energy(0)
    elif kind == "driver":
        node.fail(nv.NVML_ERROR_LIB_RM_VERSION_MISMATCH)
    else:
        for worker in daemon.workers()[:1]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker, signal.SIGKILL)
    return host_fault, kind


def churn(full, daemon, scraper):
    """Every tenth process starts a new Slurm job. Pids wrap, so they are used again."""
    dice, host, node = random.Random(1), full.host, full.node
    alive, faults = deque(), []
    began = time.monotonic()
    for number in range(PROCESSES):
        gpu, pid = dice.choice(node.gpus), 1000 + number % 30_000
        host.process(
            pid, f"task-{number % 97}", uid=61000 + number % 7, cgroup=SLURM.format(number // 10)
        )
        gpu.start(pid, GIB, dice.randrange(10))
        alive.append((gpu, pid))
        if len(alive) > 64:
            gpu, pid = alive.pop() if dice.random() < 0.2 else alive.popleft()
            gpu.end(pid)
            host.exit(pid)
        if number % (10 * PER_SECOND) == 0:
            faults += strike(dice, full, daemon)
            scraper.may_fail = "memory" in faults[-2:]
        elif number % (10 * PER_SECOND) == 4 * PER_SECOND:
            for each in (full, *node.gpus):
                each.recover()
        time.sleep(max(began + number / PER_SECOND - time.monotonic(), 0))
    return faults, time.monotonic() - began


def main():
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Host(Path(folder))) as host:
        full = FullHost(host, host.stop_later(Kubelet(host.kubelet_socket)), gpus=8)
        for gpu in full.node.gpus:
            gpu.set(accounting_mode=1, utilization=70, power_mw=400_000)
        short = {"keep_ended": "3s"}
        daemon = full.serve(interval="50ms", timeout="1s", processes=short, workloads=short)
        scraper = Scraper(daemon)
        scraper.start()
        faults, seconds = churn(full, daemon, scraper)
        scraper.done.set()
        scraper.join()
        for each in (full, *host.node.gpus):
            each.recover()
        last = daemon.until(lambda s: s.total("gpu_up") == 8 and sources_up(s) >= set(SOURCES), 60)
        lines = len(daemon.log.splitlines())

    # The first quarter fills the windows in which ended things are kept.
    quarter = len(scraper.rows) // 4
    names = ("daemon RSS, MiB", "worker RSS, MiB", "descriptors", "threads", "workers", "series")
    rows = []
    for name, values in zip(names, zip(*scraper.rows, strict=True), strict=True):
        early, late = median(values[quarter : 2 * quarter]), median(values[-quarter:])
        rows.append([name, f"{early:.1f}", f"{late:.1f}", f"{max(values):.1f}"])
        if late > early * (1.15 if name == "series" else 1.05) + 1:
            scraper.failures.append(f"{name} grew")
    print_table(["", "median, second quarter", "median, last quarter", "highest"], rows)
    ended = last.total("gpu_processes_ended_total")
    print(f"{PROCESSES} processes in {seconds:.0f} s, of which {ended:.0f} were counted as ended")
    print(f"{len(faults)} faults, {lines} log lines")
    print(f"sources seen down: {', '.join(sorted(scraper.seen_down))}")
    print(f"{len(scraper.rows)} scrapes, the slowest {scraper.slowest * 1e3:.0f} ms")
    print(*scraper.failures[:20] or ["Everything stayed flat, and no counter fell."], sep="\n")
    return bool(scraper.failures)


if __name__ == "__main__":
    sys.exit(main())
