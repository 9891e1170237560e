"""The `rocm-smi` backend, which also drives Hygon's hy-smi."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence

from msgspec.structs import replace

from exporter.backends.amd import board, kfd, rocm_json, rocm_table
from exporter.backends.amd.rocm_json import Report
from exporter.backends.base import Backend, BackendError, GpuError, Link, Request, Settings
from exporter.backends.slots import merged
from exporter.backends.tool import Output, Tool
from exporter.model.readings import Fields, Identity, RunningProcess

# One flag that the tool does not know fails the whole call, so each is looked up in --help.
_FLAGS = (
    "--showid",
    "--showuniqueid",
    "--showvbios",
    "--showdriverversion",
    "--showproductname",
    "--showserial",
    "--showbus",
    "--showuse",
    "--showmemuse",
    "--showmeminfo vram",
    "--showtemp",
    "--showfan",
    "--showpower",
    "--showmaxpower",
    "--showenergycounter",
    "--showclocks",
    "--showreplaycount",
    "--showpids",
)


class RocmSmi(Backend):
    def __init__(self, settings: Settings, link: Link) -> None:
        super().__init__(settings, link)
        self._tool = Tool(settings, link)
        self._vendor = "hygon" if os.path.basename(self._tool.path) == "hy-smi" else "amd"
        offered = set(re.findall(r"--[a-z]+", self._tool.run("--help").stdout))
        flags = [word for flag in _FLAGS if flag.split()[0] in offered for word in flag.split()]
        self._json_flags = [*flags, "--json"] if flags and "--json" in offered else []
        self._json_has_worked = False
        self._devices: dict[int, board.Device] = {}
        self._unplaced: tuple[RunningProcess, ...] = ()

    def _ask(self) -> Report:
        output: Output | None = None
        if self._json_flags:
            output = self._tool.run(*self._json_flags)
            if report := rocm_json.parse(output.stdout, self._vendor):
                # A non-zero exit only says that some reading is unsupported.
                self._json_has_worked = True
                return report
            # The table has no UUIDs, so a passing fault must not switch to it.
            refused = re.search(
                r"(?i)json|unrecognized|Traceback|VRAM%", output.stdout + output.stderr
            )
            if self._json_has_worked or not refused:
                raise _failure(output)
        table = self._tool.run()
        if report := rocm_table.parse(table.stdout):
            self._json_flags = []
            return report
        raise _failure(output or table)

    def scan(self, request: Request) -> Sequence[int]:
        report = self._ask()
        now, sysfs = time.monotonic(), self.settings.sysfs
        # The tool does not say which GPU a process is on, or give RAS counts as JSON. sysfs does.
        nodes, by_node = kfd.nodes(sysfs), kfd.processes(sysfs)
        placed: set[int] = set()
        self._devices = {}
        for devices in report.boards:
            address = devices[0][0].pci_bus_id
            own_nodes = nodes.get(kfd.board_of(address), [])
            for place, (identity, fields) in enumerate(board.as_partitions(devices)):
                fields.time = now
                folder = f"{sysfs}/bus/pci/devices/{address}"
                if address and not place and not board.is_asleep(folder):
                    fields = merged(fields, board.memory_health(folder))
                if len(own_nodes) == len(devices) and by_node is not None:
                    identity = replace(identity, aliases=own_nodes[place].aliases)
                    fields.processes = tuple(by_node.get(own_nodes[place].gpu_id, ()))
                    placed.update(process.pid for process in fields.processes)
                self._devices[identity.index] = identity, fields
        self._unplaced = tuple(p for p in report.processes if p.pid not in placed)
        return sorted(self._devices)

    def identify(self, index: int) -> Identity:
        return self._devices[index][0]

    def read(self, index: int) -> Fields:
        identity, fields = self._devices[index]
        folder = f"{self.settings.sysfs}/bus/pci/devices/{identity.pci_bus_id}"
        is_awake = identity.pci_bus_id and os.path.isdir(folder) and not board.is_asleep(folder)
        if is_awake and board.is_silent(fields) and not fields.partition:
            raise GpuError("failed", "rocm-smi gives no reading for it")
        return fields

    def unplaced_processes(self) -> tuple[RunningProcess, ...]:
        return self._unplaced


def _failure(output: Output) -> BackendError:
    no_driver = not output.stdout.strip() or "not initialized" in output.stdout
    if no_driver:
        return BackendError("unavailable", output.complaint, "no_driver")
    return BackendError("failed", output.complaint)
