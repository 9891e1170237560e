"""Faults of the host, for a process that has host.c preloaded."""

import struct

from tests.standin.build import library
from tests.standin.state import NODE


class Libc:
    """A fault is HANG or an errno."""

    def __init__(self, node):
        self.environment = {"LD_PRELOAD": str(library("host.c"))}
        self._state, self._rules = node.state, {}

    def _set(self, call, prefix, value):
        self._rules[call, prefix] = value
        self._publish()

    def _publish(self):
        packed = (
            struct.pack("24s224sQ", call.encode(), prefix.encode(), value)
            for (call, prefix), value in self._rules.items()
        )
        self._state.set("libc_rules", NODE, b"".join(packed))

    def fail_files(self, prefix, fault):
        self._set("file", str(prefix), fault)

    def fail_reads(self, prefix, fault):
        self._set("has read rule", "", 1)
        self._set("read", str(prefix), fault)

    def fail_user(self, uid, fault):
        self._set("user", f"{uid}.", fault)

    def fail_worker_starts(self, fault):
        self._set("memfd_create", "", fault)

    def limit_threads(self, count):
        self._set("threads", "", count)

    def limit_allocations(self, size):
        self._set("malloc", "", size)

    def recover(self):
        self._rules = {}
        self._publish()
