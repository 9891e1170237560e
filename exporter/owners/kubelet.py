"""The allocations of the pods that have not finished."""

from __future__ import annotations

import os

from exporter.config.schema import Paths
from exporter.logs import Problems
from exporter.model.ownership import Allocation
from exporter.model.readings import Fault
from exporter.owners import cgroups, pod_resources
from exporter.owners.pod_logs import PodLogs
from exporter.owners.source import Grants, unreadable


class Kubelet:
    def __init__(self, socket_path: str, paths: Paths) -> None:
        self._socket_path = socket_path
        self._paths = paths
        self._replies_hash: int | None = None
        self._allocations: tuple[Allocation, ...] = ()
        self._problems = Problems()

    def fetch(self) -> Grants:
        try:
            os.stat(self._socket_path)
        except OSError as error:
            raise unreadable(error) from None
        from exporter.owners.kubelet_client import ask

        replies = ask(self._socket_path)
        if hash(replies) != self._replies_hash:
            self._allocations = pod_resources.allocations(*replies)
            self._replies_hash = hash(replies)
        finished = self._finished_pods() if self._allocations else set()
        return Grants(
            tuple(a for a in self._allocations if (a.owner.namespace, a.owner.pod) not in finished)
        )

    def _finished_pods(self) -> set[tuple[str, str]]:
        """The kubelet may list a pod until it is deleted. By then it has logs but no cgroup."""
        if self._paths.pod_logs is None:
            return set()
        # Logs come first: the kubelet makes a pod's cgroup before its log folder.
        pods = PodLogs(self._paths.pod_logs).pods
        live = cgroups.live_pods(self._paths.sysfs)
        if live is None:
            message = (
                f"no pod cgroups under {self._paths.sysfs}/fs/cgroup, so a finished pod holds its "
                "GPU until the kubelet drops it; mount the host's /sys and set paths.sysfs"
            )
            self._problems.update({"pod cgroups": Fault("unavailable", message)})
            return set()
        self._problems.update({})
        return set(pods.values()) - {pods[uid] for uid in live if uid in pods}
