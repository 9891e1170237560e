"""Slurm allocations, from a folder in dcgm-exporter's HPC job mapping format.

A file is named after a device, and holds one job on each line. Beyond dcgm-exporter's format,
the name may be a UUID or a PCI address, and `key=value` words may follow the job id.
"""

from __future__ import annotations

import os
import re

from exporter.model.ownership import Allocation, Grants, Owner, SlurmJob
from exporter.owners.device_ids import parse_device_id
from exporter.text import printable

_MAX_BYTES = 1 << 16
_BY_INDEX = re.compile(r"(\d+)(?:\.(\d+))?")


def read(folder: str) -> Grants:
    files = sorted((entry.name, entry.path) for entry in os.scandir(folder) if entry.is_file())
    return _parse({name: _lines(path) for name, path in files if _device(name)})


def _lines(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return file.read(_MAX_BYTES).decode("utf-8-sig", errors="replace").splitlines()
    except FileNotFoundError:  # an epilog has just removed it
        return []


def _device(name: str) -> tuple[str, str] | None:
    if match := _BY_INDEX.fullmatch(name):
        return match[1], match[2] or ""
    parsed = parse_device_id(name)
    return parsed and (parsed.device, parsed.instance)


def _parse(files: dict[str, list[str]]) -> Grants:
    jobs: dict[str, SlurmJob] = {}
    grants: dict[tuple[str, str, str], None] = {}
    for name, lines in files.items():
        device, instance = _device(name) or ("", "")
        for line in lines:
            words = [printable(word) for word in line.split()]
            if not words or words[0].startswith("#"):
                continue
            facts = {key: value for key, _, value in (word.partition("=") for word in words[1:])}
            job = SlurmJob(
                words[0], *(facts.get(key, "") for key in ("user", "account", "partition"))
            )
            if facts or job.slurm_job not in jobs:
                jobs[job.slurm_job] = job
            grants[job.slurm_job, device, instance] = None
    allocations = tuple(
        Allocation(Owner(slurm_job=job, user=jobs[job].user), device, instance)
        for job, device, instance in grants
    )
    return Grants(allocations, tuple(jobs.values()))
