"""Joins what the host's processes and its schedulers say."""

from __future__ import annotations

import time
from collections.abc import Collection
from functools import partial
from typing import Any

from msgspec.structs import replace

from exporter.config import Config
from exporter.model.ownership import Allocation, Grants, Ownership, SlurmJob
from exporter.model.readings import Fault
from exporter.owners import job_dir
from exporter.owners.kubelet import Kubelet, finished_pods
from exporter.owners.pod_logs import PodLogs
from exporter.owners.processes import ProcessOwners
from exporter.owners.procfs import Procfs
from exporter.owners.users import Users
from exporter.sources import ErrorCounts, Feed, Source

_KUBELET_SECONDS = 5.0
_JOB_DIR_SECONDS = 1.0
_VIEW_SECONDS = 15.0
_TRUST_SECONDS = 4.5
_SIDE_READ_SECONDS = 0.5
DROP_AFTER_SECONDS = 30.0


def recent(feed: Feed[Grants] | None, now: float) -> tuple[float | None, Grants]:
    """When a scheduler's last answer was asked for, and the answer, unless it is too old."""
    answer = feed.latest if feed else None
    if answer and now - answer.asked < DROP_AFTER_SECONDS:
        return answer.asked, answer.value
    return None, Grants()


class HostOwners:
    """Every read of the host runs on a helper thread. Each source fails by itself."""

    def __init__(self, config: Config, schedulers: bool, errors: ErrorCounts) -> None:
        paths = config.paths
        source = partial(Source, errors=errors)
        self._paths = paths
        self._procfs = Procfs(paths.procfs, paths.sysfs)
        view = source("procfs", "work on the GPUs stays unattributed")
        self._view = Feed(view, self._procfs.check_view, _VIEW_SECONDS)
        self._pids = source("procfs", "a process stays unattributed")
        self._users = Users(source("users", "a user appears as a number"))
        self._pod_logs: Feed[PodLogs] | None = None
        self._finished: Feed[set[tuple[str, str]]] | None = None
        self._kubelet: Feed[Grants] | None = None
        self._job_dir: Feed[Grants] | None = None
        if paths.pod_logs:
            names = source("pod_logs", "new pods have no names", optional=True)
            self._pod_logs = Feed(names, partial(PodLogs, paths.pod_logs), _KUBELET_SECONDS)
        if schedulers and paths.kubelet_socket:
            kubelet = source("kubelet", "kubelet gives no allocations", optional=True)
            ask = partial(self._ask_kubelet, Kubelet(paths.kubelet_socket))
            self._kubelet = Feed(kubelet, ask, _KUBELET_SECONDS, patience=7.0)
            cost = "without pod cgroups, a finished pod holds its GPU until the kubelet drops it"
            self._finished = Feed(source("pod_cgroups", cost), self._find_finished_pods)
        if schedulers and paths.job_dir:
            jobs = source("job_dir", "job_dir gives no allocations")
            self._job_dir = Feed(jobs, partial(job_dir.read, paths.job_dir), _JOB_DIR_SECONDS)
        periodic = self._view, self._pod_logs, self._kubelet, self._job_dir
        self._periodic: list[Feed[Any]] = [feed for feed in periodic if feed]
        self._feeds = [*self._periodic, *filter(None, [self._finished])]
        # A pid hardly ever ends, is reused and is on a GPU again within one second.
        trust = _TRUST_SECONDS if config.interval in (None, 1.0) else 0.0
        self._processes = ProcessOwners(self._procfs, self._users, self._pod_logs, trust)
        self._job_users: dict[str, str] = {}
        self._pid_fault: Fault | None = None

    def _ask_kubelet(self, kubelet: Kubelet) -> Grants:
        allocations = kubelet.allocations()
        if not (allocations and self._pod_logs and self._finished):
            return Grants(allocations)
        self._pod_logs.refresh(_SIDE_READ_SECONDS)
        if self._pod_logs.source.up:
            self._finished.refresh(_SIDE_READ_SECONDS)
        answer = self._finished.latest
        is_recent = answer and time.monotonic() - answer.asked < DROP_AFTER_SECONDS
        finished = answer.value if answer and is_recent else set()
        return Grants(
            tuple(a for a in allocations if (a.owner.namespace, a.owner.pod) not in finished)
        )

    def _find_finished_pods(self) -> set[tuple[str, str]]:
        logs = self._pod_logs.latest if self._pod_logs else None
        return finished_pods(logs.value, self._paths.sysfs) if logs else set()

    def tick(self, now: float) -> float:
        if self._finished:
            self._finished.watch()
        self._users.tick(now, self._processes.uids)
        self._processes.table.watch()
        self._report_pids()
        return min(feed.tick(now) for feed in self._periodic)

    def _report_pids(self) -> None:
        fault = self._processes.table.fault
        if self._view.source.up is not False:  # else that has said it all
            self._pids.report(fault, is_new=fault != self._pid_fault)
            self._pid_fault = fault

    def sources_up(self) -> dict[str, bool]:
        sources = (*(feed.source for feed in self._feeds), self._users.source)
        up = {source.name: source.up for source in sources if source.up is not None}
        return up | ({"procfs": False} if self._pids.up is False else {})

    def wait_until_tried(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for feed in self._periodic:
            feed.wait_until_tried(deadline - time.monotonic())

    def stop(self) -> None:
        for feed in self._feeds:
            feed.stop()
        self._users.stop()
        self._processes.table.stop()

    def ownership(self, vendor: str, pids: Collection[int], complete: bool) -> Ownership:
        """`complete` says that `pids` has all of this vendor's processes."""
        now = time.monotonic()
        kubelet_asked, pods = recent(self._kubelet, now)
        job_dir_asked, slurm = recent(self._job_dir, now)
        named = {job.slurm_job: job.user for job in slurm.jobs if job.user}
        sees_host = self._procfs.sees_host
        # Until it is known whose pids these are, a lookup might name the wrong process.
        wanted = () if sees_host is None else pids
        processes = self._processes.identify(vendor, wanted, named, complete)
        jobs = self._jobs(slurm.jobs)
        return Ownership(
            processes=processes,
            allocations=pods.allocations + tuple(_with_user(a, jobs) for a in slurm.allocations),
            jobs=tuple(jobs.values()),
            kubelet_asked=kubelet_asked,
            job_dir_asked=job_dir_asked,
            sees_all_pids=bool(sees_host),
        )

    def _jobs(self, listed: tuple[SlurmJob, ...]) -> dict[str, SlurmJob]:
        """A job that is listed without a user keeps the one that its processes had."""
        running = self._processes.job_users()
        users = self._job_users | running
        jobs = {job: SlurmJob(job, user) for job, user in running.items()}
        for job in listed:
            jobs[job.slurm_job] = replace(job, user=job.user or users.get(job.slurm_job, ""))
        self._job_users = {name: job.user for name, job in jobs.items()}
        return jobs


def _with_user(allocation: Allocation, jobs: dict[str, SlurmJob]) -> Allocation:
    owner = allocation.owner
    return replace(allocation, owner=replace(owner, user=jobs[owner.slurm_job].user))
