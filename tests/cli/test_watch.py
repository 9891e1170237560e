"""`query --watch` on a pseudo-terminal, read through a terminal emulator."""

import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import termios

import pyte
import pytest

from tests.standin import GIB
from tests.support.daemon import COMMAND
from tests.support.waiting import eventually


class Terminal:
    def __init__(self, host, columns, rows, *flags):
        self.leader, self.follower = pty.openpty()
        os.set_blocking(self.leader, False)
        self.screen, self.process = pyte.Screen(columns, rows), None
        self._stream = pyte.ByteStream(self.screen)
        self.resize(columns, rows)
        self.process = subprocess.Popen(
            [COMMAND, "query", "--watch", "--interval=200ms", *flags],
            env=host.environment(TERM="xterm", LINES=None, PYTHONIOENCODING="utf-8"),
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.follower),
        )

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.leader, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def until(self, condition):
        def check():
            try:
                while data := os.read(self.leader, 1 << 16):
                    self._stream.feed(data)
            except BlockingIOError:
                lines = [" ".join(line.split()) for line in self.screen.display]
            assert lines[-1].startswith("q quits.") and condition(lines), "\n".join(lines)
            return lines

        return eventually(check)

    def echoes(self):
        return bool(termios.tcgetattr(self.follower)[3] & termios.ECHO)

    def stop(self):
        self.process.kill(), self.process.wait()
        os.close(self.leader), os.close(self.follower)


def drained(terminal):
    """Its exit status, once it has one. It may be waiting for us to read."""
    try:
        os.read(terminal.leader, 1 << 16)
    except BlockingIOError:
        return terminal.process.poll() is not None
    return False


@pytest.mark.parametrize(("columns", "rows"), [(60, 20), (80, 24), (200, 50)])
def test_it_fits_and_says_what_it_leaves_out(host, columns, rows):
    gpus = host.nvidia(gpus=8).gpus
    for number, gpu in enumerate(gpus):
        pod = host.pod("research-team", f"training-job-worker-{number}")
        gpu.set(temperature=85, memory_used=79 * GIB, power_mw=650_000)
        for pid in (1000 + number, 2000 + number):
            gpu.start(host.process(pid, "python3", cgroup=pod.cgroup()))
    terminal = host.stop_later(Terminal(host, columns, rows))
    terminal.until(lambda lines: any("\u2581" * 3 in line for line in lines))
    gpus[3].set(utilization=100)
    lines = terminal.until(lambda lines: any("\u2581\u2588" in line for line in lines))
    of_gpus = [line for line in lines if " healthy " in line]
    assert len(of_gpus) == 8 and "100%" in of_gpus[3]
    for number, line in enumerate(of_gpus):
        assert re.search(rf"^{number} .*\d+% .* 79.0/80 ?G.* 85 C .*res.*-{number}\b", line)
    shown = sum("python3" in line for line in lines)
    left_out = re.search(r"(\d+) process", lines[-1])
    assert shown + int(left_out[1] if left_out else 0) == 16 and bool(left_out) == (rows < 50)
    assert ("650/700 W" in of_gpus[0]) != ("Power" in lines[-1])

    assert not terminal.echoes()
    os.write(terminal.leader, b"q")
    eventually(lambda: drained(terminal))
    assert terminal.process.returncode == 0 and terminal.echoes()


def test_it_follows_a_resize_and_shows_nothing_stale_of_a_daemon_that_has_gone(host):
    host.nvidia(gpus=8)
    daemon = host.serve()
    terminal = host.stop_later(Terminal(host, 100, 30, f"--url={daemon.address}"))
    terminal.until(lambda lines: sum("healthy" in line for line in lines) == 8)
    terminal.resize(60, 8)
    terminal.until(lambda lines: "Not shown: 3 GPUs" in lines[-1])
    daemon.stop()
    terminal.until(lambda lines: "No answer" in str(lines) and "healthy" not in str(lines))
    terminal.process.send_signal(signal.SIGTERM)
    eventually(lambda: drained(terminal))
    assert terminal.echoes()
