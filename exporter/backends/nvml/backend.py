"""Opens NVML and finds its GPUs."""

from __future__ import annotations

from collections.abc import Sequence

import pynvml as nv

from exporter.backends.base import Backend, DevicesChanged, Link, Request, Settings
from exporter.backends.nvml import native
from exporter.backends.nvml.calls import backend_error, fatal_error
from exporter.backends.nvml.device import Device
from exporter.backends.nvml.events import XidWatcher, address
from exporter.backends.nvml.identity import Driver
from exporter.linux import list_folder
from exporter.model.readings import Fields, Identity


class Nvml(Backend):
    def __init__(self, settings: Settings, link: Link) -> None:
        super().__init__(settings, link)
        try:
            nv.nvmlInit()
        except nv.NVMLError as error:
            raise backend_error(error.value, "nvmlInit") from None
        self._bound = self._bound_devices()
        self._driver = Driver()
        self._devices: dict[int, Device] = {}
        self._xids = XidWatcher(link, settings.timeout)

    def _bound_devices(self) -> set[str]:
        return set(list_folder(f"{self.settings.procfs}/driver/nvidia/gpus"))

    def scan(self, request: Request) -> Sequence[int]:
        # NVML enumerates GPUs once, in nvmlInit. The kernel driver's own list stays current.
        if self._bound_devices() != self._bound:
            raise DevicesChanged
        try:
            count = nv.nvmlDeviceGetCount()
        except nv.NVMLError as error:
            raise backend_error(error.value, "nvmlDeviceGetCount") from None
        if not self._driver.version:
            try:
                self._driver = Driver(native.string("nvmlSystemGetDriverVersion"), _cuda_version())
            except nv.NVMLError as error:
                self.link.problem("driver version", "failed", f"driver version: {error}")
        self._xids.begin_poll(request.xids)
        return range(min(count, 256))

    def identify(self, index: int) -> Identity:
        if index not in self._devices or self._devices[index].is_due_in_full:
            self._find(index)
        return self._devices[index].identify(self._driver)

    def _find(self, index: int) -> None:
        try:
            handle = nv.nvmlDeviceGetHandleByIndex(index)
        except nv.NVMLError as error:
            raise fatal_error(error.value, "device handle") from None
        if index not in self._devices:
            self._devices[index] = Device(handle, index, self.settings, self.link, self._xids)
        elif address(self._devices[index].handle) != address(handle):
            raise DevicesChanged

    def read(self, index: int) -> Fields:
        return self._devices[index].read()


def _cuda_version() -> str:
    try:
        number = nv.nvmlSystemGetCudaDriverVersion()
    except nv.NVMLError:
        return ""
    return f"{number // 1000}.{number % 1000 // 10}"
