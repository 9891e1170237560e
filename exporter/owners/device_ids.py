"""The names under which device plugins and DRA drivers hand out GPUs."""

from __future__ import annotations

import re
from typing import NamedTuple

_UUID = r"(?:gpu|mig)-[0-9a-f-]+"
_PLAIN = re.compile(
    rf"({_UUID}|nvidia\d+|amdgpu_xcp_\d+|[0-9a-f]{{4}}:[0-9a-f]{{2}}:[0-9a-f]{{2}}\.\d)"
)
_OLD_MIG = re.compile(rf"mig-({_UUID})/(\d+)/\d+")
_GKE_MIG = re.compile(r"(nvidia\d+)/gi(\d+)")
_REPLICA = re.compile(r"(?:::|/vgpu)\d+$")
_DRA = re.compile(r"gpu-(\d+)(?:-mig-(.+)-\d+-(\d+))?")
_DRA_DRIVER = "gpu.nvidia.com"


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
    match = _DRA.fullmatch(device) if driver == _DRA_DRIVER else None
    if match is None:
        return None
    minor, profile, start = match.groups()
    return DeviceId(f"nvidia{minor}", f"{profile}@{start}" if profile else "")
