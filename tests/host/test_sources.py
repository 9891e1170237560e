"""Each thing that the daemon reads on the host hangs, fails and comes back."""

import errno
import os
import pwd
import signal

import pytest

from tests.standin import HANG
from tests.support.amd import Card
from tests.support.host import write
from tests.support.sources import METRICS, SOURCES, FullHost, sources_down, sources_up
from tests.support.waiting import eventually
from tests.support.watching import Watch

pytestmark = pytest.mark.slow


@pytest.fixture
def full(host, kubelet):
    return FullHost(host, kubelet)


@pytest.mark.parametrize("fault", [HANG, errno.EIO], ids=["hangs", "fails"])
@pytest.mark.parametrize("source", SOURCES)
def test_only_its_own_metric_and_one_log_line_say_so(full, source, fault):
    daemon = full.serve(interval="500ms")
    names = ("gpu_up", "gpu_power_watts", "gpu_exporter_backend_up", "gpu_workload_allocated")
    with Watch(daemon, *METRICS, *names, "process_start_time_seconds") as watch:
        full.strike(source, fault)
        watch.until(sources_down, 40)
        scrape = daemon.after_polls(3)
        assert sources_down(scrape) == {source}
        assert scrape.total("gpu_exporter_errors_total") > 0
        assert bool(scrape.all("gpu_pci_devices")) == (source != "pci_bus")
        assert daemon.request("/-/healthy").status == 200
        full.recover()
        watch.until(lambda s: sources_up(s) >= set(SOURCES))
    for scrape in watch.scrapes:
        assert sources_down(scrape) <= {source}
        assert scrape.total("gpu_up") == 2 and scrape.total("gpu_power_watts") == 140
        assert scrape.get("gpu_exporter_backend_up") == 1
        assert scrape.get("gpu_workload_allocated", pod="train") == 1
        assert scrape.get("gpu_workload_allocated", slurm_job=42) == 1
    (line,) = daemon.lines("level=warning")
    assert f"subject={source}" in line
    assert len(eventually(lambda: daemon.lines("recovered", f"subject={source}"))) == 1


def user_of(scrape, pid):
    return scrape.labels("gpu_process_info", pid=pid)["user"]


def test_other_processes_are_named_while_one_pids_files_hang(full):
    daemon = full.serve()
    full.strike("procfs", HANG)
    daemon.until(sources_down)
    other = full.arrive()
    assert user_of(daemon.until(lambda s: user_of(s, other) == "root"), full.pid) == ""
    full.recover()
    daemon.until(lambda s: user_of(s, full.pid) == "root")


def test_a_pid_that_hangs_for_good_is_no_fault_once_it_has_left_the_gpu(full):
    daemon = full.serve()
    full.strike("procfs", HANG)
    daemon.until(sources_down)
    full.node.gpus[1].end(full.pid)
    daemon.until(lambda s: not sources_down(s))


@pytest.mark.parametrize(
    "fault", [HANG, errno.EIO, errno.ENOENT], ids=["hangs", "fails", "unknown"]
)
def test_other_users_are_named_and_a_missing_name_is_asked_for_again(full, fault):
    daemon = full.serve()
    full.strike("users", fault)
    daemon.until(lambda s: user_of(s, full.pid) == str(full.uid))
    other = full.arrive(uid=65534)
    daemon.until(lambda s: user_of(s, other) == pwd.getpwuid(65534).pw_name)
    full.recover()
    name = pwd.getpwuid(full.uid).pw_name
    daemon.until(lambda s: s.get("gpu_workload_processes", user=name) == 1)


def test_a_source_comes_back_although_its_hung_read_never_does(host):
    host.nvidia()
    device = host.sysfs / "bus/pci/devices/0000:1a:00.0"
    write(device / "vendor", "0x10de")
    os.mkfifo(device / "class")
    daemon = host.serve(interval="1s")
    daemon.until(lambda s: s.get("gpu_exporter_source_up", source="pci_bus") == 0)
    write(device / "class", "0x030200")
    daemon.until(lambda s: s.get("gpu_pci_devices") == 1, seconds=30)


def test_a_config_that_hangs_is_refused_and_holds_up_no_signal(full):
    daemon = full.serve()
    full.libc.fail_files(full.host.config_path, HANG)
    daemon.signal(signal.SIGHUP)
    scrape = daemon.until(lambda s: s.get("gpu_exporter_config_last_reload_successful") == 0)
    assert scrape.total("gpu_up") == 2 and not sources_down(scrape)
    assert len(eventually(lambda: daemon.lines("keeping the previous config", "no answer"))) == 1
    daemon.signal(signal.SIGUSR1)
    daemon.until(lambda s: s.get("gpu_exporter_driver_released") == 1)
    full.recover()
    daemon.signal(signal.SIGHUP)
    daemon.until(lambda s: s.get("gpu_exporter_config_last_reload_successful") == 1)


def test_a_hung_search_for_one_vendors_cards_spares_the_other_vendor(full):
    Card(full.host, 0, bus=0x41)
    full.libc.fail_files(full.host.sysfs / "class/drm", HANG)
    daemon = full.serve(backend=["nvml", "amdgpu"])
    assert daemon.scrape().by("backend", "gpu_exporter_backend_up") == {"nvml": 1, "amdgpu": 0}
    full.recover()
    daemon.until(lambda s: s.total("gpu_up") == 3)


def test_sigterm_ends_it_while_everything_hangs(full):
    daemon = full.serve()
    full.libc.fail_files("/", HANG)
    full.node.fail(HANG)
    daemon.signal(signal.SIGHUP)
    daemon.until(lambda s: "own_process" in sources_down(s))
    daemon.signal(signal.SIGHUP)
    daemon.signal(signal.SIGTERM)
    assert daemon.process.wait(2) == 0


def test_sigterm_ends_it_while_its_first_config_hangs(host):
    os.mkfifo(host.config_path)
    daemon = host.launch("serve", f"--config.file={host.config_path}")
    with open(host.config_path, "w"):  # returns once the daemon has opened it too
        daemon.signal(signal.SIGTERM)
        assert daemon.process.wait(2) == 0


def test_a_kubelet_that_stops_shows_while_the_driver_is_released(full, kubelet):
    daemon = full.serve()
    daemon.signal(signal.SIGUSR1)
    daemon.until(lambda s: s.get("gpu_exporter_driver_released") == 1)
    kubelet.stop()
    daemon.until(lambda s: sources_down(s) == {"kubelet"})
