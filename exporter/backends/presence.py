"""What can be told about a backend without starting a worker or touching a driver."""

from __future__ import annotations

import os
import re
import shutil
import time

from exporter.backends import BACKENDS
from exporter.backends.base import Settings
from exporter.linux import list_folder, read_file

_ROCM_FOLDERS = ("/opt/rocm/bin", "/opt/hyhal/bin", "/opt/dtk/bin")
_VENDORS = {"0x10de": "nvidia", "0x1002": "amd", "0x1d94": "hygon"}
# Display controllers; processing accelerators (MI300); co-processors (Hygon DCU).
_GPU_CLASSES = ("0x03", "0x12", "0x0b40")
_RESCAN_SECONDS = 15.0


def find_tool(name: str) -> str | None:
    if name != "rocm-smi":
        return shutil.which(name)
    path = os.pathsep.join((os.environ.get("PATH", os.defpath), *_ROCM_FOLDERS))
    return shutil.which("rocm-smi", path=path) or shutil.which("hy-smi", path=path)


def tool_not_found(name: str) -> str:
    return f"{name} was not found, or is not executable"


def amdgpu_cards(sysfs: str) -> dict[str, str]:
    """Map the PCI address of each card that amdgpu drives to its device folder."""
    cards = {}
    for name in list_folder(f"{sysfs}/class/drm"):
        if re.fullmatch(r"card\d+", name):
            device = f"{sysfs}/class/drm/{name}/device"
            lines = read_file(f"{device}/uevent").splitlines()
            facts = {key: value for key, _, value in (line.partition("=") for line in lines)}
            if facts.get("DRIVER") == "amdgpu" and "PCI_SLOT_NAME" in facts:
                cards[facts["PCI_SLOT_NAME"].lower()] = device
    return dict(sorted(cards.items()))


def no_amdgpu_card(sysfs: str) -> str:
    return f"no card in {sysfs}/class/drm uses the amdgpu driver"


def missing(settings: Settings) -> str | None:
    """Say what this backend lacks, where that spares a worker."""
    if BACKENDS[settings.backend].runs_tool and not find_tool(settings.tool):
        return tool_not_found(settings.tool)
    if settings.backend == "amdgpu" and not amdgpu_cards(settings.sysfs):
        return no_amdgpu_card(settings.sysfs)
    return None


class PciBus:
    """Counts the GPUs on the bus that a host driver ought to list."""

    def __init__(self, sysfs: str) -> None:
        self._root = f"{sysfs}/bus/pci/devices"
        self._vendors: dict[str, str | None] = {}
        self._counts: dict[str, int] = {}
        self._due = 0.0

    def counts(self) -> dict[str, int]:
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + _RESCAN_SECONDS
            known = self._vendors
            self._vendors = {
                address: known[address] if address in known else self._gpu_vendor(address)
                for address in list_folder(self._root)
            }
            counts: dict[str, int] = {}
            for address, vendor in self._vendors.items():
                if vendor and not self._is_passed_through(address):
                    counts[vendor] = counts.get(vendor, 0) + 1
            self._counts = counts
        return self._counts

    def _gpu_vendor(self, address: str) -> str | None:
        device = f"{self._root}/{address}"
        if not read_file(f"{device}/class").startswith(_GPU_CLASSES):
            return None
        is_virtual_function = os.path.lexists(f"{device}/physfn")
        return None if is_virtual_function else _VENDORS.get(read_file(f"{device}/vendor"))

    def _is_passed_through(self, address: str) -> bool:
        driver = os.path.basename(os.path.realpath(f"{self._root}/{address}/driver"))
        return "vfio" in driver or driver == "pci-stub"
