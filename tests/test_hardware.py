"""Our readings against nvidia-smi's on a real GPU, while a process holds memory.

They change no setting. On a GPU that others are using, the comparisons may not hold.
"""

import csv
import os
import subprocess
import sys

import pytest
from pytest import approx

from tests.support.daemon import COMMAND
from tests.support.needs import has_nvidia_gpu

MIB = 1 << 20
HELD = 512 * MIB
# The CUDA driver library comes with the driver, so this needs no toolkit.
HOLDER = f"""
import ctypes
cuda = ctypes.CDLL("libcuda.so.1")
device, context, memory = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_ulonglong()
for call in (
    lambda: cuda.cuInit(0),
    lambda: cuda.cuDeviceGet(ctypes.byref(device), 0),
    lambda: cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device),
    lambda: cuda.cuCtxSetCurrent(context),
    lambda: cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t({HELD})),
):
    assert call() == 0
print("holding", flush=True)
input()
"""
# nvidia-smi's field: our metric, its labels, the factor to base units, and the tolerance.
FIELDS = {
    "memory.total": ("gpu_memory_total_bytes", {}, MIB, MIB),
    "memory.used": ("gpu_memory_used_bytes", {}, MIB, 8 * MIB),
    "memory.free": ("gpu_memory_free_bytes", {}, MIB, 8 * MIB),
    "utilization.gpu": ("gpu_utilization_ratio", {}, 0.01, 0.1),
    "temperature.gpu": ("gpu_temperature_celsius", {"sensor": "gpu"}, 1, 3),
    "power.draw": ("gpu_power_watts", {}, 1, 25),
    "enforced.power.limit": ("gpu_power_limit_watts", {}, 1, 0.01),
    "clocks.max.sm": ("gpu_clock_max_hertz", {"clock": "sm"}, 1e6, 0),
    "pcie.link.width.max": ("gpu_pcie_link_max_width", {}, 1, 0),
    "ecc.errors.corrected.volatile.total": ("gpu_ecc_errors_total", {"kind": "corrected"}, 1, 0),
}


def nvidia_smi(query, *fields):
    argv = ["nvidia-smi", f"--query-{query}={','.join(fields)}", "--format=csv,noheader,nounits"]
    lines = subprocess.run(argv, capture_output=True, text=True, check=True).stdout.splitlines()
    return list(csv.DictReader(lines, fields, skipinitialspace=True))


pytestmark = [
    pytest.mark.hardware,
    pytest.mark.skipif(not has_nvidia_gpu(), reason="no NVIDIA GPU"),
]


def test_both_backends_agree_with_nvidia_smi(host):
    real = {
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH"),
        "GPU_EXPORTER_PATHS_PROCFS": "/proc",
        "GPU_EXPORTER_PATHS_NVIDIA_SMI": "nvidia-smi",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], text=True, **pipes) as holder:
        assert holder.stdout.readline() == "holding\n"
        for backend in ("nvml", "nvidia-smi"):
            daemon = host.start([COMMAND, f"--backend={backend}", "--interval=1s"], env=real)
            scrape = daemon.after_polls(4)
            rows = nvidia_smi("gpu", "index", "uuid", "name", "driver_version", *FIELDS)
            assert scrape.by("uuid", "gpu_up") == {row["uuid"]: 1 for row in rows}
            for row in rows:
                info = scrape.labels("gpu_info", gpu=row["index"], uuid=row["uuid"])
                assert (info["model"], info["driver_version"]) == (
                    row["name"],
                    row["driver_version"],
                )
                for field, (name, labels, factor, tolerance) in FIELDS.items():
                    ours = scrape.get(name, uuid=row["uuid"], **labels)
                    print(backend, row["index"], field, row[field], ours)
                    known = row[field][0].isdigit()
                    assert ours == (
                        approx(float(row[field]) * factor, abs=tolerance) if known else None
                    )
            processes = nvidia_smi("compute-apps", "gpu_uuid", "pid", "used_memory")
            assert any(int(row["used_memory"]) * MIB >= HELD for row in processes)
            for row in processes:
                ours = scrape.get(
                    "gpu_process_memory_used_bytes", uuid=row["gpu_uuid"], pid=row["pid"]
                )
                assert ours == approx(int(row["used_memory"]) * MIB, abs=MIB)
            assert not scrape.all("gpu_exporter_errors_total"), daemon.log
            daemon.stop()
        holder.communicate("\n")
