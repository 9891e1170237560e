"""The whole scrape of a fixed node, line by line. `make golden` refreshes the text."""

import os
import re
from pathlib import Path

from tests.standin import GIB, Mig
from tests.support.amd import Card
from tests.support.host import write

GOLDEN = Path(__file__).with_name("golden.prom")
# These depend on how long the daemon has run. Other tests check their values.
_MOVING = re.compile(
    r"(?m)^((?:process_\w+|\w+_(?:joules_total|timestamp_seconds)|\w+(?:busy|held|idle)_seconds_total"
    r"|gpu_(?:workload|usage)\w*_start_time_seconds|gpu_usage_capacity\w+"
    r"|gpu_exporter_poll\w+|\w+ENERGY\w+)(?:\{.*\})?) \S+$"
)


def test_the_scrape_of_a_fixed_node(host, kubelet):
    whole, split = host.nvidia().gpus
    whole.set(accounting_mode=1, utilization=80, power_mw=400_000, memory_used=9 * GIB)
    pod = host.pod("ml", "train")
    kubelet.grant(pod, whole.uuid)
    whole.start(host.process(10, cgroup=pod.cgroup()), 8 * GIB, 80, start=1_700_000_000)
    instance = Mig(1, 3, memory_used=2 * GIB, gpm={1: 50, 2: 40, 5: 10})
    split.partition(instance)
    write(host.jobs / instance.uuid(split), "42 user=ada account=lab partition=gpu\n")
    job = "0::/system.slice/slurmstepd.scope/job_42/step_0/user/task_0\n"
    split.start(host.process(11, "gmx", cgroup=job), 2 * GIB, instance=1)
    Card(host, 0, 0x43).run(host.process(12, "llama"), 40 * GIB)
    kubelet.start()
    daemon = host.serve(
        backend=["nvml", "amdgpu"],
        paths={"job_dir": str(host.jobs)},
        metrics={"names": ["native", "dcgm-classic"]},
        env={"NODE_NAME": "node-1"},
    )
    daemon.until(lambda s: s.total("gpu_workload_allocated") == 2)
    whole.xid(13)
    daemon.until(lambda s: s.get("gpu_workload_allocated", user="root") == 0)

    text = _MOVING.sub(r"\1 <moves>", daemon.after_polls(4).text)
    # The two vendors' backends start side by side, so the order within a family can vary.
    families = (family.splitlines() for family in re.split(r"(?m)^(?=# HELP)", text))
    lines = [line for family in families for line in family[:2] + sorted(family[2:])]
    if os.environ.get("REFRESH_GOLDEN"):
        GOLDEN.write_text("\n".join(lines) + "\n")
    assert lines == GOLDEN.read_text().splitlines(), "if this is meant, run: make golden"
