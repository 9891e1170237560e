"""The test's side of the file that state.h describes."""

import ctypes
import mmap
import platform
from functools import cache

SLOTS = 1 << 15
ARENA_BYTES = 1 << 25
NODE = 255
_WORDS = SLOTS * 3
_MASK = (1 << 64) - 1
_FUTEX = {"x86_64": 202, "aarch64": 98}[platform.machine()]


@cache
def _key(name, gpu, a, b):
    value = 14695981039346656037
    for part in (*name.encode(), gpu, a, b):
        value = (value ^ part) * 1099511628211 & _MASK
    return value ^ value >> 32 | 1 << 63


class State:
    def __init__(self, path):
        with open(path, "w+b") as file:
            file.truncate(2 * _WORDS * 8 + ARENA_BYTES)
            self._map = mmap.mmap(file.fileno(), 0)
        words = memoryview(self._map).cast("Q")
        self._values, self._calls = words[:_WORDS], words[_WORDS : 2 * _WORDS]
        self._free = ARENA_BYTES // 2
        self._blocks = {}

    @staticmethod
    def _slot(table, key):
        at = key % SLOTS
        while table[at * 3] not in (0, key):
            at = (at + 1) % SLOTS
        return at * 3

    def set(self, name, gpu, value, a=0, b=0, tag=4):
        """None unsets the value. Bytes are published as a list."""
        key = _key(name, gpu, a, b)
        at = self._slot(self._values, key)
        if isinstance(value, bytes):
            self._blocks[key] = value
            value = self._store(value)
        else:
            self._blocks.pop(key, None)
        if value is not None:
            self._values[at + 2] = value & _MASK
        self._values[at + 1] = 0 if value is None else tag
        self._values[at] = key

    def _store(self, data):
        size = 8 + (len(data) + 7) // 8 * 8
        half = ARENA_BYTES // 2
        if self._free % half + size >= half:
            # Move what is in use to the other half. Readers are long done with what was there.
            self._free = 0 if self._free >= half else half
            for key, block in self._blocks.items():
                self._values[self._slot(self._values, key) + 2] = self._store(block)
        start = 2 * _WORDS * 8 + self._free
        self._map[start : start + 8 + len(data)] = len(data).to_bytes(8, "little") + data
        self._free += size
        return self._free - size

    def get(self, name, gpu):
        return self._values[self._slot(self._values, _key(name, gpu, 0, 0)) + 2]

    def ring(self, name):
        """Count up, and wake whoever waits on this value."""
        self.set(name, NODE, self.get(name, NODE) + 1)
        offset = (self._slot(self._values, _key(name, NODE, 0, 0)) + 2) * 8
        word = ctypes.c_uint32.from_buffer(self._map, offset)
        ctypes.CDLL(None).syscall(_FUTEX, ctypes.byref(word), 1, 1 << 30, None, None, 0)

    def calls(self, function, gpu):
        return self._calls[self._slot(self._calls, _key(function, gpu, 0, 0)) + 2]

    def all_calls(self):
        return sum(self._calls[2::3])
