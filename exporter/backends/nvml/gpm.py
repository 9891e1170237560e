"""Profiling through GPM, on Hopper and later."""

from __future__ import annotations

import struct
from functools import cache
from typing import Any

import pynvml as nv

from exporter.backends.base import Fields, put
from exporter.backends.nvml.calls import Calls
from exporter.backends.nvml.native import Handle

_SHORTEST_SPAN = 0.11  # the driver wants its two samples over 100 ms apart
_ENTRY = struct.Struct("4xId24x")  # nvmlGpmMetric_t: its status and its value
_MIB = 1 << 20
_RATIOS = (
    (nv.NVML_GPM_METRIC_GRAPHICS_UTIL, ("graphics_active_ratio",), 0.01),
    (nv.NVML_GPM_METRIC_SM_UTIL, ("sm_active_ratio",), 0.01),
    (nv.NVML_GPM_METRIC_SM_OCCUPANCY, ("sm_occupancy_ratio",), 0.01),
    (nv.NVML_GPM_METRIC_ANY_TENSOR_UTIL, ("tensor_active_ratio",), 0.01),
    (nv.NVML_GPM_METRIC_DRAM_BW_UTIL, ("memory_bandwidth_ratio",), 0.01),
    (nv.NVML_GPM_METRIC_FP64_UTIL, ("pipe_active_ratio", "fp64"), 0.01),
    (nv.NVML_GPM_METRIC_FP32_UTIL, ("pipe_active_ratio", "fp32"), 0.01),
    (nv.NVML_GPM_METRIC_FP16_UTIL, ("pipe_active_ratio", "fp16"), 0.01),
)
_BOARD_RATES = (
    (nv.NVML_GPM_METRIC_PCIE_TX_PER_SEC, ("pcie_bytes_per_second", "transmit"), _MIB),
    (nv.NVML_GPM_METRIC_PCIE_RX_PER_SEC, ("pcie_bytes_per_second", "receive"), _MIB),
    (nv.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC, ("nvlink_bytes_per_second", "transmit"), _MIB),
    (nv.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC, ("nvlink_bytes_per_second", "receive"), _MIB),
)


@cache
def _query() -> tuple[Any, memoryview]:
    """The one request that every GPU uses in turn, and the bytes of its entries. It takes 19 kB."""
    query = nv.c_nvmlGpmMetricsGet_t()
    query.version = nv.NVML_GPM_METRICS_GET_VERSION
    metrics = _RATIOS + _BOARD_RATES
    for entry, (metric, _, _) in zip(query.metrics, metrics, strict=False):
        entry.metricId = metric
    return query, memoryview(query.metrics).cast("B")[: len(metrics) * _ENTRY.size]


class Profiler:
    """Compares each poll's sample with the one before, for a board or one MIG instance."""

    def __init__(self, calls: Calls, instance: int | None = None) -> None:
        self._calls = calls
        self._instance = instance
        self._metrics = _RATIOS + _BOARD_RATES if instance is None else _RATIOS
        self._samples: list[Any] = []
        self._sampled_at: float | None = None
        self._fields: Fields = {}

    def read(self, board: Handle) -> Fields:
        now = self._calls.now
        if self._sampled_at is None or now - self._sampled_at >= _SHORTEST_SPAN:
            fields = self._calls.get(("GPM", self._instance), self._advance, board)
            self._sampled_at = None if fields is None else now
            self._fields = fields or {}
        return self._fields

    def _advance(self, board: Handle) -> Fields:
        while len(self._samples) < 2:
            self._samples.append(nv.nvmlGpmSampleAlloc())
        self._samples.reverse()
        before, after = self._samples
        if self._instance is None:
            nv.nvmlGpmSampleGet(board, after)
        else:
            nv.nvmlGpmMigSampleGet(board, self._instance, after)
        if self._sampled_at is None:
            return {}
        query, entries = _query()
        query.numMetrics, query.sample1, query.sample2 = len(self._metrics), before, after
        nv.nvmlGpmMetricsGet(query)
        fields: Fields = {}
        answers = _ENTRY.iter_unpack(entries)
        for (status, value), (_, path, scale) in zip(answers, self._metrics, strict=False):
            if status == nv.NVML_SUCCESS:
                put(fields, path, round(value * scale, 6))
        return fields

    def close(self) -> None:
        while self._samples:
            self._calls.get("GPM sample release", nv.nvmlGpmSampleFree, self._samples.pop())
