"""Pid to owner. A process is looked up once in its life."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from exporter.config.schema import Paths
from exporter.model.ownership import Owner, ProcessIdentity
from exporter.owners.pod_logs import PodLogs
from exporter.owners.procfs import Facts, Procfs
from exporter.owners.users import Users

_RELIST_SECONDS = 1.0
_SHORT_ID = 12


@dataclass(slots=True)
class _Entry:
    stamp: tuple[int, int]
    facts: Facts
    identity: ProcessIdentity
    settled: bool = False
    """False while a name is pending."""


class ProcessOwners:
    def __init__(self, paths: Paths, procfs: Procfs, users: Users) -> None:
        self._paths = paths
        self._procfs = procfs
        self._users = users
        self._entries: dict[int, _Entry] = {}
        self._pod_logs: PodLogs | None = None
        self._listed_at = 0.0
        self._now = 0.0
        self.job_users: dict[str, str] = {}
        """One user for each job with processes, so that its series do not split."""

    def identify(
        self, pids: Iterable[int], named_users: Mapping[str, str], now: float, forget_others: bool
    ) -> dict[int, ProcessIdentity]:
        """`named_users` has the users that the scheduler gives for its jobs."""
        self._now = now
        self.job_users.update(named_users)
        known = self._entries
        entries = {pid: entry for pid in pids if (entry := self._entry(pid, known.get(pid)))}
        self._entries = entries if forget_others else known | entries
        jobs = set()
        for entry in self._entries.values():
            owner = entry.identity.owner
            if not entry.settled or (
                owner and owner.slurm_job and owner.user != self.job_users.get(owner.slurm_job)
            ):
                self._name(entry)
                owner = entry.identity.owner
            if owner and owner.slurm_job:
                jobs.add(owner.slurm_job)
        self.job_users = {job: self.job_users[job] for job in jobs}
        return {pid: entry.identity for pid, entry in entries.items()}

    def _entry(self, pid: int, entry: _Entry | None) -> _Entry | None:
        stamp = self._procfs.stamp(pid)
        if stamp is None or (entry and entry.stamp == stamp):
            return stamp and entry
        if entry and (stat := self._procfs.stat(pid)) and stat.started == entry.facts.stat.started:
            entry.stamp = stamp
            return entry
        facts = self._procfs.facts(pid)
        return facts and _Entry(stamp, facts, ProcessIdentity())

    def _name(self, entry: _Entry) -> None:
        stat, uid, _ = entry.facts
        user = "" if uid is None else self._users.name(uid)
        owner = self._owner(entry.facts, user)
        entry.identity = ProcessIdentity(stat.started, stat.command, user or "", owner)
        entry.settled = user is not None and (owner is not None or entry.facts.cgroup is None)

    def _owner(self, facts: Facts, user: str | None) -> Owner | None:
        cgroup = facts.cgroup
        if cgroup is None:
            return None
        if cgroup.in_kubernetes or cgroup.container_id:
            # From a private cgroup namespace, a neighbour's path may show nothing but its id.
            pod = self._pod_logs.owner(cgroup) if self._pod_logs else None
            if pod is None and self._paths.pod_logs and self._may_relist(cgroup.in_kubernetes):
                self._pod_logs, self._listed_at = PodLogs(self._paths.pod_logs), self._now
                pod = self._pod_logs.owner(cgroup)
            if pod or cgroup.in_kubernetes:
                return pod
        if cgroup.slurm_job or cgroup.slurm_step:
            job = cgroup.slurm_job or self._procfs.slurm_job_of_step(
                self._paths.sysfs, cgroup.slurm_step
            )
            if cgroup.slurm_uid is not None:
                user = self._users.name(cgroup.slurm_uid)
            if not job or not (user or job in self.job_users):
                return None
            return Owner(slurm_job=job, user=self.job_users.setdefault(job, user or ""))
        if cgroup.container_id:
            return Owner(container=cgroup.container_id[:_SHORT_ID])
        return Owner(user=user) if user else None

    def _may_relist(self, can_wait: bool) -> bool:
        """A pod waits for its name; any other container is named at once, so must be sure."""
        return self._now - self._listed_at > (_RELIST_SECONDS if can_wait else 0)
