"""Finds the allocations that belong to one GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from exporter.model.ownership import Allocation, Owner
from exporter.model.readings import Identity, MigInstance


def holders(
    gpu: Identity, instances: Sequence[MigInstance], allocations: Iterable[Allocation]
) -> dict[str, dict[Owner, float]]:
    """Give each holder's fraction, by MIG instance (or "" for the whole GPU). None sums over 1."""
    names = {gpu.uuid.lower(), str(gpu.index), *gpu.aliases}
    if not gpu.partition:  # a board's address names its first partition alone
        names.add(gpu.pci_bus_id)
    mig_devices = {
        device.uuid.lower(): (instance, device)
        for instance in instances
        for device in instance.devices
    }
    grants: dict[str, list[tuple[Owner, float | None]]] = {}
    for allocation in allocations:
        fraction = allocation.fraction
        if allocation.device in mig_devices:
            instance, device = mig_devices[allocation.device]
            if fraction is not None and device.slices and instance.slices:
                fraction *= device.slices / instance.slices
            units = [instance.gpu_instance]
        elif allocation.device not in names:
            continue
        elif allocation.instance:
            units = _named_instance(allocation.instance, instances)
        else:
            units = [instance.gpu_instance for instance in instances] or [""]
        for unit in units:
            grants.setdefault(unit, []).append((allocation.owner, fraction))
    return {unit: _fractions(entries) for unit, entries in grants.items()}


def _named_instance(name: str, instances: Sequence[MigInstance]) -> list[str]:
    profile, by_place, start = name.partition("@")
    if not by_place:
        return [instance.gpu_instance for instance in instances if instance.gpu_instance == name]
    alike = [
        instance
        for instance in instances
        if any(_letters(device.profile) == _letters(profile) for device in instance.devices)
        and instance.placement_start in (None, int(start))
    ]
    return [alike[0].gpu_instance] if len(alike) == 1 else []


def _letters(profile: str) -> str:
    """Kubernetes names cannot hold the `.` and `+` of a profile."""
    return "".join(filter(str.isalnum, profile.lower()))


def _fractions(grants: list[tuple[Owner, float | None]]) -> dict[Owner, float]:
    equal_share = 1 / len(grants)
    fractions: dict[Owner, float] = {}
    for owner, fraction in grants:
        fractions[owner] = fractions.get(owner, 0) + (equal_share if fraction is None else fraction)
    scale = max(sum(fractions.values()), 1)
    return {owner: fraction / scale for owner, fraction in fractions.items()}
