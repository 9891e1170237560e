"""Our text against that of prometheus_client."""

import math
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st
from prometheus_client import Metric, generate_latest
from prometheus_client.openmetrics import exposition as openmetrics

from exporter.config import Config
from exporter.metrics.exposition import Exposition
from exporter.metrics.formats import Family, encode, label_text
from exporter.model.ownership import SlurmJob
from exporter.model.snapshot import Process, Snapshot
from tests.support.scrape import Scrape

TEXTS = st.text('ab {}0"\\\n,=\u6f22', max_size=8)
VALUES = (
    st.floats(-1e15, 1e15) | st.integers(0, 10**15) | st.sampled_from([math.inf, math.nan, True])
)


@given(
    st.dictionaries(st.sampled_from("aZb"), TEXTS),
    VALUES,
    TEXTS,
    st.sampled_from(["gauge", "counter", "unknown"]),
)
def test_both_formats_are_the_librarys(labels, value, about, kind):
    name = "x_total" if kind == "counter" else "x"
    theirs = Metric("x", about, kind)
    theirs.add_sample(name, labels, value)
    registry = SimpleNamespace(collect=lambda: [theirs])
    ours = Family(name, about, kind, [(label_text(labels), value)])
    assert encode(ours, is_open=False) == generate_latest(registry)
    assert encode(ours, is_open=True) + b"# EOF\n" == openmetrics.generate_latest(registry)


@given(TEXTS, TEXTS)
def test_text_from_outside_comes_back_as_it_was(command, user):
    process = Process(pid=1, command=command, user=user)
    node = Snapshot(
        timestamp_seconds=0, unplaced_processes=(process,), slurm_jobs=(SlurmJob("1", user),)
    )
    scrape = Scrape(Exposition(Config()).render(node).decode())
    assert scrape.get("gpu_process_info", command=command, user=user) == 1
    assert scrape.get("gpu_slurm_job_info", user=user) == 1
