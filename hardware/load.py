"""Work for the first GPU, made with the driver's own library, so that no toolkit is needed."""

import ctypes
import os
import select
import subprocess
import sys
import time

_HELD_BYTES = 512 << 20
_ANSWER_SECONDS = 30
# Spins for the number of clock cycles that it is given.
_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 cycles) {
    .reg .u64 %end, %now;
    .reg .pred %more;
    ld.param.u64 %end, [cycles];
    mov.u64 %now, %clock64;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %clock64;
    setp.lt.u64 %more, %now, %end;
    @%more bra again;
    ret;
}
"""


def _checked(library):
    def call(name, *arguments):
        if status := getattr(library, name)(*arguments):
            raise OSError(f"{name} returned {status}")

    return call


def _cuda():
    """Return a function that starts a large or a tiny piece of work, and one that waits for it."""
    call, device = _checked(ctypes.CDLL("libcuda.so.1")), ctypes.c_int()
    context, module, kernel, memory = (ctypes.c_void_p() for _ in range(4))
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(_HELD_BYTES))
    call("cuModuleLoadData", ctypes.byref(module), _PTX)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"spin")
    cycles = ctypes.c_uint64()
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(cycles))

    def start(large):
        cycles.value, blocks = (500_000, 256) if large else (0, 1)
        call("cuLaunchKernel", kernel, blocks, 1, 1, 128, 1, 1, 0, None, parameters, None)

    return start, lambda: call("cuCtxSynchronize")


def _hip():
    names = [
        f"{folder}libamdhip64.so{end}"
        for folder in ("", "/opt/rocm/lib/")
        for end in ("", ".7", ".6")
    ]
    for name in names:
        try:
            call, memory = _checked(ctypes.CDLL(name)), ctypes.c_void_p()
        except OSError:
            continue
        call("hipMalloc", ctypes.byref(memory), ctypes.c_size_t(_HELD_BYTES))

        def start(large, call=call, memory=memory):
            call("hipMemsetAsync", memory, 1, ctypes.c_size_t(_HELD_BYTES if large else 256), None)

        return start, lambda call=call: call("hipDeviceSynchronize")
    raise OSError("libamdhip64.so was not found")


def _serve(vendor):
    """Follow commands on stdin until it closes: `run`, or a number of seconds to count launches."""
    start, wait = _cuda() if vendor == "nvidia" else _hip()

    def batch(large):
        for _ in range(50):
            start(large)
        wait()
        return 50

    print("ready", flush=True)
    for line in sys.stdin:
        if line.strip() == "run":
            batch(True)
            print("running", flush=True)
            while not select.select([sys.stdin], [], [], 0)[0]:
                batch(True)
            continue
        began, launches = time.monotonic(), 0
        while time.monotonic() < began + float(line):
            launches += batch(False)
        print(launches / (time.monotonic() - began), flush=True)


class Load:
    """Raises OSError where the GPU cannot be given work."""

    def __init__(self, vendor):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        environment = os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        argv = [sys.executable, "-m", "hardware.load", vendor]
        self._process = subprocess.Popen(argv, env=environment, bufsize=0, **pipes)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()

    def _answer(self):
        if not select.select([self._process.stdout], [], [], _ANSWER_SECONDS)[0]:
            raise OSError(f"no answer within {_ANSWER_SECONDS} s")
        return self._process.stdout.readline().decode(errors="replace").strip()

    def _expect(self, word):
        if (answer := self._answer()) != word:
            raise OSError(answer or "its process died")

    def run(self):
        """Keep the GPU busy until the next command."""
        self._expect("ready")
        self._process.stdin.write(b"run\n")
        self._expect("running")

    def launch_rate(self, seconds):
        self._process.stdin.write(f"{seconds}\n".encode())
        answer = self._answer()
        try:
            return float(answer)
        except ValueError:
            raise OSError(answer or "its process died") from None


if __name__ == "__main__":
    try:
        _serve(sys.argv[1])
    except OSError as error:
        sys.exit(str(error))
