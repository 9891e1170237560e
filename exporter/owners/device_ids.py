"""The names under which device plugins and DRA drivers hand out GPUs."""

from __future__ import annotations

import re
from typing import NamedTuple

from exporter.vendors import VENDORS

_UUID = r"(?:gpu|mig)-[0-9a-f-]+"
_PCI_ADDRESS = r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d"
_PLAIN = re.compile(
    "|".join([_UUID, _PCI_ADDRESS, *(name for v in VENDORS.values() for name in v.device_names)])
)
_OLD_MIG = re.compile(rf"mig-({_UUID})/(\d+)/\d+")
_GKE_MIG = re.compile(r"(nvidia\d+)/gi(\d+)")
_REPLICA = re.compile(r"(?:::|/vgpu)\d+$")
_DRA = {driver: rule for v in VENDORS.values() for driver, rule in v.dra_devices.items()}


class DeviceId(NamedTuple):
    """See `Allocation` for the first two."""

    device: str
    instance: str = ""
    is_replica: bool = False


def parse_device_id(text: str) -> DeviceId | None:
    """None for what is no GPU's id: other plugins hand out NICs and plain numbers."""
    name, replicas = _REPLICA.subn("", text.lower())
    if match := _OLD_MIG.fullmatch(name) or _GKE_MIG.fullmatch(name):
        return DeviceId(match[1], match[2], bool(replicas))
    return DeviceId(name, "", bool(replicas)) if _PLAIN.fullmatch(name) else None


def parse_claim(driver: str, device: str) -> DeviceId | None:
    if driver not in _DRA:
        return None
    pattern, name = _DRA[driver]
    match = re.fullmatch(pattern, device)
    if match is None:
        return None
    instance = f"{match['profile']}@{match['start']}" if match.groupdict().get("profile") else ""
    return DeviceId(match.expand(name), instance)
