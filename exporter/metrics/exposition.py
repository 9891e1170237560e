"""Renders a snapshot at most once for each format."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from prometheus_client import Metric as Family
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.openmetrics import exposition as openmetrics

from exporter.config import Config
from exporter.metrics import native
from exporter.metrics.catalogue import CATALOGUE, EXPORTER
from exporter.metrics.dcgm import Dcgm
from exporter.model.snapshot import Snapshot

TEXT = "text/plain; version=0.0.4; charset=utf-8"
OPENMETRICS = "application/openmetrics-text; version=1.0.0; charset=utf-8"

_OWN_PROCESS = ProcessCollector(registry=None)


class _Collector:
    def __init__(self, families: Iterable[Family]) -> None:
        self._families = families

    def collect(self) -> Iterable[Family]:
        return self._families


class Exposition:
    def __init__(self, config: Config) -> None:
        """Raises ConfigError for a bad counters file."""
        self.dcgm = Dcgm(config.metrics)
        self._metrics = CATALOGUE if "native" in config.metrics.names else EXPORTER
        self._exclude = config.metrics.exclude
        self._process_limit = config.processes.limit
        self._lock = threading.Lock()
        self._snapshot: Snapshot | None = None
        self._rendered: dict[tuple[str, bool], bytes] = {}

    def render(
        self,
        snapshot: Snapshot,
        content_type: str = TEXT,
        gzip: bool = False,
        names: Collection[str] = (),
    ) -> bytes:
        """With `names`, render only those metrics."""
        if names:
            body = self._encode(snapshot, content_type, names.__contains__)
            return _compress(body) if gzip else body
        with self._lock:
            if snapshot is not self._snapshot:
                self._snapshot, self._rendered = snapshot, {}
            rendered = self._rendered
            if (content_type, gzip) not in rendered:
                plain = rendered.get((content_type, False))
                body = plain or self._encode(snapshot, content_type, lambda name: True)
                rendered[content_type, gzip] = _compress(body) if gzip else body
            return rendered[content_type, gzip]

    def _encode(self, snapshot: Snapshot, content_type: str, asked: Callable[[str], bool]) -> bytes:
        def wanted(name: str) -> bool:
            return asked(name) and not any(fnmatchcase(name, glob) for glob in self._exclude)

        encode = openmetrics.generate_latest if content_type == OPENMETRICS else generate_latest
        # All our names are valid as they are, so no time is spent on escaping them.
        body: bytes = encode(_Collector(self._families(snapshot, wanted)), openmetrics.ALLOWUTF8)
        return body

    def _families(self, snapshot: Snapshot, wanted: Callable[[str], bool]) -> Iterator[Family]:
        metrics = (metric for metric in self._metrics if wanted(metric.name))
        yield from native.families(snapshot, metrics, self._process_limit)
        yield from self.dcgm.families(snapshot, wanted)
        yield from (family for family in _OWN_PROCESS.collect() if wanted(family.samples[0].name))


def _compress(body: bytes) -> bytes:
    compressor = zlib.compressobj(level=1, wbits=16 + zlib.MAX_WBITS)
    return compressor.compress(body) + compressor.flush()
