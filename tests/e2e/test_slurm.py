"""Jobs of a real Slurm, through the shipped prolog and epilog to the daemon."""

import shutil
import time

import pytest
from pytest import approx

from tests.standin import Mig
from tests.support import slurm as real
from tests.support.waiting import eventually

CAPS = "/dev/nvidia-caps/nvidia-cap"
# The stand-in's GPUs have the minor numbers 3 to 6. The last has MIG instances 1 and 2.
GRES = f"""\
Name=gpu Type=h100 File=/dev/nvidia3
Name=gpu Type=h100 File=/dev/nvidia4
Name=gpu Type=h100 File=/dev/nvidia5
Name=gpu Type=3g MultipleFiles=/dev/nvidia6,{CAPS}822,{CAPS}823
Name=gpu Type=3g MultipleFiles=/dev/nvidia6,{CAPS}831,{CAPS}832
Name=shard Count=4 File=/dev/nvidia5
"""


@pytest.fixture
def slurm(host):
    host.nvidia(gpus=4).gpus[3].partition(Mig(1, 3), Mig(2, 3))
    with real.cluster(host, GRES, "gpu:h100:3,gpu:3g:2,shard:4") as running:
        yield running


def holders(scrape):
    found = {}
    for sample in scrape.all("gpu_workload_allocated"):
        place = f"{sample.labels['gpu']}.{sample.labels['gpu_instance']}".rstrip(".")
        found.setdefault(sample.labels["slurm_job"], set()).add(place if sample.value else "squats")
    return found


def copy_ancestry(host, pid):
    """Put a real process and its ancestors into the host's procfs, outside any container."""
    while pid > 1:
        host.process(pid)
        for name in ("stat", "status", "cmdline"):
            shutil.copyfile(f"/proc/{pid}/{name}", host.procfs / f"{pid}/{name}")
        pid = int((host.procfs / f"{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_each_kind_of_job(host, slurm):
    daemon = host.serve(paths={"job_dir": str(host.jobs)})
    quarter = slurm.submit("--gres=shard:1", "--account=bio", "--uid=nobody")
    half = slurm.submit("--gres=shard:2")
    busy = slurm.submit(
        "--gres=gpu:h100:2", "-A", "ml", "-J", "big run", script="echo $$ >pid; sleep 300"
    )
    array = slurm.submit("--gres=gpu:3g:1", "--array=0-1")
    scrape = daemon.until(lambda s: len(holders(s)) == 5, 60)
    tasks = {
        s.labels["array_task"]: s.labels["slurm_job"] for s in scrape.all("gpu_slurm_job_name_info")
    }
    first, second = tasks[f"{array}_0"], tasks[f"{array}_1"]
    expected = {quarter: {"2"}, half: {"2"}, busy: {"0", "1"}, first: {"3.1"}, second: {"3.2"}}
    daemon.until(lambda s: holders(s) == expected)
    assert scrape.get(
        "gpu_slurm_job_info", slurm_job=quarter, user="nobody", account="bio", partition="gpu"
    )
    assert scrape.get("gpu_slurm_job_name_info", slurm_job=busy, name="big_run", array_task="")

    copy_ancestry(host, pid := int(eventually((slurm.folder / "pid").read_text)))
    host.node.gpus[0].set(utilization=100), host.node.gpus[0].start(pid, utilization=100)
    before, after = daemon.after_polls(3), daemon.after_polls(20)

    def rise(name, job, **labels):
        seconds = after.rise(before, "gpu_busy_seconds_total", gpu=0)
        return (
            after.rise(before, f"gpu_workload_{name}_seconds_total", slurm_job=job, **labels)
            / seconds
        )

    held = [rise("held", job) for job in (quarter, half, busy, first)]
    assert held == approx([1 / 4, 1 / 2, 2, 3 / 7], rel=0.03)
    assert [rise("busy", busy), rise("idle", busy, gpu=0), rise("idle", busy, gpu=1)] == approx(
        [1, 0, 1], rel=0.03
    )
    assert slurm.run("sinfo", "-ho", "%t") == "mix" and not daemon.lines("level=warning")


def test_a_requeue_and_a_cancel_are_booked_for_as_long_as_they_ran(host, slurm):
    daemon = host.serve(paths={"job_dir": str(host.jobs)})
    job = slurm.submit("--gres=gpu:h100:1", script="date +%s.%N >started; sleep 300")
    started, booked = slurm.folder / "started", 0
    for end in (("scontrol", "requeue"), ("scancel",)):
        began = float(eventually(started.read_text, 150))
        started.unlink(), time.sleep(3)
        slurm.run(*end, job)
        ran = time.time() - began
        scrape = daemon.until(lambda s: not holders(s))
        assert scrape.total("gpu_workload_held_seconds_total", slurm_job=job) - booked == approx(
            ran, abs=1.5
        )
        booked = scrape.total("gpu_workload_held_seconds_total", slurm_job=job)


def test_a_job_whose_epilog_is_missed_ends_at_the_next_prolog(host, slurm):
    daemon = host.serve(paths={"job_dir": str(host.jobs)})
    slurm.script("epilog", "true")
    dead = slurm.submit("--gres=shard:2", script="true")
    daemon.until(lambda s: dead in holders(s))
    eventually(lambda: not slurm.run("squeue", "-h"), pause=0.3)
    alive = slurm.submit("--gres=shard:2")
    daemon.until(lambda s: list(holders(s)) == [alive])
