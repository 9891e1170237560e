"""`make bench-pods`: the memory that the watch of a full node's pods adds."""

import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks.usage import family, memory_mib, print_table
from tests.e2e.test_chart import render
from tests.support import kubernetes
from tests.support.host import Host

PODS, GOAL_MIB = 250, 10
ANNOTATIONS = {"kubectl.kubernetes.io/last-applied-configuration": "x" * 20_000}


def main():
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        (Path(name) / "cluster").mkdir()
        cluster = stack.enter_context(kubernetes.cluster(Path(name) / "cluster"))
        cluster.must("kubectl apply -f deploy/kubernetes/base/namespace.yaml")
        cluster.must("kubectl apply -f -", render("--set=config.kubernetes.pods=true"))
        cluster.must("kubectl create namespace ml")
        host = stack.enter_context(contextlib.closing(Host(Path(name) / "host")))
        gpus = host.nvidia(gpus=8).gpus
        for n in range(PODS):
            pod = cluster.create_pod(f"p{n}", "node", {"team": f"t{n}"}, annotations=ANNOTATIONS)
            if n < len(gpus):
                gpus[n].start(host.process(10 + n, cgroup=pod.cgroup()))
        environment = cluster.mount_account(host) | {"NODE_NAME": "node"}
        memory = {}
        for is_on in (False, True):
            settings = {"pods": True, "pod_labels": ["team"]} if is_on else {}
            daemon = host.serve(env=environment, kubernetes=settings, interval="1s")
            assert len(daemon.after_polls(5).all("gpu_pod_info")) == len(gpus) * is_on
            memory[is_on] = memory_mib(*family(daemon.pid))
            daemon.stop()
    added = memory[True] - memory[False]
    figures = (f"{mib:.1f}" for mib in (memory[False], memory[True], added, GOAL_MIB))
    print_table([f"{PODS} pods", "off", "on", "added", "goal"], [["PSS, MiB", *figures]])
    return added > GOAL_MIB


if __name__ == "__main__":
    sys.exit(main())
