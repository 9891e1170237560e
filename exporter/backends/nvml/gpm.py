"""Profiling through GPM, on Hopper and later."""

from __future__ import annotations

import struct
import threading
from typing import Any

import pynvml as nv

from exporter.backends.nvml.calls import Calls
from exporter.backends.nvml.native import Handle
from exporter.backends.slots import Slot, slot
from exporter.model.readings import Fields

_SHORTEST_SPAN = 0.11  # the driver wants its two samples over 100 ms apart
_ENTRY = struct.Struct("4xId24x")  # nvmlGpmMetric_t: its status and its value
_MIB = 1 << 20
_RATIOS = (
    (nv.NVML_GPM_METRIC_GRAPHICS_UTIL, slot(Fields.graphics_active_ratio), 0.01),
    (nv.NVML_GPM_METRIC_SM_UTIL, slot(Fields.sm_active_ratio), 0.01),
    (nv.NVML_GPM_METRIC_SM_OCCUPANCY, slot(Fields.sm_occupancy_ratio), 0.01),
    (nv.NVML_GPM_METRIC_ANY_TENSOR_UTIL, slot(Fields.tensor_active_ratio), 0.01),
    (nv.NVML_GPM_METRIC_DRAM_BW_UTIL, slot(Fields.memory_bandwidth_ratio), 0.01),
    (nv.NVML_GPM_METRIC_FP64_UTIL, slot(Fields.pipe_active_ratio, "fp64"), 0.01),
    (nv.NVML_GPM_METRIC_FP32_UTIL, slot(Fields.pipe_active_ratio, "fp32"), 0.01),
    (nv.NVML_GPM_METRIC_FP16_UTIL, slot(Fields.pipe_active_ratio, "fp16"), 0.01),
)
_BOARD_RATES = (
    (nv.NVML_GPM_METRIC_PCIE_TX_PER_SEC, slot(Fields.pcie_bytes_per_second, "transmit"), _MIB),
    (nv.NVML_GPM_METRIC_PCIE_RX_PER_SEC, slot(Fields.pcie_bytes_per_second, "receive"), _MIB),
    (
        nv.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC,
        slot(Fields.nvlink_bytes_per_second, "transmit"),
        _MIB,
    ),
    (
        nv.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC,
        slot(Fields.nvlink_bytes_per_second, "receive"),
        _MIB,
    ),
)


class _Query(threading.local):
    """The request that a thread uses for every GPU in turn. It takes 19 kB."""

    def __init__(self) -> None:
        self.request = nv.c_nvmlGpmMetricsGet_t()
        self.request.version = nv.NVML_GPM_METRICS_GET_VERSION
        metrics = _RATIOS + _BOARD_RATES
        for entry, (metric, _, _) in zip(self.request.metrics, metrics, strict=False):
            entry.metricId = metric
        self.entries = memoryview(self.request.metrics).cast("B")[: len(metrics) * _ENTRY.size]


_query = _Query()


class Profiler:
    """Compares each poll's sample with the one before, for a board or one MIG instance."""

    def __init__(self, calls: Calls, instance: int | None = None) -> None:
        self._calls = calls
        self._instance = instance
        self._metrics = _RATIOS + _BOARD_RATES if instance is None else _RATIOS
        self._samples: list[Any] = []
        self._sampled_at: float | None = None
        self._values: list[tuple[Slot, float]] = []

    def read(self, board: Handle, fields: Fields) -> None:
        now = self._calls.now
        if self._sampled_at is None or now - self._sampled_at >= _SHORTEST_SPAN:
            values = self._calls.get(("GPM", self._instance), self._advance, board)
            self._sampled_at = None if values is None else now
            self._values = values or []
        for place, value in self._values:
            place.put(fields, value)

    def _advance(self, board: Handle) -> list[tuple[Slot, float]]:
        while len(self._samples) < 2:
            self._samples.append(nv.nvmlGpmSampleAlloc())
        self._samples.reverse()
        before, after = self._samples
        if self._instance is None:
            nv.nvmlGpmSampleGet(board, after)
        else:
            nv.nvmlGpmMigSampleGet(board, self._instance, after)
        if self._sampled_at is None:
            return []
        self._calls.on_answer()
        query = _query.request
        query.numMetrics, query.sample1, query.sample2 = len(self._metrics), before, after
        nv.nvmlGpmMetricsGet(query)
        answers = zip(_ENTRY.iter_unpack(_query.entries), self._metrics, strict=False)
        return [
            (place, round(value * scale, 6))
            for (status, value), (_, place, scale) in answers
            if status == nv.NVML_SUCCESS
        ]

    def close(self) -> None:
        while self._samples:
            self._calls.get("GPM sample release", nv.nvmlGpmSampleFree, self._samples.pop())
