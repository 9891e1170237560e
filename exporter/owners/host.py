"""Joins what the host's processes and its schedulers say."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from exporter.config.schema import Paths
from exporter.logs import fields, log
from exporter.model.ownership import Allocation, Ownership, SlurmJob
from exporter.owners import job_dir, pod_logs
from exporter.owners.kubelet import Kubelet
from exporter.owners.processes import ProcessOwners
from exporter.owners.procfs import HOST_PID_FIX, Procfs
from exporter.owners.source import Grants, Source
from exporter.owners.users import Users

_KUBELET_SECONDS = 5.0
_JOB_DIR_SECONDS = 1.0


class HostOwners:
    def __init__(
        self, paths: Paths, schedulers: bool, on_error: Callable[[str, str], None]
    ) -> None:
        self._paths = paths
        self._procfs = Procfs(paths.procfs)
        self._users = Users()
        self._lock = threading.Lock()
        self._by_vendor: dict[str, ProcessOwners] = {}
        self._job_users: dict[str, str] = {}
        self._sources: dict[str, Source] = {}
        if schedulers and paths.kubelet_socket:
            fetch = Kubelet(paths.kubelet_socket, paths).fetch
            self._sources["kubelet"] = Source("kubelet", _KUBELET_SECONDS, fetch, on_error, True)
        if schedulers and paths.job_dir:
            read = partial(job_dir.read, paths.job_dir)
            self._sources["job_dir"] = Source("job_dir", _JOB_DIR_SECONDS, read, on_error)
        self._procfs_up = self._procfs.sees_host and not self._procfs.hides_pids
        if not self._procfs_up:
            fix = (
                HOST_PID_FIX if not self._procfs.sees_host else "run as root, or check paths.procfs"
            )
            log.warning(
                f"cannot see the host's pids, so work on the GPUs stays unattributed; {fix}",
                extra=fields(procfs=paths.procfs),
            )

    def wait_for_schedulers(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for source in self._sources.values():
            source.tried.wait(max(deadline - time.monotonic(), 0))

    def stop(self) -> None:
        for source in self._sources.values():
            source.stop()

    def ownership(self, vendor: str, pids: Iterable[int], complete: bool) -> Ownership:
        """`complete` says that `pids` has all of this vendor's processes."""
        now = time.monotonic()
        answers = {name: source.answer(now) for name, source in self._sources.items()}
        kubelet_asked, pods = answers.get("kubelet", (None, Grants()))
        job_dir_asked, slurm = answers.get("job_dir", (None, Grants()))
        named = {job.slurm_job: job.user for job in slurm.jobs if job.user}
        with self._lock:
            if vendor not in self._by_vendor:
                self._by_vendor[vendor] = ProcessOwners(self._paths, self._procfs, self._users)
            processes = self._by_vendor[vendor].identify(pids, named, now, complete)
            jobs = self._jobs(slurm.jobs)
        sources_up = {name: source.is_up(now) for name, source in self._sources.items()}
        sources_up["procfs"] = self._procfs_up
        if self._paths.pod_logs:
            sources_up["pod_logs"] = pod_logs.is_readable(self._paths.pod_logs)
        return Ownership(
            processes=processes,
            allocations=pods.allocations + tuple(_with_user(a, jobs) for a in slurm.allocations),
            jobs=tuple(jobs.values()),
            kubelet_asked=kubelet_asked,
            job_dir_asked=job_dir_asked,
            sees_all_pids=self._procfs.sees_host,
            sources_up=sources_up,
        )

    def _jobs(self, listed: tuple[SlurmJob, ...]) -> dict[str, SlurmJob]:
        """A job that is listed without a user keeps the one that its processes had."""
        running = {j: u for owners in self._by_vendor.values() for j, u in owners.job_users.items()}
        users = self._job_users | running
        jobs = {job: SlurmJob(job, user) for job, user in running.items()}
        for job in listed:
            jobs[job.slurm_job] = replace(job, user=job.user or users.get(job.slurm_job, ""))
        self._job_users = {name: job.user for name, job in jobs.items()}
        return jobs


def _with_user(allocation: Allocation, jobs: dict[str, SlurmJob]) -> Allocation:
    owner = allocation.owner
    return replace(allocation, owner=replace(owner, user=jobs[owner.slurm_job].user))
