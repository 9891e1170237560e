"""`make bench`: our cost on one node beside nvitop-exporter's, over the same stand-in."""

import contextlib
import gzip
import http.client
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.usage import cpu_seconds, cpu_seconds_by_thread, family, memory_mib, print_table
from tests.standin import GIB
from tests.standin.node import ALL_LINKS
from tests.support.daemon import COMMAND
from tests.support.host import Host
from tests.support.needs import ROOT, has_nvidia_gpu
from tests.support.scrape import Scrape

SECONDS = int(os.environ.get("BENCH_SECONDS", 45))
SCRAPE_INTERVAL = 15
ROUNDS = 9
# A process list has been measured at 4.5 ms on a real driver. The other figure is our guess.
PRICES = {"call_us": 100, "list_us": 4500}
CALLS = {"free": dict.fromkeys(PRICES, 0), "charged": PRICES}
LISTS = [
    f"nvmlDeviceGet{kind}RunningProcesses_v{n}"
    for kind in ("Compute", "Graphics", "MPSCompute")
    for n in (2, 3)
]
# By the processes on each GPU: the most CPU against the peer's, PSS, and calls.
GOALS = {4: (0.15, 44, 16), 64: (0.05, 50, 20)}
AS_PROMETHEUS = {"Accept": "application/openmetrics-text;version=1.0.0", "Accept-Encoding": "gzip"}


class Figures(NamedTuple):
    cpu_ms: float
    poll_ms: float
    series: int
    first_ms: float
    later_ms: float
    pss_mib: float
    rss_mib: float
    calls: float
    lists: float

    @property
    def driver_ms(self):
        return (
            (self.calls - self.lists) * PRICES["call_us"] + self.lists * PRICES["list_us"]
        ) / 1e3

    @property
    def first_us_per_series(self):
        return 1e3 * self.first_ms / self.series


# The heading, the figure, and the most that ours may be of the peer's.
ROWS = (
    ("CPU per second, ms", "cpu_ms", None),
    ("one poll, ms", "poll_ms", 0.1),
    ("series", "series", None),
    ("first scrape, ms", "first_ms", None),
    ("first scrape per series, us", "first_us_per_series", 1),
    ("later scrapes, ms", "later_ms", 0.15),
    ("memory (PSS), MiB", "pss_mib", None),
    ("memory (RSS, summed), MiB", "rss_mib", None),
    ("driver calls per GPU and second", "calls", None),
    ("of those, process lists", "lists", None),
    ("their price per GPU and second, ms", "driver_ms", None),
)


def scrape(port):
    """Return the milliseconds that it took, and the body."""
    began = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics", headers=AS_PROMETHEUS)
        body = connection.getresponse().read()
    return 1e3 * (time.perf_counter() - began), gzip.decompress(body).decode()


def measure(host, pid, port, polls, wait_for_poll, scraped):
    """`polls` counts the polls so far. `wait_for_poll` returns the next one's duration."""
    for _ in range(3):
        wait_for_poll()
    polls_before, calls, lists = (
        polls(),
        host.node.state.all_calls(),
        sum(map(host.node.calls, LISTS)),
    )
    began, cpu = time.monotonic(), cpu_seconds(pid)
    for _ in range(SECONDS // SCRAPE_INTERVAL):
        if scraped:
            scrape(port)
        time.sleep(SCRAPE_INTERVAL)
    cpu = (cpu_seconds(pid) - cpu) / (time.monotonic() - began)
    wait_for_poll()
    reads = 8 * (polls() - polls_before)
    calls, lists = (
        (host.node.state.all_calls() - calls) / reads,
        (sum(map(host.node.calls, LISTS)) - lists) / reads,
    )
    rounds = [(wait_for_poll(), scrape(port), scrape(port)) for _ in range(ROUNDS)]
    series = sum(not line.startswith("#") for line in rounds[-1][1][1].splitlines())
    return Figures(
        cpu_ms=1e3 * cpu,
        poll_ms=1e3 * median(poll for poll, _, _ in rounds),
        series=series,
        first_ms=median(first[0] for _, first, _ in rounds),
        later_ms=median(later[0] for _, _, later in rounds),
        pss_mib=memory_mib(*family(pid)),
        rss_mib=memory_mib(*family(pid), field="Rss"),
        calls=calls,
        lists=lists,
    )


def ours(host, environment, has_store=True):
    state = {"GPU_EXPORTER_PATHS_STATE_DIR": str(host.state)} if has_store else {}
    daemon = host.start([COMMAND], environment | state)

    def read(name):
        body = daemon.request(f"/metrics?name[]=gpu_exporter_{name}").body
        return Scrape(body.decode()).get(f"gpu_exporter_{name}") or 0

    def wait_for_poll():
        # Asking builds the snapshot. So learn the grid, and sleep past the next poll untouched.
        daemon.after_polls(1)
        duration = read("poll_duration_seconds")
        time.sleep((read("last_poll_timestamp_seconds") + 1.1 - time.time()) % 1.2)
        return duration

    figures = measure(host, daemon.pid, daemon.port, daemon.polls, wait_for_poll, scraped=True)
    assert not daemon.complaints(), daemon.log
    daemon.stop()
    return figures


def peer(host, environment):
    """It is not scraped while its CPU time is taken; we are."""
    venv = ROOT / ".tools/peer"
    if not (venv / "bin/nvitop-exporter").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "-q", "nvitop-exporter==1.7.2"], check=True)
    log = host.root / "peer.out"
    argv = [venv / "bin/python", Path(__file__).with_name("peer.py")]
    with log.open("w") as out:
        process = subprocess.Popen(argv, env=host.environment(**environment), stdout=out)

    def polls():
        assert process.poll() is None, "the peer exited"
        return len(log.read_text().split())

    def wait_for_poll():
        before = max(polls(), 1)
        while polls() <= before:
            time.sleep(0.005)
        return float(log.read_text().split()[-1])

    try:
        wait_for_poll()
        port = int(log.read_text().split()[0])
        return measure(host, process.pid, port, polls, wait_for_poll, scraped=False)
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def node(processes, ended=0):
    """Eight GPUs with 18 NVLinks each, and this many real processes on each."""
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        host = stack.enter_context(contextlib.closing(Host(Path(folder))))
        for gpu in host.nvidia(gpus=8, links=18).gpus:
            gpu.set(accounting_mode=1, utilization=90, power_mw=500_000, memory_used=64 * GIB)
            gpu.ended_records_kept = 4000
            with gpu.between_polls():
                for pid in range(4_000_000, 4_000_000 + ended):
                    gpu.start(pid, start=time.time() - 3600)
                    gpu.end(pid, milliseconds=1000)
                for _ in range(processes):
                    child = stack.enter_context(subprocess.Popen(["sleep", "3600"]))
                    stack.callback(child.kill)
                    gpu.start(child.pid, GIB // 16, utilization=1)
        done = threading.Event()
        mover = threading.Thread(target=keep_changing, args=(host.node.gpus, done))
        mover.start()
        stack.callback(mover.join)
        stack.callback(done.set)
        yield host


def keep_changing(gpus, done):
    """Move what moves on a working GPU, so that no cache gains from readings that stand still."""
    dice = random.Random(1)
    while not done.wait(0.5):
        for gpu in gpus:
            change(gpu, dice)


def change(gpu, dice):
    load = dice.randrange(50, 100)
    gpu.set(utilization=load, memory_utilization=load // 2, temperature=load, power_mw=load * 7000)
    gpu.set(memory_used=load * GIB // 2, clock_mhz={0: 19 * load, 1: 19 * load})
    gpu.set(gpm=dict.fromkeys((1, 2, 3, 5, 10, 11, 12, 13), load))
    for field, scope in ((197, 0), (198, 0), (138, ALL_LINKS), (139, ALL_LINKS), (74, 0)):
        gpu.set_field(field, time.monotonic_ns() // 1000, scope)
    if gpu.processes:
        gpu.change(dice.choice(list(gpu.processes)), memory=load << 20, utilization=load % 9)


def with_clients_that_never_read(host, environment, clients=209):
    """The highest PSS while they ask for the JSON, one after another over ten seconds."""
    daemon = host.start([COMMAND], environment)
    daemon.after_polls()
    highest = 0
    with contextlib.ExitStack() as stack:
        for number in range(clients):
            client = stack.enter_context(socket.create_connection((daemon.host, daemon.port)))
            client.sendall(b"GET /api/v1/snapshot HTTP/1.0\r\n\r\n")
            time.sleep(10 / clients)
            if number % 20 == 8:
                highest = max(highest, memory_mib(*family(daemon.pid)))
    daemon.stop()
    return highest


def compare(title, host, environment, goals):
    we, they = ours(host, environment), peer(host, environment)
    cpu, pss, calls = goals
    most = {"pss_mib": pss, "calls": calls, "lists": 1.5}
    rows, met = [], True
    for heading, name, limit in ROWS:
        one, other = getattr(we, name), getattr(they, name)
        limit = cpu if name == "cpu_ms" else limit
        ratio = one / other if other else 0
        is_met = one <= most.get(name, one) and ratio <= (limit or ratio)
        goal = f"{limit}x" if limit else most.get(name, "")
        rows.append(
            [
                heading,
                f"{one:.1f}",
                f"{other:.1f}",
                f"{ratio:.3f}",
                f"{goal}{'' if is_met else ', missed'}",
            ]
        )
        met &= is_met
    print_table([title, "ours", "nvitop-exporter", "ratio", "goal"], rows)
    return met


WINDOWS = """
import exporter, time
meter, costs = exporter.Meter(), []
for _ in range(2000):
    began = time.perf_counter()
    with meter.window("step"):
        pass
    costs.append(time.perf_counter() - began)
    time.sleep(0.003)
print(*(1e3 * sorted(costs)[rank] for rank in (1000, 1980)))
"""


def commands(host, environment):
    daemon = host.start(
        [COMMAND], environment := environment | {"GPU_EXPORTER_PATHS_STATE_DIR": str(host.state)}
    )
    daemon.after_polls()
    seconds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        assert "has no history" not in host.run("check", env=environment).stdout
        seconds.append(time.perf_counter() - began)
    daemon.stop()
    middle, slow = map(float, host.python(WINDOWS, environment).stdout.split())
    rows = [
        ["check, slowest", f"{1e3 * max(seconds):.0f}", 1000],
        ["a meter's window, median", f"{middle:.2f}", 10],
        ["a meter's window, 99th percentile", f"{slow:.2f}", 10],
    ]
    print_table(["commands", "ms", "goal"], rows)
    return all(float(ms) < goal for _, ms, goal in rows)


def profile(host, environment):
    """Where the CPU time goes, without scrapes."""
    daemon = host.start([COMMAND], environment | {"GPU_EXPORTER_PATHS_STATE_DIR": str(host.state)})
    columns = []
    for prices in CALLS.values():
        host.node.set(**prices)
        time.sleep(3)
        before = cpu_seconds_by_thread(daemon.pid)
        time.sleep(SECONDS)
        columns.append(cpu_seconds_by_thread(daemon.pid) - before)
    daemon.stop()
    host.node.set(**CALLS["free"])
    rows = [
        [name, *(f"{1e3 * column[name] / SECONDS:.2f}" for column in columns)]
        for name, _ in columns[0].most_common()
    ]
    print_table(["thread, ms per second", *(f"{title} calls" for title in CALLS)], rows)


def main():
    real_procfs = {"GPU_EXPORTER_PATHS_PROCFS": "/proc"}
    met = True
    for processes, goals in GOALS.items():
        with node(processes) as host:
            for title, prices in CALLS.items():
                host.node.set(**prices)
                met &= compare(
                    f"{processes} processes each, {title} calls", host, real_procfs, goals
                )
    with node(4) as host:
        profile(host, real_procfs)
        met &= commands(host, real_procfs)
        scaled = {"4 processes each, no store": ours(host, real_procfs, has_store=False)}
    for title, size in (("640 processes each", (640,)), ("64 and a full buffer", (64, 3936))):
        with node(*size) as host:
            scaled[title] = ours(host, real_procfs)
    rows = [
        [heading, *(f"{getattr(f, name):.1f}" for f in scaled.values())]
        for heading, name, _ in ROWS
    ]
    print_table(["ours alone", *scaled], rows)
    with node(640) as host:
        pss = with_clients_that_never_read(host, real_procfs)
    print(f"640 processes each, and 209 clients that never read the JSON: {pss:.0f} MiB\n")
    if has_nvidia_gpu():
        with node(0) as host:
            real = real_procfs | {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH")}
            compare("this machine's GPUs (calls are not counted)", host, real, GOALS[4])
    print("Every goal is met." if met else "A goal is missed.")
    return not met


if __name__ == "__main__":
    sys.exit(main())
