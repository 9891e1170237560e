"""dcgm-exporter's fields in both generations of names, and where ours come from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from exporter.model.snapshot import Gpu

PREFIX = "DCGM_FI_"
LABEL_FIELDS = {
    "DCGM_FI_DRIVER_VERSION": "driver_version",
    "DCGM_FI_SYSTEM_DRIVER_VERSION": "driver_version",
    "DCGM_FI_DEV_SERIAL": "serial",
    "DCGM_FI_DEV_VBIOS_VERSION": "vbios_version",
}
DRIVER_LABELS = {
    "dcgm-classic": "DCGM_FI_DRIVER_VERSION",
    "dcgm-4.9": "DCGM_FI_SYSTEM_DRIVER_VERSION",
}
CLASSIC_UNITS: dict[str, Callable[[float], float]] = {
    "MHz": lambda hertz: round(hertz / 1e6),
    "mJ": lambda joules: round(joules * 1e3),
    "%": lambda ratio: round(ratio * 100),
    "MiB": lambda size: size // (1 << 20),
    "MB/s": lambda rate: rate / 1024 // 1000,  # DCGM divides KiB/s by 1,000
    "ns": lambda seconds: round(seconds * 1e9),
}


class Field(NamedTuple):
    classic: str
    new: str
    """Its name from 4.9 on, where it is in base units. Empty if we do not know it."""
    help: str
    source: str | Callable[[Gpu], Any]
    """A model field, with dots before label values."""
    unit: str = ""
    """The classic unit, where it is not the base unit."""
    is_counter: bool = False
    default_in: tuple[str, ...] = ("dcgm-classic", "dcgm-4.9")
    native: str = ""
    """The native metric to move to, where `source` does not give it."""


def _energy(gpu: Gpu) -> float | None:
    return gpu.driver_energy_joules if gpu.backend == "nvml" else gpu.energy_joules


def _nvlink_rate(gpu: Gpu) -> float | None:
    return sum(gpu.nvlink_bytes_per_second.values()) if gpu.nvlink_bytes_per_second else None


def _link_errors(kind: str) -> Callable[[Gpu], int | None]:
    def total(gpu: Gpu) -> int | None:
        counts = [kinds[kind] for kinds in gpu.nvlink_errors.values() if kind in kinds]
        return sum(counts) if counts else None

    return total


def _extra(
    classic: str,
    help: str,
    source: str | Callable[[Gpu], Any],
    unit: str = "",
    counter: bool = False,
    native: str = "",
) -> Field:
    """A field that only a counters file turns on."""
    return Field(classic, "", help, source, unit, counter, (), native)


XID = Field(
    "DEV_XID_ERRORS",
    "DEV_XID_ERROR",
    "The last XID, or 0",
    "last_xid",
    native="gpu_xid_errors_total",
)

# fmt: off
FIELDS = (
    Field("DEV_SM_CLOCK", "DEV_SM_CLOCK_HERTZ", "SM clock", "clock_hertz.sm", "MHz"),
    Field("DEV_MEM_CLOCK", "DEV_MEMORY_CLOCK_HERTZ", "Memory clock", "clock_hertz.memory", "MHz"),
    Field("DEV_MEMORY_TEMP", "DEV_MEMORY_TEMP_CELSIUS", "Memory temperature",
          "temperature_celsius.memory"),
    Field("DEV_GPU_TEMP", "DEV_GPU_TEMP_CELSIUS", "GPU temperature", "temperature_celsius.gpu"),
    Field("DEV_POWER_USAGE", "DEV_BOARD_POWER_WATTS", "Board power", "power_watts"),
    Field("DEV_TOTAL_ENERGY_CONSUMPTION", "DEV_GPU_ENERGY_JOULES_TOTAL",
          "Energy since the driver loaded", _energy, "mJ", True, native="gpu_energy_joules_total"),
    Field("DEV_PCIE_REPLAY_COUNTER", "DEV_PCIE_REPLAY_TOTAL", "PCIe replays", "pcie_replays",
          is_counter=True),
    Field("DEV_GPU_UTIL", "DEV_GPU_UTIL_RATIO", "Utilisation", "utilization_ratio", "%"),
    Field("DEV_MEM_COPY_UTIL", "DEV_MEMORY_UTIL_RATIO", "Memory controller utilisation",
          "memory_controller_utilization_ratio", "%"),
    Field("DEV_ENC_UTIL", "DEV_ENC_UTIL_RATIO", "Encoder load", "encoder_utilization_ratio", "%"),
    Field("DEV_DEC_UTIL", "DEV_DEC_UTIL_RATIO", "Decoder load", "decoder_utilization_ratio", "%"),
    XID,
    Field("DEV_FB_TOTAL", "DEV_FB_CAPACITY_BYTES", "Installed memory", "memory_total_bytes", "MiB",
          default_in=("dcgm-4.9",)),
    Field("DEV_FB_FREE", "DEV_FB_FREE_BYTES", "Free memory", "memory_free_bytes", "MiB"),
    Field("DEV_FB_USED", "DEV_FB_USED_BYTES", "Used memory", "memory_used_bytes", "MiB"),
    Field("DEV_FB_RESERVED", "DEV_FB_RESERVED_BYTES", "Reserved memory", "memory_reserved_bytes",
          "MiB"),
    Field("DEV_NVLINK_BANDWIDTH_TOTAL", "DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND",
          "NVLink traffic in both directions", _nvlink_rate, "MB/s",
          native="gpu_nvlink_bytes_total"),
    Field("DEV_VGPU_LICENSE_STATUS", "DEV_VGPU_LICENSE_STATUS", "1 if a vGPU licence is held",
          "vgpu_licensed"),
    Field("DEV_UNCORRECTABLE_REMAPPED_ROWS", "DEV_ROW_REMAP_UNCORRECTABLE_TOTAL",
          "Rows remapped after uncorrected errors", "remapped_rows.uncorrected", is_counter=True),
    Field("DEV_CORRECTABLE_REMAPPED_ROWS", "DEV_ROW_REMAP_CORRECTABLE_TOTAL",
          "Rows remapped after corrected errors", "remapped_rows.corrected", is_counter=True),
    Field("DEV_ROW_REMAP_FAILURE", "DEV_ROW_REMAP_FAILED", "1 if a row could not be remapped",
          "row_remap_failed"),
    Field("PROF_GR_ENGINE_ACTIVE", "PROF_GR_ENGINE_UTIL_RATIO", "Graphics engine activity",
          "graphics_active_ratio"),
    Field("PROF_PIPE_TENSOR_ACTIVE", "PROF_TENSOR_UTIL_RATIO", "Tensor core activity",
          "tensor_active_ratio"),
    Field("PROF_DRAM_ACTIVE", "PROF_DRAM_UTIL_RATIO", "Memory bandwidth in use",
          "memory_bandwidth_ratio"),
    Field("PROF_PCIE_TX_BYTES", "PROF_PCIE_TX_BYTES", "PCIe bytes sent per second",
          "pcie_bytes_per_second.transmit", native="gpu_pcie_bytes_total"),
    Field("PROF_PCIE_RX_BYTES", "PROF_PCIE_RX_BYTES", "PCIe bytes received per second",
          "pcie_bytes_per_second.receive", native="gpu_pcie_bytes_total"),

    _extra("PROF_SM_ACTIVE", "Share of busy multiprocessors", "sm_active_ratio"),
    _extra("PROF_SM_OCCUPANCY", "Warp occupancy", "sm_occupancy_ratio"),
    _extra("PROF_PIPE_FP16_ACTIVE", "FP16 pipe activity", "pipe_active_ratio.fp16"),
    _extra("PROF_PIPE_FP32_ACTIVE", "FP32 pipe activity", "pipe_active_ratio.fp32"),
    _extra("PROF_PIPE_FP64_ACTIVE", "FP64 pipe activity", "pipe_active_ratio.fp64"),
    _extra("PROF_NVLINK_TX_BYTES", "NVLink bytes sent per second",
           "nvlink_bytes_per_second.transmit", native="gpu_nvlink_bytes_total"),
    _extra("PROF_NVLINK_RX_BYTES", "NVLink bytes received per second",
           "nvlink_bytes_per_second.receive", native="gpu_nvlink_bytes_total"),
    _extra("DEV_POWER_USAGE_INSTANT", "Power at this instant", "power_instant_watts",
           native="gpu_power_watts"),
    _extra("DEV_ENFORCED_POWER_LIMIT", "Enforced power limit", "power_limit_watts"),
    _extra("DEV_VIDEO_CLOCK", "Video clock", "clock_hertz.video", "MHz"),
    _extra("DEV_PSTATE", "Performance state", "performance_state"),
    _extra("DEV_FAN_SPEED", "Fan speed", "fan_speed_ratio", "%"),
    _extra("DEV_SLOWDOWN_TEMP", "Slowdown temperature", "temperature_limit_celsius.gpu.slowdown"),
    _extra("DEV_SHUTDOWN_TEMP", "Shutdown temperature", "temperature_limit_celsius.gpu.shutdown"),
    _extra("DEV_PCIE_LINK_GEN", "PCIe generation", "pcie_link_generation"),
    _extra("DEV_PCIE_LINK_WIDTH", "PCIe lanes", "pcie_link_width"),
    _extra("DEV_ROW_REMAP_PENDING", "1 if a row waits to be remapped", "row_remap_pending"),
    _extra("DEV_ECC_SBE_VOL_TOTAL", "Corrected ECC errors", "ecc_errors.corrected", counter=True),
    _extra("DEV_ECC_DBE_VOL_TOTAL", "Uncorrected ECC errors", "ecc_errors.uncorrected",
           counter=True),
    _extra("DEV_ECC_SBE_AGG_TOTAL", "Lifetime corrected ECC errors",
           "ecc_lifetime_errors.corrected", counter=True),
    _extra("DEV_ECC_DBE_AGG_TOTAL", "Lifetime uncorrected ECC errors",
           "ecc_lifetime_errors.uncorrected", counter=True),
    _extra("DEV_RETIRED_SBE", "Pages retired after corrected errors", "retired_pages.corrected",
           counter=True),
    _extra("DEV_RETIRED_DBE", "Pages retired after uncorrected errors",
           "retired_pages.uncorrected", counter=True),
    _extra("DEV_RETIRED_PENDING", "1 if a page waits to be retired", "page_retirement_pending"),
    _extra("DEV_POWER_VIOLATION", "Time under the power cap", "throttled_seconds.power_cap", "ns",
           True),
    _extra("DEV_SYNC_BOOST_VIOLATION", "Time held by sync boost", "throttled_seconds.sync_boost",
           "ns", True),
    _extra("DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL", "NVLink CRC errors", _link_errors("crc"),
           counter=True, native="gpu_nvlink_errors_total"),
    _extra("DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL", "NVLink replays", _link_errors("replay"),
           counter=True, native="gpu_nvlink_errors_total"),
    _extra("DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL", "NVLink recoveries", _link_errors("recovery"),
           counter=True, native="gpu_nvlink_errors_total"),
)
# fmt: on

XID_MESSAGES = {
    0: "No Error",
    13: "Graphics engine exception",
    31: "GPU memory page fault",
    43: "GPU stopped processing",
    45: "Preemptive cleanup after an earlier error",
    48: "Double bit ECC error",
    62: "Internal micro-controller halt",
    63: "Page retirement or row remapping recorded",
    64: "Page retirement or row remapping failed",
    68: "Video decoder exception",
    74: "NVLink error",
    79: "GPU has fallen off the bus",
    92: "High single bit ECC error rate",
    94: "Contained ECC error",
    95: "Uncontained ECC error",
    109: "Context switch timeout",
    119: "GSP RPC timeout",
    120: "GSP error",
}
