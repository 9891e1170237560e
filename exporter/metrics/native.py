"""The catalogue's metrics for one snapshot."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import Metric as Family
from prometheus_client.samples import Sample

from exporter.metrics.catalogue import SCOPE_LABELS, Metric
from exporter.model.snapshot import Gpu, Process, Snapshot

Labels = dict[str, str]
_Subjects = dict[str, list[tuple[Labels, Any]]]


def distinct_gpus(snapshot: Snapshot) -> Iterable[Gpu]:
    """Two vendors' GPUs without UUIDs can share their labels. Then one that is up has them."""
    gpus: dict[tuple[int, str], Gpu] = {}
    for gpu in snapshot.gpus:
        if gpu.up or (gpu.index, gpu.uuid) not in gpus:
            gpus[gpu.index, gpu.uuid] = gpu
    return gpus.values()


def families(snapshot: Snapshot, metrics: Iterable[Metric], process_limit: int) -> Iterator[Family]:
    subjects = _subjects(snapshot, process_limit)
    for metric in metrics:
        samples: list[Sample] = []
        for labels, subject in subjects[metric.scope]:
            value = metric.get(subject)
            if value is None:
                continue
            if metric.labels:
                _add_labelled(samples, metric.name, labels, metric.labels, value)
            else:
                samples.append(Sample(metric.name, labels, value))
        if samples:
            kind = "counter" if metric.is_counter else "gauge"
            family = Family(metric.name.removesuffix("_total"), metric.help, kind)
            family.samples = samples
            yield family


def _add_labelled(
    samples: list[Sample], name: str, labels: Labels, names: tuple[str, ...], values: dict[Any, Any]
) -> None:
    """A key is the next label's value, or a tuple with those of all the remaining labels."""
    for key, value in values.items():
        if isinstance(key, tuple):
            samples.append(Sample(name, labels | dict(zip(names, key, strict=True)), value))
        elif len(names) == 1:
            samples.append(Sample(name, labels | {names[0]: key}, value))
        else:
            _add_labelled(samples, name, labels | {names[0]: key}, names[1:], value)


def _subjects(snapshot: Snapshot, limit: int) -> _Subjects:
    subjects: _Subjects = {scope: [] for scope in SCOPE_LABELS}

    def add(scope: str, place: Labels, members: Iterable[Any]) -> None:
        names = SCOPE_LABELS[scope][len(place) :]
        subjects[scope] += [
            (place | {name: str(getattr(member, name)) for name in names}, member)
            for member in members
        ]

    def add_processes(place: Labels, processes: tuple[Process, ...]) -> None:
        add("process", place, processes[:limit])
        subjects["omitted"].append((place, max(len(processes) - limit, 0)))

    for gpu in distinct_gpus(snapshot):
        place = {"gpu": str(gpu.index), "uuid": gpu.uuid}
        subjects["gpu"].append((place, gpu))
        add("mig", place, gpu.mig_instances)
        add("workload", place, gpu.workloads)
        if gpu.processes or gpu.process_count is not None:
            add_processes(place, gpu.processes)
    if snapshot.unplaced_processes:
        add_processes({"gpu": "", "uuid": ""}, snapshot.unplaced_processes)
    add("pod", {}, snapshot.pods)
    add("tenant", {}, snapshot.usage.tenants)
    add("model", {}, snapshot.usage.models)
    for labels, member in subjects["pod"] + subjects["tenant"]:
        labels |= member.labels
    subjects["backend"] = [({"backend": status.name}, status) for status in snapshot.backends]
    subjects["node"] = [({}, snapshot)]
    return subjects
