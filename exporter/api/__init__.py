"""The Python interface: `exporter.snapshot()` and `exporter.measure()`."""

from exporter.api.measuring import MeasureError, Measurement, measure
from exporter.api.once import snapshot
from exporter.model.snapshot import Snapshot

__all__ = ["MeasureError", "Measurement", "Snapshot", "measure", "snapshot"]
