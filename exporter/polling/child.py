"""A worker process as its parent sees it."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial

import msgspec

import exporter
from exporter.backends import BACKENDS
from exporter.backends.base import Settings
from exporter.linux import read_file
from exporter.model.readings import Fault, Identity, Reading
from exporter.polling import messages as m
from exporter.polling.schedule import Alarm

_OPEN_SECONDS = 20.0
"""Without persistence mode, opening the driver takes seconds for each GPU."""
_TOOL_GRACE_SECONDS = 2.0
"""A worker times its own tool calls, and needs a moment to report one that ran out."""
_BOOTSTRAP = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from exporter.polling.worker import main; main(int(sys.argv[1]))"
)


class Unkillable:
    """Killed processes that the kernel has not let go, by what they were stuck on."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stuck: list[tuple[Hashable, Callable[[], bool]]] = []

    def add(self, cause: Hashable, lingers: Callable[[], bool]) -> None:
        with self._lock:
            self._stuck.append((cause, lingers))

    def count(self, cause: Hashable) -> int:
        with self._lock:
            self._stuck = [(stuck_on, lingers) for stuck_on, lingers in self._stuck if lingers()]
            return sum(stuck_on == cause for stuck_on, _ in self._stuck)


def _is_in_the_kernel(pid: int) -> bool:
    return read_file(f"/proc/{pid}/stat").rpartition(") ")[2].startswith("D")


@dataclass
class Outcome:
    """How far one poll came."""

    listed: tuple[int, ...] | None = None
    identities: dict[int, Identity] = field(default_factory=dict)
    readings: dict[int, Reading] = field(default_factory=dict)
    down: dict[int, Fault] = field(default_factory=dict)
    unselected: set[int] = field(default_factory=set)
    done: m.Done | None = None
    """None if the worker has to be replaced."""
    fault: Fault | None = None
    blamed: int | None = None
    """The GPU that the worker was reading when `fault` struck."""


class Child:
    def __init__(
        self,
        settings: Settings,
        unkillable: Unkillable,
        on_xid: Callable[[Identity, m.Xid], None] | None = None,
    ) -> None:
        self.settings = settings
        self._unkillable = unkillable
        self._on_xid = on_xid
        # The worker gets this interpreter's modules, and nothing from the working directory.
        home = os.path.dirname(os.path.dirname(os.path.abspath(exporter.__file__)))
        path = dict.fromkeys([*(entry for entry in sys.path if os.path.isabs(entry)), home])
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-c", _BOOTSTRAP, str(os.getpid()), *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self._replies = self._process.stdin, self._process.stdout
        self._decode = msgspec.msgpack.Decoder(m.Message).decode
        self._bytes = bytearray()
        self._inbox: deque[m.Message] = deque()
        self._identities: dict[int, Identity] = {}
        self._tools: set[int] = set()
        self._only: int | None = None
        self._is_open = False
        self._current: int | None = None
        self._send(settings)

    def _send(self, message: msgspec.Struct) -> None:
        with contextlib.suppress(OSError):  # a dead worker shows as the end of its replies
            self._requests.write(m.frame(message))

    def poll(
        self, request: m.Request, stop: Alarm, on_slow: Callable[[Fault], None] | None = None
    ) -> Outcome | None:
        """Run one poll. None if `stop` rang. `on_slow` hears of a driver that is slow to open."""
        timeout = self.settings.timeout
        runs_tool = BACKENDS[self.settings.backend].runs_tool
        step = timeout + _TOOL_GRACE_SECONDS if runs_tool else timeout
        overdue = Fault("timeout", f"no answer within {timeout:g} s")
        outcome = Outcome(identities=self._identities)
        self._only = request.only
        self._send(request)
        allowed = step if self._is_open else max(step, _OPEN_SECONDS)
        may_be_slow = False
        while True:
            try:
                message = self._receive(time.monotonic() + allowed, stop)
            except (EOFError, msgspec.DecodeError):
                outcome.fault, outcome.blamed = Fault("crash", self._death()), self._current
                return outcome
            if message is None:
                if stop.wait(0):
                    return None
                if may_be_slow and step < _OPEN_SECONDS:
                    if on_slow:
                        on_slow(overdue)
                    allowed, may_be_slow = _OPEN_SECONDS - step, False
                    continue
                outcome.fault, outcome.blamed = overdue, self._current
                return outcome
            allowed, may_be_slow = step, isinstance(message, m.Starting)
            if self._take(message, outcome):
                self._current = None
                return outcome

    def _take(self, message: m.Message, outcome: Outcome) -> bool:
        """Note a message, and tell whether it ends the poll."""
        match message:
            case m.Next():
                self._current = message.index
            case m.Read():
                outcome.readings[message.index] = message.reading
            case m.Listed():
                self._is_open = True
                outcome.listed = message.indices
            case m.Down():
                outcome.down[message.index] = message.fault
            case m.Unselected():
                outcome.unselected.add(message.index)
            case m.Tool(running=True):
                self._tools.add(message.group)
            case m.Tool():
                self._tools.discard(message.group)
            case m.Done():
                outcome.done = message
                return True
            case m.Failed():
                outcome.fault = message.fault
                if message.fault and message.fault.reason == "crash":
                    outcome.blamed = self._current
                return True
        return False

    def idle(self, until: float, wake: Alarm) -> None:
        """Wait between polls, passing on events. Ends early if the worker does."""
        with contextlib.suppress(EOFError, msgspec.DecodeError):
            if message := self._receive(until, wake):
                self._inbox.appendleft(message)

    def _receive(self, deadline: float, alarm: Alarm) -> m.Message | None:
        """Return the next message other than an event. None at the deadline or the alarm."""
        while not self._inbox:
            poller = select.poll()
            poller.register(self._replies, select.POLLIN)
            poller.register(alarm.fd, select.POLLIN)
            left = deadline - time.monotonic()
            ready = [fd for fd, _ in poller.poll(max(left, 0) * 1000)]
            if not ready or alarm.fd in ready:
                return None
            self._read_messages()
            if left <= 0 and not self._inbox:  # a storm of events must not hold off the deadline
                return None
        return self._inbox.popleft()

    def _read_messages(self) -> None:
        chunk = self._replies.read(1 << 16)
        if not chunk:
            raise EOFError
        data = self._bytes
        data += chunk
        while len(data) >= m.HEADER_BYTES:
            end = m.HEADER_BYTES + int.from_bytes(data[: m.HEADER_BYTES], "big")
            if len(data) < end:
                break
            message = self._decode(data[m.HEADER_BYTES : end])
            del data[:end]
            if isinstance(message, m.Identified):
                self._identities[message.identity.index] = message.identity
            if not isinstance(message, m.Xid):
                self._inbox.append(message)
            elif self._on_xid and message.index in self._identities:
                self._on_xid(self._identities[message.index], message)

    def _death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = self._process.wait(0.3)
            if code < 0:
                return f"the worker died: {signal.strsignal(-code)}"
            return f"the worker exited with status {code}"
        return "the worker stopped making sense"

    def kill(self) -> None:
        vendor = BACKENDS[self.settings.backend].vendor
        process = self._process
        for group in self._tools:
            with contextlib.suppress(OSError):
                os.killpg(group, signal.SIGKILL)
            self._unkillable.add((vendor, self._only), partial(_is_in_the_kernel, group))
        process.kill()
        self._requests.close()
        self._replies.close()
        try:
            process.wait(0.3)
        except subprocess.TimeoutExpired:
            self._unkillable.add((vendor, self._current), lambda: process.poll() is None)
