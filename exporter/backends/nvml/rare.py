"""What is read every few seconds, because it seldom changes or is slow to ask for."""

from __future__ import annotations

import pynvml as nv

from exporter.backends.nvml import fields as field_sets
from exporter.backends.nvml.calls import Calls
from exporter.backends.nvml.fields import Batch
from exporter.backends.nvml.native import Handle
from exporter.backends.slots import slot
from exporter.model.readings import Fields

CLOCKS = {
    "graphics": nv.NVML_CLOCK_GRAPHICS,
    "sm": nv.NVML_CLOCK_SM,
    "memory": nv.NVML_CLOCK_MEM,
    "video": nv.NVML_CLOCK_VIDEO,
}
_THRESHOLDS = {
    "slowdown": nv.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN,
    "shutdown": nv.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN,
}
_MODES = {
    "persistence": nv.nvmlDeviceGetPersistenceMode,
    "ecc": nv.nvmlDeviceGetCurrentEccMode,
    "display": nv.nvmlDeviceGetDisplayMode,
    "display_active": nv.nvmlDeviceGetDisplayActive,
}
_LINK_ERRORS = {
    "replay": nv.NVML_NVLINK_ERROR_DL_REPLAY,
    "recovery": nv.NVML_NVLINK_ERROR_DL_RECOVERY,
    "crc": nv.NVML_NVLINK_ERROR_DL_CRC_FLIT,
}


class Rare:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._memory_health = Batch(calls, "memory health", field_sets.MEMORY_HEALTH)
        self._link_health = Batch(calls, "link health", ())
        self.links = 0

    def read(self, handle: Handle) -> Fields:
        get = self._calls.get
        fields = Fields(
            pcie_link_max_generation=get(
                "PCIe maximum generation", nv.nvmlDeviceGetMaxPcieLinkGeneration, handle
            ),
            pcie_link_max_width=get("PCIe maximum width", nv.nvmlDeviceGetMaxPcieLinkWidth, handle),
            vgpu_licensed=get("vGPU licence", _is_licensed, handle),
        )
        for name, clock in CLOCKS.items():
            mhz = get(("maximum clock", name), nv.nvmlDeviceGetMaxClockInfo, handle, clock)
            slot(Fields.clock_max_hertz, name).put(fields, None if mhz is None else mhz * 1e6)
        for name, kind in _THRESHOLDS.items():
            limit = get(
                ("temperature limit", name), nv.nvmlDeviceGetTemperatureThreshold, handle, kind
            )
            slot(Fields.temperature_limit_celsius, "gpu", name).put(fields, limit or None)
        for name, function in _MODES.items():
            state = get(f"{name} mode", function, handle)
            slot(Fields.mode_enabled, name).put(fields, None if state is None else bool(state))
        loose = self._memory_health.read(handle, fields)
        links = loose.get((nv.NVML_FI_DEV_NVLINK_LINK_COUNT, 0), self.links)
        self._read_links(handle, min(links, nv.NVML_NVLINK_MAX_LINKS), fields)
        return fields

    def _read_links(self, handle: Handle, links: int, fields: Fields) -> None:
        if links != self.links:
            self.links = links
            self._link_health = Batch(self._calls, "link health", [*field_sets.link_health(links)])
        self._link_health.read(handle, fields)
        # An old driver has no fields for links, and is asked one value at a time.
        get = self._calls.get
        if not fields.nvlink_up:
            for link in range(links):
                state = get(("link state", link), nv.nvmlDeviceGetNvLinkState, handle, link)
                slot(Fields.nvlink_up, str(link)).put(
                    fields, None if state is None else bool(state)
                )
        if not fields.nvlink_errors:
            for link in range(links):
                for kind, counter in _LINK_ERRORS.items():
                    key = ("link errors", link, kind)
                    errors = get(key, nv.nvmlDeviceGetNvLinkErrorCounter, handle, link, counter)
                    slot(Fields.nvlink_errors, str(link), kind).put(fields, errors)


def _is_licensed(handle: Handle) -> bool:
    licences = nv.nvmlDeviceGetGridLicensableFeatures(handle)
    features = licences.gridLicensableFeatures[: licences.licensableFeaturesCount]
    return bool(licences.isGridLicenseSupported) and any(f.featureState for f in features)
