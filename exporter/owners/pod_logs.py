"""Pod and container names, from the names of the kubelet's log folders. No log is opened."""

from __future__ import annotations

import os
import re

from exporter.linux import list_folder
from exporter.model.ownership import Owner
from exporter.owners.cgroups import Cgroup
from exporter.text import printable

# A name is cut to 255 characters, which can shorten the id.
_CONTAINER_LOG = re.compile(r"([^_]+)_([^_]+)_(.+)-([0-9a-f]{8,64})(?:\.log)?")
_PREFIX = 8


class PodLogs:
    """One listing of the folders."""

    def __init__(self, root: str) -> None:
        self._root = root
        self.pods: dict[str, tuple[str, str]] = {}
        """(namespace, pod) by UID."""
        self._containers: dict[str, list[tuple[str, Owner]]] = {}
        for name in list_folder(f"{root}/pods"):
            if len(parts := printable(name).split("_")) == 3:
                self.pods[parts[2]] = parts[0], parts[1]
        for name in list_folder(f"{root}/containers"):
            if match := _CONTAINER_LOG.fullmatch(printable(name)):
                pod, namespace, container, known = match.groups()
                entry = known, Owner(namespace, pod, container)
                self._containers.setdefault(known[:_PREFIX], []).append(entry)

    def owner(self, cgroup: Cgroup) -> Owner | None:
        for known, owner in self._containers.get(cgroup.container_id[:_PREFIX], ()):
            if cgroup.container_id.startswith(known):
                return owner
        if cgroup.pod_uid in self.pods:
            namespace, pod = self.pods[cgroup.pod_uid]
            containers = list_folder(f"{self._root}/pods/{namespace}_{pod}_{cgroup.pod_uid}")
            if len(containers) == 1:
                return Owner(namespace, pod, printable(containers[0]))
        return None


def is_readable(root: str) -> bool:
    return any(os.access(f"{root}/{name}", os.R_OK) for name in ("pods", "containers"))
