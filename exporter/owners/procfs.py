"""Facts about a process. Its arguments and environment are never read: they hold secrets."""

from __future__ import annotations

import contextlib
import os
import re
from typing import NamedTuple

from exporter.linux import list_folder, read_file
from exporter.owners import cgroups
from exporter.owners.cgroups import Cgroup
from exporter.text import printable

_HOST_PID_NAMESPACE = "pid:[4026531836]"
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd")
_STEP_TITLE = re.compile(r"slurmstepd: \[(\d+)\.")

HOST_PID_FIX = "set hostPID: true on the pod, or run the container with --pid=host"


class Stat(NamedTuple):
    command: str
    parent: int
    started: int


class Facts(NamedTuple):
    stat: Stat
    uid: int | None
    cgroup: Cgroup | None


class Procfs:
    def __init__(self, root: str) -> None:
        self.root = root
        try:
            self.sees_host = os.readlink(f"{root}/self/ns/pid") == _HOST_PID_NAMESPACE
        except OSError:
            self.sees_host = True

    @property
    def hides_pids(self) -> bool:
        """Mounted with hidepid, or missing."""
        return not os.access(f"{self.root}/1/stat", os.R_OK)

    def stamp(self, pid: int) -> tuple[int, int] | None:
        """A cheap sign of life. While it stays the same, so does the process."""
        try:
            status = os.stat(f"{self.root}/{pid}/stat")
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns

    def stat(self, pid: int) -> Stat | None:
        # The name may hold anything, brackets too.
        head, _, tail = read_file(f"{self.root}/{pid}/stat").rpartition(")")
        fields = tail.split()
        try:
            # One tick is added so that a start at boot is not 0, which means unknown.
            return Stat(printable(head.partition("(")[2]), int(fields[1]), int(fields[19]) + 1)
        except (IndexError, ValueError):
            return None

    def facts(self, pid: int) -> Facts | None:
        stat = self.stat(pid)
        if stat is None or not (self.sees_host or self._has_gpu_open(pid)):
            return None
        uid = re.search(r"^Uid:\s+(\d+)", read_file(f"{self.root}/{pid}/status"), re.MULTILINE)
        content = read_file(f"{self.root}/{pid}/cgroup")
        after = self.stat(pid)
        if after is None or after.started != stat.started:
            return None
        return Facts(
            stat, int(uid[1]) if uid else None, cgroups.parse(content) if content else None
        )

    def _has_gpu_open(self, pid: int) -> bool:
        """Old drivers give host pids to a container, where the same number is someone else."""
        folder = f"{self.root}/{pid}/fd"
        for name in list_folder(folder):
            with contextlib.suppress(OSError):
                if os.readlink(f"{folder}/{name}").startswith(_GPU_DEVICES):
                    return True
        return False

    def slurm_job_of_step(self, sysfs: str, step: str) -> str:
        """A SLUID holds no job id, but the step daemon shows it in its process title."""
        for pid in read_file(f"{sysfs}/fs/cgroup{step}/slurm/cgroup.procs").split():
            if self._is_step_daemon(pid) and (
                title := _STEP_TITLE.match(read_file(f"{self.root}/{pid}/cmdline"))
            ):
                return title[1]
        return ""

    def _is_step_daemon(self, pid: str) -> bool:
        stat = self.stat(int(pid)) if pid.isdigit() else None
        return stat is not None and stat.command == "slurmstepd"
