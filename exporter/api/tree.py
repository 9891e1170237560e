"""Splits the processes on the GPUs into one process tree and everyone else."""

from __future__ import annotations

from collections.abc import Iterable

from exporter.model.ownership import Owner, Ownership, ProcessIdentity
from exporter.owners.procfs import Procfs

TREE = Owner(user="this process tree")
_OTHERS = Owner(user="others")
_DEEPEST = 256


class TreeOwners:
    """Takes the place of the host's owners, so that the ledger works out the tree's share."""

    def __init__(self, procfs: str, root: int) -> None:
        self._procfs = Procfs(procfs)
        self._root = root
        self._known: dict[str, dict[int, ProcessIdentity]] = {}

    def ownership(self, vendor: str, pids: Iterable[int], complete: bool) -> Ownership:
        before = self._known.get(vendor, {})
        found = {}
        for pid in pids:
            stat = self._procfs.stat(pid)
            if stat and pid in before and before[pid].started == stat.started:
                found[pid] = before[pid]  # it stays in the tree, even once its parent has gone
            elif stat:
                owner = TREE if self._descends(pid) else _OTHERS
                found[pid] = ProcessIdentity(stat.started, stat.command, owner=owner)
        self._known[vendor] = found if complete else before | found
        return Ownership(processes=found, sees_all_pids=self._procfs.sees_host)

    def _descends(self, pid: int) -> bool:
        for _ in range(_DEEPEST):
            if pid == self._root:
                return True
            stat = self._procfs.stat(pid)
            if stat is None:
                break
            pid = stat.parent
        return False

    def wait_for_schedulers(self, seconds: float) -> None:
        """It asks none."""

    def stop(self) -> None:
        """It runs nothing."""
