"""The daemon runs out of room in its log, of threads or of memory."""

import contextlib
import errno
import fcntl
import os
import re
import signal
import socket
import time

import pytest

from tests.standin import HANG
from tests.standin.libc import Libc
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def libc(host):
    return Libc(host.nvidia())


def is_well(scrape):
    return scrape.total("gpu_up") == 2 and scrape.total("gpu_power_watts") == 140


def serve_into_pipe(host):
    """Return the daemon, and the end of its stderr that nobody reads."""
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    host.nvidia()
    host.configure()
    daemon = host.launch("serve", f"--config.file={host.config_path}", stderr=writer)
    os.close(writer)
    pipe = open(reader, "rb", buffering=0)  # noqa: SIM115
    daemon.host, daemon.port = "127.0.0.1", int(re.search(rb"127.0.0.1:(\d+)", pipe.read(4096))[1])
    daemon.until(is_well)
    return daemon, pipe


def dropped_after_many_reloads(daemon):
    for _ in range(50):
        daemon.signal(signal.SIGHUP)
        time.sleep(0.004)
    return daemon.scrape().get("gpu_exporter_log_lines_dropped_total")


def test_lines_for_a_full_pipe_are_dropped_and_counted(host):
    daemon, pipe = serve_into_pipe(host)
    with pipe:
        eventually(lambda: dropped_after_many_reloads(daemon), 60)
        daemon.until(lambda s: s.get("gpu_exporter_source_up", source="log") == 0)
        assert is_well(daemon.after_polls())
        log = b""
        while b"could not be written" not in log:
            log += pipe.read(4096)
        scrape = daemon.until(lambda s: s.get("gpu_exporter_source_up", source="log") == 1)
        dropped = scrape.get("gpu_exporter_log_lines_dropped_total")
        assert f"dropped {dropped:.0f} log lines".encode() in log

        eventually(lambda: dropped_after_many_reloads(daemon) > dropped, 60)
        daemon.signal(signal.SIGTERM)
        assert daemon.process.wait(2) == 0


def test_a_log_that_nobody_reads_any_more(host):
    daemon, pipe = serve_into_pipe(host)
    pipe.close()
    assert eventually(lambda: dropped_after_many_reloads(daemon))
    scrape = daemon.after_polls()
    assert is_well(scrape) and scrape.get("gpu_exporter_source_up", source="log") == 0


def test_idle_connections_that_take_every_thread_do_not_end_the_polls(host, libc):
    daemon = host.serve(env=libc.environment, timeout="1s")
    libc.limit_threads(64)
    with contextlib.ExitStack() as stack:
        for _ in range(70):
            stack.enter_context(socket.create_connection((daemon.host, daemon.port)))
        host.node.gpus[0].fail(HANG)
        daemon.until(lambda s: s.by("gpu", "gpu_up") == {"0": 0, "1": 1})
        host.node.gpus[0].recover()
        daemon.until(is_well)


def test_a_loop_that_gets_no_thread_is_started_later(host, libc):
    daemon = host.serve(env=libc.environment)
    daemon.signal(signal.SIGUSR1)
    daemon.until(lambda s: s.get("gpu_exporter_driver_released") == 1)
    libc.limit_threads(1)
    daemon.signal(signal.SIGUSR2)
    eventually(lambda: daemon.lines("a loop failed", "nvidia_poll"))
    libc.recover()
    scrape = daemon.until(is_well)
    assert scrape.get("gpu_exporter_errors_total", source="nvidia_poll", reason="crash") >= 1


def test_it_exits_if_a_loop_never_gets_a_thread(host, libc):
    daemon = host.serve(env=libc.environment)
    daemon.signal(signal.SIGUSR1)
    daemon.until(lambda s: s.get("gpu_exporter_driver_released") == 1)
    libc.limit_threads(1)
    daemon.signal(signal.SIGUSR2)
    assert daemon.process.wait(40) == 1
    assert len(daemon.lines("level=error", "no thread for nvidia_poll")) == 1


def test_polling_starts_again_after_a_memory_error(host, libc):
    daemon = host.serve(env=libc.environment)
    before = daemon.after_polls().total("gpu_energy_joules_total")
    libc.limit_allocations(60_000)
    eventually(lambda: daemon.lines("a loop failed", "MemoryError"))
    libc.recover()
    scrape = daemon.after_polls(3)
    assert is_well(scrape) and scrape.total("gpu_energy_joules_total") > before
    assert scrape.get("gpu_exporter_errors_total", source="nvidia_poll", reason="crash") >= 1


def test_a_worker_that_cannot_be_started_is_tried_again(host, libc):
    daemon = host.serve(env=libc.environment)
    libc.fail_worker_starts(errno.EMFILE)
    os.kill(daemon.workers()[0], signal.SIGKILL)
    daemon.until(lambda s: s.get("gpu_exporter_backend_up") == 0)
    libc.recover()
    daemon.until(is_well)


def test_a_reload_to_the_longest_durations(host):
    host.nvidia()
    daemon = host.serve()
    host.configure(timeout="30d", exit_after_backend_down="30d")
    daemon.signal(signal.SIGHUP)
    eventually(lambda: daemon.lines("reloaded"))
    assert is_well(daemon.after_polls(3))
    host.configure(interval="30d")
    host.node.gpus[0].set(temperature=77)
    daemon.signal(signal.SIGHUP)
    eventually(lambda: len(daemon.lines("using backend")) == 3)
    scrape = daemon.until(lambda s: s.get("gpu_temperature_celsius", gpu=0, sensor="gpu") == 77)
    assert not scrape.all("gpu_exporter_errors_total")


def stall(daemon, libc):
    """The supervisor hangs while it replaces the worker."""
    libc.fail_worker_starts(HANG)
    os.kill(daemon.workers()[0], signal.SIGKILL)


def test_health_notices_when_no_poll_is_booked(host, libc):
    daemon = host.serve(env=libc.environment, timeout="500ms")
    stall(daemon, libc)
    eventually(lambda: daemon.request("/-/healthy").status == 503, 30, pause=0.2)
    scrape = daemon.scrape()
    assert scrape.get("gpu_exporter_backend_up") == scrape.total("gpu_up") == 0
    assert not scrape.all("gpu_power_watts")
    assert len(eventually(lambda: daemon.lines("no poll of the nvidia GPUs"))) == 1
    libc.recover()
    daemon.until(is_well)
    assert daemon.request("/-/healthy").status == 200


def test_it_exits_when_no_poll_has_been_booked_for_long(host, libc):
    daemon = host.serve(env=libc.environment, timeout="500ms", exit_after_backend_down="2s")
    stall(daemon, libc)
    assert daemon.process.wait(40) == 1
    assert daemon.lines("level=error", "exit_after_backend_down")
