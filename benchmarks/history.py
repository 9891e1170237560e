"""A day of the recorded usage series, so that the dashboards have their whole range to read."""

import subprocess
from collections import defaultdict

from benchmarks.nodes import PACE, Node
from tests.support.needs import program

_BLOCK = 7200
_USAGE = ("held_hours:1m", "busy_hours:1m", "idle_hours:1m", "kwh:1m")
_FLEET = ("up:sum", "up:count", "utilization_ratio:avg", "power_watts:sum")
_NAMES = {
    "workload": _USAGE,
    "team": _USAGE,
    "idler": ("idle_hours:1m",),
    "cluster": (*_FLEET, "kwh:1m", "unattributed_kwh:1m"),
}


def _minute(nodes, now):
    """Each series's GPUs in this minute, by its labels."""
    held = {level: defaultdict(float) for level in ("workload", "team", "idler")}
    for node in nodes:
        node.backend.advance(now * PACE)
        ownership = node.backend.ownership()
        accounts = {job.slurm_job: job.account for job in ownership.jobs}
        for allocation in ownership.allocations:
            owner = allocation.owner
            if owner.pod:
                team, own = f'namespace="{owner.namespace}"', f'pod="{owner.pod}"'
            else:
                team = f'account="{accounts[owner.slurm_job]}",user="{owner.user}"'
                own = f'slurm_job="{owner.slurm_job}"'
            held["team"][team] += allocation.fraction
            held["workload"][f"{team},{own}"] += allocation.fraction
            if owner.pod.startswith("notebook"):
                held["idler"][f"{team},{own}"] += allocation.fraction
    return held


def backfill(data, count, until, hours=24):
    """The series are those that the rules would have recorded. Their values are only plausible."""
    nodes = [Node(seed) for seed in range(count)]
    start = int(until - hours * 3600) // _BLOCK * _BLOCK
    for block in range(start, int(until), _BLOCK):
        series = defaultdict(list)
        for now in range(block + 7, min(block + _BLOCK, int(until)), 60):
            for level, by_labels in _minute(nodes, now).items():
                for labels, gpus in by_labels.items():
                    series[level, labels].append(f"{gpus / 60:.5f} {now}\n")
            series["cluster", ""].append(f"{8 * count} {now}\n")
        path = data.parent / "history.txt"
        with path.open("w") as file:
            for (level, labels), samples in series.items():
                for name in _NAMES[level]:
                    prefix = f"{level}:gpu_{name}{{{labels}}} "
                    file.write(prefix + prefix.join(samples))
            file.write("# EOF\n")
        load = [program("promtool"), "tsdb", "create-blocks-from", "openmetrics", "-q", path, data]
        subprocess.run(load, check=True)
