"""What a process and its children use."""

import os
import re
import time
from pathlib import Path

from tests.support.daemon import children


def family(pid):
    return [pid, *(each for child in children(pid) for each in family(child))]


def cpu_seconds(pid):
    """From the kernel's clock of each process, which includes its threads that have ended."""
    return sum(time.clock_gettime(~each << 3 | 2) for each in family(pid))


def memory_mib(*pids, field="Pss"):
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(re.search(rf"^{field}:\s+(\d+)", text, re.M)[1]) for text in texts) / 1024


def count(pid, what):
    """`what` is fd or task."""
    return len(os.listdir(f"/proc/{pid}/{what}"))


def print_table(headings, rows):
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print()
