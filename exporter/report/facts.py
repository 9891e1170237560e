"""What a source says about a period, whichever kind of source it is."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from exporter.model.usage import Capacity, Use
from exporter.report.period import Day

Progress = Callable[[int, int], None]
"""Takes how much is done, and of how much."""


class ReportError(Exception):
    """No report can be made."""


class Key(NamedTuple):
    values: tuple[str, ...]
    """One for each column that the report is grouped by."""
    model: str
    profile: str


class Place(NamedTuple):
    node: str
    model: str
    day: str


@dataclass
class Facts:
    start: float = 0.0
    end: float = 0.0
    days: list[Day] = field(default_factory=list)
    uses: dict[Key, Use] = field(default_factory=dict)
    by_place: dict[Place, Use] = field(default_factory=dict)
    capacities: dict[Place, Capacity] = field(default_factory=dict)
    boards: dict[tuple[str, str], float] = field(default_factory=dict)
    """By node and model."""
    profile_boards: dict[tuple[str, str], float] = field(default_factory=dict)
    """By model and profile."""
    idlers: dict[Key, Use] = field(default_factory=dict)
    """Each key's one value names the holder."""
    silent: list[str] = field(default_factory=list)
    """The sources that gave no answer, each with the cause."""
    notes: list[str] = field(default_factory=list)

    def add_use(self, key: Key, use: Use) -> None:
        self.uses.setdefault(key, Use()).add(use)

    def add_boards(self, node: str, model: str, boards: float) -> None:
        self.boards[node, model] = max(self.boards.get((node, model), 0.0), boards)


class JobGpu(NamedTuple):
    job: str
    """Its full name, such as `job 42` or `ml/train`."""
    node: str
    gpu: str
    gpu_instance: str
    uuid: str
    model: str
    memory_bytes: float | None
    use: Use


def gpu_key(node: str, uuid: str) -> str:
    """A real UUID stays when a node's name changes. What stands in for one needs the node."""
    return uuid if uuid.startswith("GPU-") else f"{node}/{uuid}"


def holder_name(namespace: str, name: str, slurm_job: str, user: str) -> str:
    if slurm_job:
        return f"job {slurm_job} ({user})" if user else f"job {slurm_job}"
    return "/".join(filter(None, (namespace or user, name))) or "a container"
