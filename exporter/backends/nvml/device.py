"""One poll of one GPU."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

import pynvml as nv
from msgspec.structs import replace

from exporter.backends import plausible, recovery
from exporter.backends.base import (
    ACCOUNTING_DENIED,
    Link,
    Settings,
    pci_address,
)
from exporter.backends.nvml import fields as field_sets
from exporter.backends.nvml import native, platform, versions
from exporter.backends.nvml.calls import Calls, describe, fatal_error, name_of
from exporter.backends.nvml.events import XidWatcher
from exporter.backends.nvml.fields import Batch
from exporter.backends.nvml.gpm import Profiler
from exporter.backends.nvml.memory import read_memory
from exporter.backends.nvml.mig import Mig, Slice
from exporter.backends.nvml.processes import Processes
from exporter.backends.nvml.rare import CLOCKS, Rare, read_temperature
from exporter.backends.nvml.versions import Id
from exporter.model.readings import Fields, Identity

_THROTTLE_BITS = {
    "power_cap": nv.nvmlClocksEventReasonSwPowerCap,
    "hw_slowdown": nv.nvmlClocksEventReasonHwSlowdown,
    "sw_thermal": nv.nvmlClocksEventReasonSwThermalSlowdown,
    "hw_thermal": nv.nvmlClocksEventReasonHwThermalSlowdown,
    "power_brake": nv.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "sync_boost": nv.nvmlClocksEventReasonSyncBoost,
}
_LABELLED = [name for name in Fields.__struct_fields__ if getattr(Fields(), name) == {}]
_SAMPLE_PERIOD = 1.0  # the driver samples process utilisation at least this often


class Driver(NamedTuple):
    version: str = ""
    cuda_version: str = ""


def _scaled(value: float | None, divisor: float) -> float | None:
    return None if value is None else value / divisor


def _copy(fields: Fields) -> Fields:
    """A copy that can be given more labels without changing the original."""
    labelled = {name: dict(getattr(fields, name)) for name in _LABELLED}
    return replace(fields, **labelled)


class Device:
    def __init__(
        self, handle: native.Handle, index: int, settings: Settings, link: Link, xids: XidWatcher
    ) -> None:
        self.handle = handle
        self._index = index
        self._settings = settings
        self._link = link
        self._xids = xids
        self._calls = calls = Calls(link.progress)
        self._rare = Rare(calls)
        self._driver: Driver | None = None
        self._batch = Batch(calls, "field values", (field_sets.ENERGY,))
        self._traffic: tuple[int, Batch] | None = None
        self._has_link_sum = False
        self._profiler = Profiler(calls)
        self._mig = Mig(calls)
        self._processes = Processes(calls, link, settings.timeout)
        self._identity: Identity | None = None
        self._rare_fields = Fields()
        self._rare_due = 0.0
        self._last_read: float | None = None
        self._mig_enabled: bool | None = None
        self._has_gpm: bool | None = None
        self._watches_xids = False

    def identify(self, driver: Driver) -> Identity:
        """Start a poll."""
        self._calls.begin_poll(time.monotonic())
        if driver != self._driver:
            self._driver, self._rare_due = driver, 0.0
            version = versions.parse(driver.version)
            self._processes.list_suffixes = versions.process_list_suffixes(version)
            if not self._settings.usage_only:
                self._batch = Batch(self._calls, "field values", field_sets.every_poll(version))
        if self._identity is None or self._calls.now >= self._rare_due:
            self._identity = self._read_identity(driver)
        return self._identity

    def _read_identity(self, driver: Driver) -> Identity:
        get, handle = self._calls.get, self.handle
        uuid = get("UUID", native.string, "nvmlDeviceGetUUID", handle)
        if "UUID" in self._calls.failed and self._identity is None:
            raise fatal_error(self._calls.failed["UUID"], "UUID")
        known = self._identity
        if known is None or uuid not in (None, known.uuid):
            known = Identity(index=self._index, uuid=uuid or "")

        def text(name: str, symbol: str) -> str:
            return getattr(known, name) or get(name, native.string, symbol, handle) or ""

        pci = None if known.pci_bus_id else get("PCI address", nv.nvmlDeviceGetPciInfo, handle)
        minor = None if known.aliases else get("minor number", nv.nvmlDeviceGetMinorNumber, handle)
        rack, tray = known.rack, known.tray
        if not rack:
            rack, tray = platform.rack_and_tray(self._calls, handle)
        return Identity(
            index=self._index,
            uuid=known.uuid,
            vendor="nvidia",
            model=text("model", "nvmlDeviceGetName"),
            serial=text("serial", "nvmlDeviceGetSerial"),
            pci_bus_id=known.pci_bus_id if pci is None else pci_address(pci.busId),
            driver_version=driver.version,
            cuda_version=driver.cuda_version,
            rack=rack,
            tray=tray,
            vbios_version=text("vbios_version", "nvmlDeviceGetVbiosVersion"),
            aliases=known.aliases if minor is None else (f"nvidia{minor}",),
        )

    def read(self) -> Fields:
        calls, full = self._calls, not self._settings.usage_only
        if full and not self._watches_xids:
            watching = calls.get("XID events", self._xids.watch, self.handle, self._index)
            self._watches_xids = bool(watching)
        modes = self._read_modes()
        if calls.now >= self._rare_due:
            self._rare_fields = (self._rare.read if full else self._rare.read_limits)(self.handle)
            # What failed is asked again at the next poll.
            self._rare_due = 0.0 if calls.failed else calls.now + self._settings.rare_interval
        fields = _copy(self._rare_fields)
        fields.watches_xids = self._watches_xids and self._xids.works
        fields.mode_enabled |= modes
        if self._settings.enable_accounting:
            self._enable_accounting(fields.mode_enabled)

        # The driver stamps samples with the wall clock. Counting back from now survives a jump.
        elapsed = calls.now - self._last_read if self._last_read else self._settings.interval
        wall = time.time()
        self._read_usage(fields)
        if full:
            self._read_state(fields)
            self._read_peaks(fields, int((wall - elapsed - 0.05) * 1e6))
        since = int((wall - max(elapsed, _SAMPLE_PERIOD)) * 1e6)
        self._read_tenants(fields, since)

        vitals = fields.utilization_ratio, fields.memory_total_bytes, fields.power_watts
        if calls.failed and all(value is None for value in vitals):
            key, status = next(iter(calls.failed.items()))
            raise fatal_error(status, name_of(key))
        for key, status in calls.failed.items():
            subject = f"GPU {self._index} {name_of(key)}"
            self._link.problem(subject, "failed", f"{subject}: {describe(status)}")
        self._last_read = calls.now
        self._processes.take_ended(fields)
        return fields

    def _read_modes(self) -> dict[str, bool]:
        """These two decide what else is asked, so they are read at every poll."""
        modes = {}
        mig = self._calls.get("MIG mode", nv.nvmlDeviceGetMigMode, self.handle)
        if mig is not None:
            modes["mig"] = bool(mig[0])
            if self._mig_enabled not in (None, modes["mig"]):
                self._calls.forget()
                self._rare_due = 0.0
            self._mig_enabled = modes["mig"]
        accounting = self._calls.get("accounting mode", nv.nvmlDeviceGetAccountingMode, self.handle)
        if accounting is not None:
            modes["accounting"] = bool(accounting)
        return modes

    def _enable_accounting(self, modes: dict[str, bool]) -> None:
        if "accounting" not in modes or self._mig_enabled:
            return
        # Without persistence mode the driver unloads when idle, and forgets accounting mode.
        for mode, setter in (
            ("persistence", nv.nvmlDeviceSetPersistenceMode),
            ("accounting", nv.nvmlDeviceSetAccountingMode),
        ):
            key = f"turning on {mode} mode"
            if modes.get(mode) is not False:
                continue
            self._calls.get(key, setter, self.handle, nv.NVML_FEATURE_ENABLED)
            if self._calls.was_denied(key):
                self._link.problem("accounting", "denied", ACCOUNTING_DENIED)
            elif self._calls.is_due(key):
                self._rare_due = 0.0

    def _read_usage(self, fields: Fields) -> None:
        get, handle = self._calls.get, self.handle
        rates = get("utilisation", nv.nvmlDeviceGetUtilizationRates, handle)
        if rates is not None:
            fields.utilization_ratio = rates.gpu / 100
            fields.memory_controller_utilization_ratio = rates.memory / 100
        read_memory(self._calls, handle, fields)
        fields.power_watts = _scaled(get("power", nv.nvmlDeviceGetPowerUsage, handle), 1e3)
        action = self._batch.read(handle, fields).get((Id.GET_GPU_RECOVERY_ACTION, 0))
        if action is not None:
            recovery.put(fields, dict(enumerate(recovery.ACTIONS)).get(action, ""))
        if fields.driver_energy_joules is None:
            energy = get("energy", nv.nvmlDeviceGetTotalEnergyConsumption, handle)
            fields.driver_energy_joules = _scaled(energy, 1e3)
        fields.time = time.monotonic()

    def _read_state(self, fields: Fields) -> None:
        get, handle = self._calls.get, self.handle
        if encoder := get("encoder load", nv.nvmlDeviceGetEncoderUtilization, handle):
            fields.encoder_utilization_ratio = encoder[0] / 100
        if decoder := get("decoder load", nv.nvmlDeviceGetDecoderUtilization, handle):
            fields.decoder_utilization_ratio = decoder[0] / 100
        temperature = read_temperature(self._calls, handle)
        if temperature is not None:
            fields.temperature_celsius["gpu"] = temperature
        fields.temperature_margin_celsius = platform.thermal_margin(self._calls, handle)
        fields.fan_speed_ratio = _scaled(get("fan", nv.nvmlDeviceGetFanSpeed, handle), 100)
        limit = get("power limit", nv.nvmlDeviceGetEnforcedPowerLimit, handle)
        fields.power_limit_watts = _scaled(limit, 1e3)
        fields.clock_hertz = {
            name: mhz * 1e6
            for name, clock in CLOCKS.items()
            if (mhz := get(("clock", name), nv.nvmlDeviceGetClockInfo, handle, clock)) is not None
        }
        state = get("performance state", nv.nvmlDeviceGetPerformanceState, handle)
        fields.performance_state = None if state == nv.NVML_PSTATE_UNKNOWN else state
        reasons = self._calls.either(
            "throttle reasons",
            nv.nvmlDeviceGetCurrentClocksEventReasons,
            nv.nvmlDeviceGetCurrentClocksThrottleReasons,
            handle,
        )
        if reasons is not None:
            fields.throttled = {name: bool(reasons & bit) for name, bit in _THROTTLE_BITS.items()}
        fields.pcie_link_generation = get(
            "PCIe generation", nv.nvmlDeviceGetCurrPcieLinkGeneration, handle
        )
        fields.pcie_link_width = get("PCIe width", nv.nvmlDeviceGetCurrPcieLinkWidth, handle)
        if not self._rare.may_be_on_pcie:
            plausible.forget_pcie_link(fields)
        if fields.nvlink_bytes:
            self._has_link_sum = True
        elif (links := self._rare.links) and not self._has_link_sum:
            if self._traffic is None or self._traffic[0] != links:
                asked = [*field_sets.link_traffic(links)]
                self._traffic = links, Batch(self._calls, "link traffic", asked)
            self._traffic[1].read(handle, fields)

    def _read_peaks(self, fields: Fields, since: int) -> None:
        def highest(name: str, kind: int) -> Any:
            return self._calls.get(name, native.highest_sample, self.handle, kind, since)

        fields.power_peak_watts = _scaled(highest("power peak", nv.NVML_TOTAL_POWER_SAMPLES), 1e3)
        load = highest("utilisation peak", nv.NVML_GPU_UTILIZATION_SAMPLES)
        fields.utilization_peak_ratio = _scaled(load, 100)

    def _read_tenants(self, fields: Fields, since: int) -> None:
        if self._has_gpm is None:
            support = self._calls.get("GPM support", nv.nvmlGpmQueryDeviceSupport, self.handle)
            self._has_gpm = None if support is None else bool(support.isSupportedDevice)
        if self._has_gpm and not self._settings.usage_only:
            self._profiler.read(self.handle, fields)
        slices: list[Slice] | None = None
        if self._mig_enabled:
            fields.mode_enabled["mig"] = True
            layout = self._mig.read(self.handle, profile=bool(self._has_gpm))
            if layout is None:
                if self._calls.was_denied("MIG layout"):
                    message = "no permission to read MIG instances; see NVIDIA_MIG_MONITOR_DEVICES"
                    self._link.problem("MIG", "denied", message)
                return
            fields.mig_instances, slices = tuple(layout[0]), layout[1]
        self._processes.read(self.handle, slices, since, fields)
