"""What both AMD backends do alike for a board: its id, its memory health and its partitions."""

from __future__ import annotations

import re
from collections.abc import Sequence

from msgspec.structs import replace

from exporter.backends.slots import known, slot
from exporter.linux import list_folder, read_file
from exporter.model.readings import Fields, Identity, Partition

Device = tuple[Identity, Fields]

_BOARD_FIELDS = {
    slot(field).name
    for field in (
        Fields.power_watts,
        Fields.power_limit_watts,
        Fields.driver_energy_joules,
        Fields.temperature_celsius,
        Fields.fan_speed_ratio,
        Fields.pcie_link_generation,
        Fields.pcie_link_width,
        Fields.pcie_replays,
    )
}


def uuid(unique_id: str) -> str:
    """Spell a unique id as the ROCm runtime does. Empty if it is none."""
    match = re.fullmatch(r"(?:0x)?([0-9a-f]{1,16})", unique_id.strip().lower())
    return f"GPU-{match[1]:0>16}" if match and match[1].strip("0") else ""


def is_silent(fields: Fields) -> bool:
    """No sensor has answered."""
    return fields.utilization_ratio is fields.power_watts is None and not fields.temperature_celsius


def is_asleep(device: str) -> bool:
    return read_file(f"{device}/power/runtime_status") in ("suspended", "suspending")


def memory_health(device: str) -> Fields:
    """RAS error counts over all blocks, and bad pages."""
    fields = Fields()
    names = list_folder(f"{device}/ras")
    blocks = [read_file(f"{device}/ras/{name}") for name in names if name.endswith("_err_count")]
    errors = {
        kind: [re.search(rf"(?m)^{key}: (\d+)$", block) for block in blocks]
        for kind, key in (("corrected", "ce"), ("uncorrected", "ue"))
    }
    fields.ecc_errors = {
        kind: sum(int(match[1]) for match in matches if match)
        for kind, matches in errors.items()
        if any(matches)
    }
    try:
        with open(f"{device}/ras/gpu_vram_bad_pages", errors="replace") as pages:
            # Reserved, pending, or failed to reserve.
            states = re.findall(r"0x[0-9a-f]+ : 0x[0-9a-f]+ : ([RPF])", pages.read())
    except OSError:
        return fields
    fields.retired_pages = {"uncorrected": states.count("R")}
    fields.page_retirement_pending = states.count("R") < len(states)
    return fields


def as_partitions(devices: Sequence[Device]) -> list[Device]:
    """Take the devices of one board. The board's own values stay on the first alone."""
    if len(devices) == 1:
        return list(devices)
    board = {
        name: value
        for _, fields in reversed(devices)
        for name, value in known(fields).items()
        if name in _BOARD_FIELDS
    }
    whole = Fields(**board)
    partition = Partition(len(devices), whole.power_watts, whole.driver_energy_joules)
    first = devices[0][0]
    result = []
    for place, (identity, fields) in enumerate(devices):
        own = {name: value for name, value in known(fields).items() if name not in _BOARD_FIELDS}
        if place and first.uuid and identity.uuid in ("", first.uuid):
            identity = replace(identity, uuid=f"{first.uuid}-{place}")
        own |= {} if place else board
        result.append((replace(identity, partition=place), Fields(**own, partition=partition)))
    return result
