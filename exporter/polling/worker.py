"""The worker process: opens one backend, and polls it whenever it is asked to."""

from __future__ import annotations

import importlib
import os
import resource
import signal
import sys
import threading
import time
from functools import partial

from msgspec import Struct, msgpack
from msgspec.structs import replace

from exporter.backends import BACKENDS, plausible
from exporter.backends.base import Backend, BackendError, DevicesChanged, GpuError, Settings
from exporter.linux import PR_SET_DUMPABLE, die_with_parent, prctl
from exporter.model.readings import Fault, Identity, Reading
from exporter.polling import messages as m


class _Worker:
    def __init__(self, settings: Settings, pipe: int) -> None:
        self._settings = settings
        self._pipe = open(pipe, "wb", buffering=1 << 16)  # noqa: SIM115
        self._lock = threading.Lock()
        self._problems: dict[str, Fault] = {}
        self._readings: dict[int, Reading] = {}
        self._identities: dict[int, tuple[Identity, Identity]] = {}  # as read, and as sent

    def send(self, message: Struct, flush: bool = True) -> None:
        with self._lock:
            self._pipe.write(m.frame(message))
            if flush:
                self._pipe.flush()

    def problem(self, subject: str, reason: str, message: str) -> None:
        self._problems[subject] = Fault(reason, message)

    def xid(self, index: int, code: int) -> None:
        self.send(m.Xid(index, code, time.time()))

    def tool(self, group: int, running: bool) -> None:
        self.send(m.Tool(group, running))

    def poll(self, backend: Backend, request: m.Request) -> None:
        selection = self._settings.selection
        indices = backend.scan(request.skip, request.only)
        self.send(m.Listed(tuple(indices)), flush=False)
        for gone in self._identities.keys() - set(indices):
            del self._identities[gone]
        unmatched = set(selection.entries or ())
        for index in indices:
            unmatched.discard(str(index))
            if not selection.may_match(index):
                self.send(m.Unselected(index), flush=False)
            elif index not in request.skip and request.only in (None, index):
                self.send(m.Next(index))
                try:
                    unmatched -= self._read(backend, index)
                except GpuError as error:
                    self.send(m.Down(index, Fault(error.reason, str(error))), flush=False)
        if unmatched and indices:
            message = f"gpus: {self._settings.backend} reads no GPU {', '.join(sorted(unmatched))}"
            self.problem("gpus", "unavailable", message)
        unplaced = plausible.processes(list(backend.unplaced_processes()), partial(self._drop, ""))
        self.send(m.Done(self._problems, unplaced, backend.ownership()))
        self._problems = {}

    def _read(self, backend: Backend, index: int) -> set[str]:
        """Read one GPU if it is selected, and return the entries that select it."""
        selection = self._settings.selection
        identity = self._identify(backend, index)
        matched = selection.matching(index, (identity.uuid, identity.pci_bus_id))
        if matched or selection.names_mig:
            fields = backend.read(index)
            dropped, last = partial(self._drop, f"GPU {index} "), self._readings.get(index)
            reading = self._readings[index] = plausible.reading(
                fields, time.monotonic(), dropped, last
            )
            if selection.names_mig:
                devices = (d for instance in reading.mig_instances for d in instance.devices)
                matched |= selection.matching(index, (device.uuid for device in devices))
            if matched:
                self.send(m.Read(index, reading), flush=False)
                return matched
        self.send(m.Unselected(index), flush=False)
        return matched

    def _identify(self, backend: Backend, index: int) -> Identity:
        found = backend.identify(index)
        if index not in self._identities or self._identities[index][0] != found:
            taken = {sent.uuid for other, (_, sent) in self._identities.items() if other < index}
            usable = found.uuid.removeprefix("GPU-").strip("0-") and found.uuid
            names = (usable, found.pci_bus_id, f"card{index}")
            sent = replace(found, uuid=next(name for name in names if name and name not in taken))
            self._identities[index] = found, sent
            self.send(m.Identified(sent))
        return self._identities[index][1]

    def _drop(self, prefix: str, name: str, value: object) -> None:
        self.problem(
            prefix + name, "impossible", f"{prefix}{name}: dropped impossible value {value}"
        )


def _leave_no_core_file() -> None:
    try:
        # The kernel ignores a limit of 0 when it pipes cores to a program, but honours 1.
        resource.setrlimit(resource.RLIMIT_CORE, (1, 1))
    except ValueError:
        prctl(PR_SET_DUMPABLE, 0)


def _receive() -> bytes:
    size = int.from_bytes(sys.stdin.buffer.read(m.HEADER_BYTES), "big")
    if not size:
        os._exit(0)
    return sys.stdin.buffer.read(size)


def main(parent: int) -> None:
    die_with_parent(parent)
    _leave_no_core_file()
    for meant_for_the_daemon in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(meant_for_the_daemon, lambda number, frame: None)
    # A driver library may print. Keep that out of the pipe.
    pipe = os.dup(1)
    os.dup2(2, 1)
    settings = msgpack.decode(_receive(), type=Settings)
    worker = _Worker(settings, pipe)
    fault = None
    try:
        module, _, name = BACKENDS[settings.backend].factory.partition(":")
        factory = getattr(importlib.import_module(f"exporter.backends.{module}"), name)
        worker.send(m.Starting())
        backend = factory(settings, worker)
        while True:
            worker.poll(backend, msgpack.decode(_receive(), type=m.Request))
    except DevicesChanged:
        pass
    except BackendError as error:
        fault = Fault(error.reason, str(error))
    except Exception as error:
        fault = Fault("crash", f"the worker raised {error!r}")
    worker.send(m.Failed(fault))
    os._exit(0)  # a broken library's exit handlers may hang
