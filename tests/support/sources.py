"""A host that uses every source, and a way to break each."""

import itertools
import pwd

from tests.standin.libc import Libc
from tests.support.host import write

OWNER_SOURCES = ("procfs", "users", "pod_logs", "pod_cgroups", "kubelet", "job_dir")
OTHER_SOURCES = ("pci_bus", "web_config", "own_process", "xid_events")
SOURCES = OWNER_SOURCES + OTHER_SOURCES
METRICS = ("gpu_exporter_owner_source_up", "gpu_exporter_source_up")


def sources_down(scrape):
    return {s.labels["source"] for name in METRICS for s in scrape.all(name) if not s.value}


def sources_up(scrape):
    return {s.labels["source"] for name in METRICS for s in scrape.all(name) if s.value}


class FullHost:
    """GPU 0 has a pod that works, and GPU 1 a Slurm job that idles."""

    def __init__(self, host, kubelet, gpus=2):
        self.host, self.node = host, host.nvidia(gpus=gpus)
        self.libc = Libc(self.node)
        busy, idle, *_ = self.node.gpus
        pod = host.pod("ml", "train")
        kubelet.grant(pod, busy.uuid)
        kubelet.start()
        busy.set(utilization=100)
        busy.start(host.process(10, cgroup=pod.cgroup()), utilization=100)
        write(host.jobs / idle.uuid, "42 user=ada\n")
        write(host.sysfs / "bus/pci/devices/0000:1a:00.0/class", "0x030200")
        write(host.sysfs / "bus/pci/devices/0000:1a:00.0/vendor", "0x10de")
        self._web_config = host.root / "web.yaml"
        write(self._web_config, "http_server_config: {http2: false}\n")
        self._pids = itertools.count(40_000)
        self._uids = itertools.chain(
            (user.pw_uid for user in pwd.getpwall() if user.pw_uid), itertools.count(62_000)
        )

    def serve(self, **config):
        paths, web = {"job_dir": str(self.host.jobs)}, {"config_file": str(self._web_config)}
        daemon = self.host.serve(env=self.libc.environment, paths=paths, web=web, **config)
        daemon.until(lambda scrape: sources_up(scrape) >= set(SOURCES))
        return daemon

    def arrive(self, uid=0, pid=None):
        """A new process opens GPU 1."""
        pid = pid or next(self._pids)
        self.node.gpus[1].start(self.host.process(pid, uid=uid))
        return pid

    def strike(self, source, fault):
        """`fault` is HANG or an errno."""
        host = self.host
        if source == "xid_events":
            self.node.fail(fault if fault >= 999 else 999, "nvmlEventSetWait_v2")
        elif source == "users":
            self.uid = next(self._uids)
            self.libc.fail_user(self.uid, fault)
            self.pid = self.arrive(self.uid)
        elif source == "procfs":
            self.pid = next(self._pids)
            self.libc.fail_files(host.procfs / f"{self.pid}/cgroup", fault)
            self.arrive(pid=self.pid)
        else:
            paths = {
                "pod_logs": host.logs / "pods",
                "pod_cgroups": host.sysfs / "fs/cgroup",
                "kubelet": host.kubelet_socket,
                "job_dir": host.jobs,
                "pci_bus": host.sysfs / "bus/pci",
                "web_config": self._web_config,
                "own_process": "/proc/self/",
            }
            self.libc.fail_files(paths[source], fault)

    def recover(self):
        self.libc.recover()
        self.node.recover()
