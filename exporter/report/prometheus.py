"""Facts from the tenants' counters, and a job's from its workloads' series."""

from __future__ import annotations

import json
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

from exporter.model.usage import Capacity, Use
from exporter.report.facts import (
    Facts,
    JobGpu,
    Key,
    Place,
    Progress,
    ReportError,
    gpu_key,
    holder_name,
)
from exporter.report.period import Period
from exporter.report.promql import Family, Rises, Server, one_of

_DAY = 86400
_QUANTITIES = ("held_seconds", "busy_seconds", "idle_seconds", "energy_joules")
_OF_MODELS = ("capacity_seconds", "down_seconds", "unattributed_energy_joules")
_TENANT = ("namespace", "account", "partition", "user", "model", "profile")
_WORKLOAD = ("gpu_instance", "namespace", "pod", "container", "slurm_job", "user")
_LOOK_BACK = 7 * _DAY
"""How far before a period a counter's last value is looked for, if the day before has none."""
_JOB_DAYS = 31


def _node(labels: Mapping[str, str]) -> str:
    return labels.get("node") or labels.get("instance", "")


class _Daemons:
    """A daemon with a store keeps its counters when its address changes."""

    def __init__(self) -> None:
        self._first_names: dict[str, str] = {}
        self._aliases: dict[str, str] = {}

    def learn(self, server: Server, start: float, end: float) -> None:
        for labels in map(
            dict, sorted(server.over("last", "gpu_usage_store_info", start, end), key=sorted)
        ):
            name = self._first_names.setdefault(labels.get("id", ""), self.node(labels))
            self._aliases[_node(labels)] = name

    def node(self, labels: Mapping[str, str]) -> str:
        return self._aliases.get(_node(labels), _node(labels))

    def identity(self, labels: Mapping[str, str]) -> Hashable:
        own = (
            pair for pair in labels.items() if pair[0] in _TENANT or pair[0].startswith("label_")
        )
        return self.node(labels), frozenset(own)


def _first_data(server: Server, end: float) -> float:
    """Goes back month by month, to the first that has nothing before it, and then by days."""
    name, earliest = "gpu_usage_capacity_start_time_seconds", None
    for months in range(120):
        until = end - months * 30 * _DAY
        if server.over("last", name, until - 30 * _DAY, until):
            earliest = until - 30 * _DAY
        elif earliest is not None or months >= 12:
            break
    if earliest is None:
        raise ReportError("the server has no gpu_usage_* series")
    while earliest < end and not (starts := server.over("min", name, earliest, earliest + _DAY)):
        earliest += _DAY
    return max(earliest, min(starts.values(), default=earliest))


def collect(
    server: Server, period: Period, by: Sequence[str], now: float, progress: Progress
) -> Facts:
    end = min(period.end or now, now)
    start = _first_data(server, end) if period.start is None else period.start
    facts, daemons = Facts(start, end, list(period.days(start, end))), _Daemons()
    counters = [f"gpu_usage_{name}_total" for name in _QUANTITIES]
    tenants = Family(server, "gpu_usage_start_time_seconds", counters)
    counters = [f"gpu_usage_{name}_total" for name in _OF_MODELS]
    models = Family(server, "gpu_usage_capacity_start_time_seconds", counters)
    # A run that began just before the period, and was first scraped in it, belongs to it.
    of_tenants, of_models = (Rises(daemons.identity, start - 3600) for _ in range(2))
    for since, until in _before(server, start) if period.start is not None else ():
        daemons.learn(server, since, until)
        for rises, family in ((of_tenants, tenants), (of_models, models)):
            rises.pass_over(family.runs(since, until))
    for done, day in enumerate(facts.days):
        progress(done, len(facts.days))
        daemons.learn(server, day.start, day.end)
        for run, (held, busy, idle, joules) in of_tenants.add(tenants.runs(day.start, day.end)):
            labels = run.labels | {"node": daemons.node(run.labels), "day": day.name}
            _add_use(facts, labels, by, Use(held, busy, idle, joules))
        for run, (watched, down, joules) in of_models.add(models.runs(day.start, day.end)):
            place = Place(daemons.node(run.labels), run.labels.get("model", ""), day.name)
            capacity = Capacity(watched or 0.0, down or 0.0, joules)
            facts.capacities.setdefault(place, Capacity()).add(capacity)
        for series, boards in server.over("max", "gpu_usage_gpus", day.start, day.end).items():
            facts.add_boards(daemons.node(labels := dict(series)), labels.get("model", ""), boards)
        for series, part in server.over(
            "last", "gpu_usage_profile_ratio", day.start, day.end
        ).items():
            facts.profile_boards[(labels := dict(series)).get("model", ""), labels["profile"]] = (
                part
            )
    for series, boards in server.over("max", "gpu_usage_gpus", start - _DAY, start).items():
        if (
            place_ := (daemons.node(labels := dict(series)), labels.get("model", ""))
        ) not in facts.boards:
            facts.add_boards(*place_, boards)
    facts.notes += [f"The server warns: {warning}" for warning in sorted(server.warnings)]
    return facts


def _before(server: Server, start: float) -> Iterator[tuple[float, float]]:
    """The window with the counters' values at the start. A server may have been away just then."""
    for days in range(_LOOK_BACK // _DAY):
        until = start - days * _DAY
        if server.over("last", "gpu_usage_gpus", until - _DAY, until):
            yield until - _DAY, until
            return


def _add_use(facts: Facts, labels: Mapping[str, str], by: Sequence[str], use: Use) -> None:
    if not (use.held_seconds or use.busy_seconds or use.energy_joules):
        return
    model, profile = labels.get("model", ""), labels.get("profile", "")
    facts.add_use(Key(tuple(labels.get(name, "") for name in by), model, profile), use)
    facts.by_place.setdefault(Place(labels["node"], model, labels["day"]), Use()).add(use)
    team = labels.get("namespace") or labels.get("account", "")
    name = holder_name(team, labels.get("user", "") if team else "", "", labels.get("user", ""))
    facts.idlers.setdefault(Key((name,), model, profile), Use()).add(use)


def _workload(labels: Mapping[str, str]) -> Hashable:
    return gpu_key(_node(labels), labels.get("uuid", "")), *map(labels.get, _WORKLOAD)


def job(server: Server, period: Period, name: str, now: float) -> list[JobGpu]:
    end = min(period.end or now, now)
    start = period.start or end - _JOB_DAYS * _DAY
    found: dict[tuple[str, ...], JobGpu] = {}
    for where in _selectors(server, name, start, end):
        counters = [f"gpu_workload_{quantity}_total" for quantity in _QUANTITIES]
        family = Family(server, "gpu_workload_start_time_seconds", counters, where)
        rises = Rises(_workload, period.start or -math.inf)

        def use_of(labels: Mapping[str, str]) -> Use:
            slurm_job, namespace = labels.get("slurm_job"), labels.get("namespace")
            title = f"job {slurm_job}" if slurm_job else f"{namespace}/{name.rpartition('/')[2]}"
            gpu, instance, uuid = (labels.get(n, "") for n in ("gpu", "gpu_instance", "uuid"))
            new = JobGpu(title, _node(labels), gpu, instance, uuid, "", None, Use())
            return found.setdefault((title, new.node, uuid, instance), new).use

        for run, (held, busy, idle, joules) in rises.add(family.runs(start, end)):
            use_of(run.labels).add(Use(held, busy, idle, joules))
        for series, peak in server.over(
            "max", "gpu_workload_memory_used_bytes", start, end, where
        ).items():
            use_of(dict(series)).add(Use(peak_memory_bytes=int(peak)))
    return _with_cards(server, list(found.values()), start, end) if found else []


def _selectors(server: Server, name: str, start: float, end: float) -> Iterator[str]:
    scope, _, last = name.rpartition("/")

    def infos(metric: str, label: str) -> list[dict[str, str]]:
        return [
            dict(s) for s in server.over("last", metric, start, end, f"{label}={json.dumps(last)}")
        ]

    if not last:
        return
    if not scope:
        tasks = infos("gpu_slurm_job_name_info", "array_task")
        yield one_of("slurm_job", [last, *(labels["slurm_job"] for labels in tasks)])
    pods: dict[str, list[str]] = {}
    for labels in infos("gpu_pod_info", "controller"):
        if scope.lower() in ("", labels["namespace"], labels.get("controller_kind", "").lower()):
            pods.setdefault(labels["namespace"], []).append(labels["pod"])
    for namespace, names in pods.items():
        if others := set(names) - {last}:
            yield f"{one_of('namespace', [namespace])},{one_of('pod', others)}"
    yield one_of("pod", [last]) + (f",{one_of('namespace', [scope])}" if scope else "")


def _with_cards(server: Server, gpus: list[JobGpu], start: float, end: float) -> list[JobGpu]:
    def by_place(metric: str) -> dict[tuple[str, str], tuple[dict[str, str], float]]:
        found = server.over("last", metric, start, end, one_of("uuid", (gpu.uuid for gpu in gpus)))
        pairs = ((dict(series), value) for series, value in found.items())
        return {
            (labels["uuid"], labels.get("gpu_instance", "")): (labels, v) for labels, v in pairs
        }

    infos = by_place("gpu_info") | by_place("gpu_mig_info")
    sizes = by_place("gpu_memory_total_bytes") | by_place("gpu_mig_memory_total_bytes")
    described = []
    for gpu in gpus:
        board, part = (infos.get((gpu.uuid, i), ({}, 0))[0] for i in ("", gpu.gpu_instance))
        model = f"{board.get('model', '')} {part.get('profile', '')}".strip()
        size = sizes.get((gpu.uuid, gpu.gpu_instance), ({}, None))[1]
        described.append(gpu._replace(model=model, memory_bytes=size))
    return described
