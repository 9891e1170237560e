"""The catalogue's metrics for one snapshot."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from exporter.metrics.catalogue import SCOPE_LABELS, Metric
from exporter.metrics.formats import Family, Labels, escaped, label_text
from exporter.model.snapshot import Gpu, Process, Snapshot

_Subjects = dict[str, list[tuple[Labels, Any]]]


def distinct_gpus(snapshot: Snapshot) -> Iterable[Gpu]:
    """Two vendors' GPUs without UUIDs can share their labels. Then one that is up has them."""
    gpus: dict[tuple[int, str], Gpu] = {}
    for gpu in snapshot.gpus:
        if gpu.up or (gpu.index, gpu.uuid) not in gpus:
            gpus[gpu.index, gpu.uuid] = gpu
    return gpus.values()


def families(snapshot: Snapshot, metrics: Iterable[Metric], process_limit: int) -> Iterator[Family]:
    subjects = {
        scope: [(labels, label_text(labels), subject) for labels, subject in members]
        for scope, members in _subjects(snapshot, process_limit).items()
    }
    for metric in metrics:
        get, members = metric.get, subjects[metric.scope]
        samples: list[tuple[str, float]] = []
        if metric.labels:
            for labels, text, subject in members:
                if values := get(subject):
                    _add_labelled(samples, _template(text, labels, metric.labels).format, values)
        else:
            samples = [(text, v) for _, text, subject in members if (v := get(subject)) is not None]
        if samples:
            yield Family(
                metric.name, metric.help, "counter" if metric.is_counter else "gauge", samples
            )


def _template(text: str, labels: Labels, names: tuple[str, ...]) -> str:
    """A subject's labels, with a place for `str.format` to put each of a metric's own."""
    if "{" in text[1:] or "}" in text[:-1]:
        labels = {key: v.replace("{", "{{").replace("}", "}}") for key, v in labels.items()}
    return f"{{{label_text(labels | {name: f'{{{n}}}' for n, name in enumerate(names)})}}}"


def _add_labelled(
    samples: list[tuple[str, float]], fill: Callable[..., str], values: dict[Any, Any]
) -> None:
    """A key is the next label's value, or a tuple with those of all the remaining labels."""
    for key, value in values.items():
        if type(value) is dict:
            _add_labelled(samples, partial(fill, escaped(key)), value)
        elif type(key) is tuple:
            samples.append((fill(*map(escaped, key)), value))
        else:
            samples.append((fill(escaped(key)), value))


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
