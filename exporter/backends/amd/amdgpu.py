"""The `amdgpu` backend, which needs nothing but the kernel."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Sequence

from msgspec.structs import replace

from exporter.backends import cells
from exporter.backends.amd import board, cards, kfd, sensors
from exporter.backends.base import Backend, GpuError, Link, Request, Settings
from exporter.backends.slots import merged
from exporter.linux import read_file
from exporter.model.readings import Fields, Identity, RunningProcess


class _Card:
    def __init__(self, address: str, device: str, settings: Settings) -> None:
        self._address = address
        self._device = device
        self._settings = settings
        self._identity: Identity | None = None
        self._rare = Fields()
        self._rare_due = 0.0
        self._sensors = Fields()
        self._rest_until = 0.0
        self._memory_used: int | None = None
        self._lock = threading.Lock()
        self._last: tuple[int, Fields] = -1, Fields()

    def identity(self) -> Identity:
        """These files are the kernel's own notes, and wake nothing."""
        if self._identity is None or not self._identity.uuid:
            device, settings = self._device, self._settings
            product = read_file(f"{device}/device")
            self._identity = Identity(
                index=0,
                uuid=board.uuid(read_file(f"{device}/unique_id")),
                vendor="amd",
                model=cells.label(read_file(f"{device}/product_name")) or cells.label(product),
                serial=cells.label(read_file(f"{device}/serial_number")),
                pci_bus_id=self._address,
                driver_version=cells.label(
                    read_file(f"{settings.sysfs}/module/amdgpu/version")
                    or read_file(f"{settings.procfs}/sys/kernel/osrelease")
                ),
                vbios_version=cells.label(read_file(f"{device}/vbios_version")),
            )
        return self._identity

    def read(self, poll: int, in_use: bool) -> Fields:
        """Its partitions share one read in each poll."""
        with self._lock:
            if self._last[0] != poll:
                self._last = poll, self._read(in_use)
            return self._last[1]

    def _read(self, in_use: bool) -> Fields:
        device, now = self._device, time.monotonic()
        used = cells.whole(read_file(f"{device}/mem_info_vram_used"))
        total = cells.whole(read_file(f"{device}/mem_info_vram_total")) or None
        memory = Fields(memory_used_bytes=used, memory_total_bytes=total)
        if used is not None and total:
            memory.memory_free_bytes = total - used
        if board.is_asleep(device):
            self._rest_until = 0.0
            return memory
        if in_use or used != self._memory_used or now >= self._rest_until:
            self._read_sensors(now)
        self._memory_used = used
        return merged(self._rare, self._sensors, memory)

    def _read_sensors(self, now: float) -> None:
        device = self._device
        self._rest_until = 0.0
        self._sensors = sensors.readings(device)
        silent = board.is_silent(self._sensors)
        if silent and os.path.exists(f"{device}/gpu_busy_percent") and not board.is_asleep(device):
            raise GpuError("failed", f"no sensor under {device} can be read")
        if now >= self._rare_due:
            self._rare = merged(sensors.limits(device), board.memory_health(device))
            self._rare_due = now + self._settings.rare_interval
        # Each read restarts the kernel's timer for sleep, so an idle card is left alone for longer.
        delay = cells.whole(read_file(f"{device}/power/autosuspend_delay_ms"))
        may_sleep = delay and read_file(f"{device}/power/control") == "auto"
        if delay and may_sleep and self._sensors.utilization_ratio == 0:
            self._rest_until = now + min(delay / 1e3 + 2, 15)


class Amdgpu(Backend):
    def __init__(self, settings: Settings, link: Link) -> None:
        super().__init__(settings, link)
        self._cards: dict[str, _Card] = {}
        self._nodes: dict[str, list[kfd.Node]] = {}
        self._nodes_due = 0.0
        self._places: list[tuple[str, int]] = []  # by index: the card, and the partition on it
        self._processes: dict[str, list[RunningProcess]] | None = None
        self._polls = 0

    def scan(self, request: Request) -> Sequence[int]:
        sysfs = self.settings.sysfs
        found = cards.find(self.settings)
        if found.keys() != self._cards.keys() or time.monotonic() >= self._nodes_due:
            self._nodes = kfd.nodes(sysfs)
            self._nodes_due = time.monotonic() + self.settings.rare_interval
        self._cards = {
            address: self._cards.get(address) or _Card(address, device, self.settings)
            for address, device in found.items()
        }
        self._places = [
            (address, place)
            for address in found
            for place in range(len(self._nodes_of(address)) or 1)
        ]
        self._processes = kfd.processes(sysfs)
        self._polls += 1
        return range(len(self._places))

    def _nodes_of(self, address: str) -> list[kfd.Node]:
        return self._nodes.get(kfd.board_of(address), [])

    def _device(self, index: int, fields: Fields) -> board.Device:
        address, place = self._places[index]
        first = replace(self._cards[address].identity(), index=index)
        others: list[board.Device] = [
            (replace(first, uuid=board.uuid(node.unique_id), aliases=node.aliases), Fields())
            for node in self._nodes_of(address)[1:]
        ]
        return board.as_partitions([(first, fields), *others])[place]

    def identify(self, index: int) -> Identity:
        return self._device(index, Fields())[0]

    def read(self, index: int) -> Fields:
        address, place = self._places[index]
        nodes, processes = self._nodes_of(address), self._processes
        in_use = any(node.gpu_id in (processes or ()) for node in nodes)
        fields = self._device(index, self._cards[address].read(self._polls, in_use))[1]
        if nodes and processes is not None:
            return replace(fields, processes=tuple(processes.get(nodes[place].gpu_id, ())))
        return fields
