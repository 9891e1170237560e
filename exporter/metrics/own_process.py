"""The standard `process_*` metrics. They come from /proc, so a scrape waits only a moment."""

from __future__ import annotations

from collections.abc import Iterable

from prometheus_client import Metric as Family
from prometheus_client import ProcessCollector

from exporter.sources import ErrorCounts, Feed, Source, SourceError

_WAIT_SECONDS = 0.25


class OwnProcess:
    def __init__(self, errors: ErrorCounts) -> None:
        self._collector: ProcessCollector | None = None
        self.feed = Feed(Source("own_process", "process_* are absent", errors), self._read)

    def _read(self) -> list[Family]:
        collector = self._collector or ProcessCollector(registry=None)
        families = list(collector.collect())
        if not families:
            raise SourceError("failed", "cannot read /proc/self")
        self._collector = collector
        return families

    def families(self) -> Iterable[Family]:
        return (self.feed.refresh(_WAIT_SECONDS) and self.feed.current()) or ()
