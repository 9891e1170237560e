"""Times every NVML call, and keeps the bytes of its latest answer.

An answer is a function's name, its status, and one entry for each argument: a number that
selects what is asked, or the bytes before and after the call, or null for a timestamp.
"""

import contextlib
import ctypes
import statistics
import time

import pynvml as nv

_SELECTING_BYTES = 24
"""No struct that the caller fills in, apart from field values, has its question further in."""
_LARGE, _LONGEST_ENTRY = 4096, 104
_FIELD_BYTES = ctypes.sizeof(nv.c_nvmlFieldValue_t)
_Reference = type(ctypes.byref(ctypes.c_int()))


def _memory(argument):
    """What the driver may write to, or None."""
    if isinstance(argument, _Reference):
        return argument._obj
    if isinstance(argument, ctypes._Pointer) and ctypes.sizeof(argument._type_):
        return argument.contents
    return argument if isinstance(argument, ctypes.Array) else None


def _number(argument):
    if isinstance(argument, ctypes._Pointer):  # a handle
        return {"handle": ctypes.cast(argument, ctypes.c_void_p).value or 0}
    if isinstance(argument, ctypes.c_ulonglong):
        return None
    return {"number": getattr(argument, "value", argument)}


def _trimmed(data):
    return data if len(data) < _LARGE else data[: len(data.rstrip(b"\0")) + _LONGEST_ENTRY]


class NvmlRecorder:
    """Takes the place of the library that pynvml would load."""

    def __init__(self):
        self._library = ctypes.CDLL("libnvidia-ml.so.1")
        self._answers, self._fields, self._seconds = {}, {}, {}
        nv.nvmlLib = self

    def __getattr__(self, name):
        function = getattr(self._library, name)
        if name == "nvmlErrorString":
            return function
        return lambda *arguments: self._call(name, function, arguments)

    def _call(self, name, function, arguments):
        memories = [_memory(argument) for argument in arguments]
        asked = []
        for argument, memory in zip(arguments, memories, strict=True):
            if memory is None:
                asked.append(_number(argument))
                continue
            if isinstance(memory, ctypes.Array) and ctypes.sizeof(memory) >= 1 << 15:
                ctypes.memset(memory, 0, ctypes.sizeof(memory))  # it still has an earlier list
            is_question = isinstance(memory, ctypes.Structure | ctypes.Array)
            question = bytes(memory)[:_SELECTING_BYTES].rstrip(b"\0") if is_question else b""
            asked.append({"before": question.hex()})
        began = time.perf_counter()
        status = function(*arguments)
        self._seconds.setdefault(name, []).append(time.perf_counter() - began)
        if name == "nvmlDeviceGetFieldValues":
            self._keep_fields(asked[0]["handle"], b"" if status else bytes(memories[2]))
            return status
        # Each allocation answers the same question differently.
        key = name, repr(asked), len(self._answers) if name.endswith("Alloc") else 0
        entries = [
            entry if memory is None else entry | {"after": _trimmed(bytes(memory)).hex()}
            for entry, memory in zip(asked, memories, strict=True)
        ]
        self._answers[key] = {"function": name, "status": status, "arguments": entries}
        return status

    def _keep_fields(self, handle, data):
        """One by one, so that a later release may ask for them in other groups."""
        for start in range(0, len(data), _FIELD_BYTES):
            entry = data[start : start + _FIELD_BYTES]
            self._fields[handle, entry[:8]] = {"handle": handle, "after": entry.hex()}

    def paused(self):
        return contextlib.nullcontext()

    def result(self):
        timings = {
            name: {"calls": len(s), "median_seconds": statistics.median(s), "most_seconds": max(s)}
            for name, s in sorted(self._seconds.items())
        }
        answers, fields = [*self._answers.values()], [*self._fields.values()]
        return {"timings": timings, "nvml_answers": answers, "nvml_fields": fields}
