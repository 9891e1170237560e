"""Slurm jobs, containers and users, on the real daemon."""

import subprocess

import pytest
from pytest import approx

from tests.support.host import write
from tests.support.needs import ROOT

JOB = "0::/system.slice/slurmstepd.scope/job_{}/step_0/user/task_0\n"


def owners(scrape, name="gpu_workload_processes"):
    return {
        (s.labels["gpu"], s.labels["slurm_job"], s.labels["container"], s.labels["user"]): s.value
        for s in scrape.all(name)
    }


def test_jobs_containers_and_users_each_get_their_own_series(host):
    gpus = host.nvidia(gpus=5).gpus
    for index in range(4):
        gpus[index].start(host.process(10 + index, uid=61001, cgroup=JOB.format(42)))
    shared = gpus[4]
    shared.start(host.process(20, uid=0, cgroup="4:freezer:/slurm/uid_61002/job_43/step_0\n"))
    shared.start(host.process(21, uid=61003)), shared.start(host.process(22, uid=61003))
    for pid, uid in ((23, 0), (24, 61004)):
        shared.start(
            host.process(pid, uid=uid, cgroup=f"0::/system.slice/docker-{'ab' * 32}.scope\n")
        )
    scrape = host.serve(env={"GPU_EXPORTER_PATHS_KUBELET_SOCKET": "null"}).after_polls(4)
    assert owners(scrape) == {
        **{(str(index), "42", "", "61001"): 1 for index in range(4)},
        ("4", "43", "", "61002"): 1,
        ("4", "", "", "61003"): 2,
        ("4", "", "ab" * 6, ""): 2,
    }
    assert scrape.by("slurm_job", "gpu_slurm_job_info") == {"42": 1, "43": 1}
    assert not scrape.all("gpu_workload_allocated")
    assert scrape.by("source", "gpu_exporter_owner_source_up") == {
        "procfs": 1,
        "pod_logs": 1,
        "users": 1,
    }
    assert scrape.total("gpu_workload_energy_joules_total", gpu=4) == approx(
        scrape.get("gpu_energy_joules_total", gpu=4)
    )


def test_a_job_with_a_sluid_is_named_by_its_step_daemon(host):
    step = "/system.slice/slurmstepd.scope/s8FJK3W0Q1ZT40/step_0"
    host.process(9, "slurmstepd")
    write(host.procfs / "9/cmdline", b"slurmstepd: [777.0]\0\0")
    write(host.sysfs / f"fs/cgroup{step}/slurm/cgroup.procs", "9\n")
    host.nvidia(gpus=1).gpus[0].start(
        host.process(10, uid=61001, cgroup=f"0::{step}/user/task_0\n")
    )
    assert owners(host.serve().after_polls()) == {("0", "777", "", "61001"): 1}


def test_a_job_listed_without_a_user_takes_that_of_its_processes(host):
    gpus = host.nvidia().gpus
    write(host.jobs / "0", "42\n"), write(host.jobs / "1", "42\n")
    gpus[0].start(host.process(10, uid=61001, cgroup=JOB.format(42)))
    gpus[1].start(host.process(11, uid=61002, cgroup=JOB.format(99)))
    daemon = host.serve(paths={"job_dir": str(host.jobs)})
    expected = {
        ("0", "42", "", "61001"): 1,
        ("1", "42", "", "61001"): 1,
        ("1", "99", "", "61002"): 0,
    }
    daemon.until(lambda s: owners(s, "gpu_workload_allocated") == expected)
    gpus[0].end(10)
    assert owners(daemon.after_polls(), "gpu_workload_allocated") == expected


def test_a_missing_job_folder_shows(host):
    host.nvidia()
    daemon = host.serve(paths={"job_dir": str(host.root / "gone")})
    assert daemon.after_polls(15).get("gpu_exporter_owner_source_up", source="job_dir") == 0
    assert len(daemon.lines("level=warning", "gone")) == 1


def test_a_reused_pid_never_keeps_the_old_owner(host):
    host.nvidia(gpus=1).gpus[0].start(host.process(10, uid=61001))
    daemon = host.serve(workloads={"keep_ended": "1s"})
    daemon.after_polls()
    write(host.procfs / "10/cgroup", JOB.format(1))  # the same life is not looked up again
    assert owners(daemon.after_polls()) == {("0", "", "", "61001"): 1}
    host.process(10, uid=61002)
    scrape = daemon.after_polls(3)
    assert owners(scrape) == {("0", "", "", "61002"): 1}
    assert scrape.get("gpu_processes_ended_total") == 1
    daemon.until(lambda s: list(s.by("user", "gpu_workload_held_seconds_total")) == ["61002"])


def test_outside_the_hosts_pid_namespace_no_wrong_owner_is_named(host):
    (host.procfs / "self/ns").mkdir(parents=True)
    (host.procfs / "self/ns/pid").symlink_to("pid:[4026532777]")
    gpu = host.nvidia(gpus=1).gpus[0]
    gpu.set(utilization=80)
    gpu.start(
        host.process(10, "innocent", uid=61001), utilization=60
    )  # a host pid, by chance ours too
    gpu.start(host.process(11, "neighbour", uid=61002), utilization=20)
    (host.procfs / "11/fd").mkdir()
    (host.procfs / "11/fd/3").symlink_to("/dev/nvidia0")
    daemon = host.serve()
    scrape = daemon.after_polls(5)
    assert scrape.by("command", "gpu_process_info") == {"": 1, "neighbour": 1}
    busy = scrape.get("gpu_busy_seconds_total")
    assert scrape.by("user", "gpu_workload_busy_seconds_total") == {
        "61002": approx(busy / 4, rel=0.3)
    }
    assert scrape.get("gpu_processes") is None
    assert scrape.get("gpu_exporter_owner_source_up", source="procfs") == 0
    assert len(daemon.lines("cannot see the host's pids", "hostPID: true")) == 1


@pytest.fixture
def slurm(host):
    """Run the shipped prolog or epilog. Slurm's GPU 0 is the second by index, and by minor."""
    gpus = host.nvidia(gpus=3).gpus
    listing = [
        f"slurmd: Gres Name={name} Type=h100 Count=1 Index={gpu.minor} ID=7696487 File=/dev/nvidia{gpu.minor} Links=(null)"
        for name in ("gpu", "shard")
        for gpu in (gpus[1], gpus[2], gpus[0])
    ]
    write(host.tools / "slurmd", "#!/bin/sh\ncat >&2 <<END\n" + "\n".join(listing) + "\nEND\n")
    (host.tools / "slurmd").chmod(0o755)

    def run(script, job, **variables):
        environment = {
            "GPU_JOB_DIR": str(host.jobs),
            "SLURMD": str(host.tools / "slurmd"),
            "NVIDIA_GPUS": str(host.procfs / "driver/nvidia/gpus"),
            "SLURM_JOB_ID": job,
            "SLURM_JOB_USER": "ada",
            "SLURM_JOB_ACCOUNT": "ml",
            "SLURM_JOB_PARTITION": "gpu",
        }
        subprocess.run([ROOT / "deploy/slurm" / script], env=environment | variables, check=True)

    return run


def test_the_prolog_and_epilog_show_a_job_that_runs_nothing(host, slurm):
    gpus = host.node.gpus
    daemon = host.serve(paths={"job_dir": str(host.jobs)})
    slurm("prolog.sh", "4", SLURM_JOB_GPUS="0,2")
    slurm("prolog.sh", "42", SLURM_JOB_GPUS="1", CUDA_VISIBLE_DEVICES=gpus[1].uuid)
    slurm("prolog.sh", "43")  # it has no GPU
    held = {("0", "4", "", "ada"): 1, ("1", "4", "", "ada"): 1, ("1", "42", "", "ada"): 1}
    scrape = daemon.until(lambda s: owners(s, "gpu_workload_allocated") == held)
    assert (
        scrape.get("gpu_slurm_job_info", slurm_job=4, user="ada", account="ml", partition="gpu")
        == 1
    )
    assert sorted(path.name for path in host.jobs.glob("GPU-*")) == [gpus[0].uuid, gpus[1].uuid]

    slurm("epilog.sh", "4")
    left = {("1", "42", "", "ada"): 1}
    scrape = daemon.until(lambda s: owners(s, "gpu_workload_allocated") == left)
    assert scrape.get("gpu_slurm_job_info", slurm_job=4, account="ml") == 1  # as its counters stay


def test_the_prolog_never_fails_a_job(host, slurm):
    slurm("prolog.sh", "4", SLURM_JOB_GPUS="0", SLURMD="/bin/false")
    slurm("prolog.sh", "4", SLURM_JOB_GPUS="0", GPU_JOB_DIR=str(host.procfs / "1/stat/x"))
    slurm("epilog.sh", "4", GPU_JOB_DIR=str(host.procfs / "1/stat/x"))
    assert not list(host.jobs.glob("GPU-*"))
