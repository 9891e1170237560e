"""Who runs a process, and who was granted a device."""

from __future__ import annotations

from msgspec import Struct


class OwnerLabels(Struct, frozen=True, gc=False):
    """What names a workload in metrics, JSON and CSV. Labels that do not apply are empty."""

    namespace: str = ""
    pod: str = ""
    container: str = ""
    slurm_job: str = ""
    user: str = ""


class Owner(OwnerLabels, frozen=True, order=True, gc=False, cache_hash=True):
    """A workload."""

    @property
    def tenant(self) -> Owner:
        """Those who may use one allocation: all the containers of a pod, else just this one."""
        return Owner(self.namespace, self.pod) if self.pod else self


class ProcessIdentity(Struct, frozen=True, gc=False):
    started: int = 0
    """Differs between two lives of one pid. 0 if unknown."""
    command: str = ""
    user: str = ""
    owner: Owner | None = None


class Allocation(Struct, frozen=True, gc=False):
    owner: Owner
    device: str
    """In lower case: a GPU or MIG UUID, a PCI address, an index, or an `Identity` alias."""
    instance: str = ""
    """A MIG instance of that GPU: its id, or `<profile>@<first memory slice>`."""
    fraction: float | None = 1.0
    """Of the device. None if it is shared in unknown parts."""


class SlurmJob(Struct, frozen=True):
    slurm_job: str
    user: str = ""
    account: str = ""
    partition: str = ""


class Grants(Struct, frozen=True):
    """One answer of a scheduler."""

    allocations: tuple[Allocation, ...] = ()
    jobs: tuple[SlurmJob, ...] = ()


class Ownership(Struct, frozen=True, kw_only=True):
    """All that is known about owners at one poll."""

    processes: dict[int, ProcessIdentity] = {}
    allocations: tuple[Allocation, ...] = ()
    jobs: tuple[SlurmJob, ...] = ()
    kubelet_asked: float | None = None
    """When the kubelet's current answer was asked for, on the monotonic clock."""
    job_dir_asked: float | None = None
    sees_all_pids: bool = True
