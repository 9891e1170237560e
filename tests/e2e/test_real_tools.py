"""The vendors' own binaries, through our backends."""

import re

import pynvml as nv
import pytest
from pytest import approx

from tests.standin import CRASH, GIB, HANG, MIB
from tests.support.needs import program
from tests.support.watching import Watch


@pytest.fixture
def node(host):
    host.paths["nvidia_smi"] = program("nvidia-smi")
    return host.nvidia(gpus=3)


def test_nvidia_smi_and_nvml_agree(host, node):
    for number, gpu in enumerate(node.gpus, 1):
        gpu.set(utilization=31 * number, memory_utilization=7 * number, encoder=number, decoder=2)
        gpu.set(
            power_mw=123_456 * number, memory_used=number * GIB + 12345, temperature=50 + number
        )
        gpu.set(fan=40, pstate=number, throttle_bits=0x24, accounting_mode=1, pcie_width=8)
        for field in (3, 4, 5, 6):
            gpu.set_field(field, field * number)
    daemons = [host.serve(backend=name, interval="300ms") for name in ("nvidia-smi", "nvml")]
    gpu = node.gpus[1]
    gpu.start(host.process(10), 3 * GIB + 999, 40, average=37, memory_average=9)
    gpu.start(host.process(11), memory=None, peak=GIB)
    gpu.start(host.process(12))
    for daemon in daemons:
        daemon.after_polls()
    gpu.end(12, milliseconds=1234)
    tool, library = (daemon.after_polls(3) for daemon in daemons)

    # These depend on when each daemon started, or on per-process utilisation.
    apart = re.compile(
        r"^process_|^gpu_exporter|seconds_total|joules|^gpu_(workload|usage)_.*(start_time|util)"
    )
    shared = {name for name in tool.names() if not apart.search(name)}
    assert len(shared) >= 35
    for name in shared:
        tolerance = MIB if name.endswith("bytes") else 0.01 if name.endswith("watts") else 1e-4
        for sample in tool.all(name):
            labels = {key: value for key, value in sample.labels.items() if key != "backend"}
            assert library.get(name, **labels) == approx(sample.value, abs=tolerance), sample
    assert tool.get("gpu_process_duration_seconds", pid=12) == 1.234
    assert "secret" not in tool.text and not daemons[0].complaints()


@pytest.mark.parametrize("at_start", [False, True], ids=["later", "at start"])
@pytest.mark.parametrize("fault", [nv.NVML_ERROR_GPU_IS_LOST, nv.NVML_ERROR_UNKNOWN, HANG, CRASH])
def test_one_broken_gpu_does_not_hide_the_others(host, node, fault, at_start):
    if at_start:
        node.gpus[0].fail(fault)
    daemon = host.serve(backend="nvidia-smi", interval="200ms", timeout="1s")
    node.gpus[0].fail(fault)
    node.gpus[2].start(host.process(10))
    daemon.until(
        lambda s: (
            s.by("gpu", "gpu_up") == {"0": 0, "1": 1, "2": 1} and s.get("gpu_processes", gpu=2)
        )
    )
    node.gpus[0].recover()
    daemon.until(lambda s: s.total("gpu_up") == 3, seconds=30)
    assert len(daemon.lines("level=warning")) == 1


@pytest.mark.parametrize("at_start", [False, True], ids=["later", "at start"])
def test_many_hung_gpus_are_found_side_by_side(host, at_start):
    host.paths["nvidia_smi"] = program("nvidia-smi")
    node = host.nvidia(gpus=8)
    hung = node.gpus[:6]
    for gpu in hung if at_start else ():
        gpu.fail(HANG)
    daemon = host.serve(backend="nvidia-smi", interval="500ms", timeout="3s", ready=not at_start)
    for gpu in hung:
        gpu.fail(HANG)
    expected = {str(index): index >= 6 for index in range(8)}
    with Watch(daemon, "gpu_up") as watch:
        watch.until(lambda s: s.by("gpu", "gpu_up") == expected, seconds=3 * 3 + 2)  # not 7 * 3
    assert 0 not in watch.values("gpu_up", gpu=7)


def test_without_a_driver_the_tools_own_words_are_logged(host, node):
    node.fail(nv.NVML_ERROR_DRIVER_NOT_LOADED)
    host.paths["rocm_smi"] = program("rocm-smi")
    daemon = host.serve(backend=["nvidia-smi", "rocm-smi"])
    assert daemon.scrape().by("backend", "gpu_exporter_backend_up") == {
        "nvidia-smi": 0,
        "rocm-smi": 0,
    }
    assert daemon.lines("couldn't communicate with the NVIDIA driver")
    assert daemon.lines("rocm-smi does not work", "Driver not initialized")


@pytest.mark.parametrize("privileged", [0, 1])
def test_accounting_is_turned_on_through_the_tool(host, node, privileged):
    node.set(privileged=privileged)
    daemon = host.serve(
        backend="nvidia-smi", interval="200ms", processes={"enable_accounting": True}
    )
    assert daemon.after_polls(3).total("gpu_mode_enabled", mode="accounting") == 3 * privileged
    assert len(daemon.lines("as root")) == 1 - privileged
