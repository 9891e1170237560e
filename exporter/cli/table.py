"""The snapshot as tables for a terminal, within 80 columns."""

from __future__ import annotations

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from exporter import display
from exporter.health import words
from exporter.model.snapshot import Gpu, Process, Snapshot

_WIDTH = 80
_BAR_WIDTH = 8


def render(snapshot: Snapshot, processes_only: bool, ascii_only: bool) -> RenderableType:
    """Every cell is a `Text`, so that nothing in it is read as markup."""
    parts: list[RenderableType] = []
    if not processes_only and snapshot.gpus:
        known = (gpu for gpu in snapshot.gpus if gpu.vendor)
        drivers = {
            f"{g.backend}, driver {g.driver_version or display.UNKNOWN}": None for g in known
        }
        parts += [Text("; ".join(drivers), "dim"), _load(snapshot, ascii_only), _identity(snapshot)]
    parts.append(_processes(snapshot))
    notices = [Text(fault, "bold red") for fault in display.faults(snapshot)]
    notices += [Text(words.describe(problem), "yellow") for problem in snapshot.health.problems]
    if notices:
        parts += [Text(), *notices]
    return Group(*parts)


def _table(*headings: str, right: tuple[str, ...] = ()) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for heading in headings:
        justify = "right" if heading in ("GPU", *right) else "left"
        table.add_column(heading, justify=justify, no_wrap=True)  # type: ignore[arg-type]
    return table


def _short(text: str, width: int) -> Text:
    """Cut the middle: names differ most at their ends."""
    cell = Text(text or display.UNKNOWN)
    if cell.cell_len > width:
        cell = Text(f"{text[: width - 8]}~{text[-7:]}")
        cell.truncate(width)
    return cell


def _bar(ratio: float | None, label: str, ascii_only: bool) -> Text:
    if ratio is None:
        return Text(" " * (_BAR_WIDTH + 1) + label)
    full, empty = "#." if ascii_only else "\u2588\u2591"
    filled = max(round(ratio * _BAR_WIDTH), ratio > 0.005)
    return Text.assemble(
        (full * filled, "green"), (empty * (_BAR_WIDTH - filled), "dim"), " ", label
    )


def _load(snapshot: Snapshot, ascii_only: bool) -> Table:
    headings = "GPU", "Model", "Utilisation", "Memory", "Temp", "Power"
    memory_width = max(len(display.memory(gpu)) for gpu in snapshot.gpus)
    rows = [
        [
            _bar(gpu.utilization_ratio, f"{display.percent(gpu.utilization_ratio):>4}", ascii_only),
            _bar(gpu.memory_used_ratio, display.memory(gpu).rjust(memory_width), ascii_only),
            Text(display.temperature(gpu)),
            Text(display.power(gpu)),
        ]
        if gpu.up
        else [Text("DOWN" if gpu.error else "not read", "bold red"), Text(), Text(), Text()]
        for gpu in snapshot.gpus
    ]
    # The model gets the room that the index, the readings and the gaps leave.
    columns = zip(headings[2:], *rows, strict=True)
    room = _WIDTH - 3 - sum(max(map(len, column)) for column in columns) - 2 * (len(headings) - 1)
    table = _table(*headings, right=("Temp", "Power"))
    for gpu, readings in zip(snapshot.gpus, rows, strict=True):
        model = Text(gpu.model.removeprefix("NVIDIA ").removeprefix("AMD ") or display.UNKNOWN)
        model.truncate(room, overflow="crop")
        table.add_row(Text(str(gpu.index)), model, *readings)
    return table


def _identity(snapshot: Snapshot) -> RenderableType:
    table = _table("GPU", "UUID", "Serial", "Display", "Active")
    for gpu in snapshot.gpus:
        table.add_row(
            Text(str(gpu.index)),
            _short(gpu.uuid, 40),
            _short(gpu.serial, 16),
            Text(display.switch(gpu.mode_enabled.get("display"))),
            Text(display.switch(gpu.mode_enabled.get("display_active"))),
        )
    return Group(Text(), table, Text())


def _processes(snapshot: Snapshot) -> RenderableType:
    found: list[tuple[Gpu | None, Process]] = [
        (gpu, process) for gpu in snapshot.gpus for process in gpu.processes if process.running
    ]
    found += [(None, process) for process in snapshot.unplaced_processes]
    if not found:
        known = any(gpu.process_count is not None for gpu in snapshot.gpus)
        return Text("No processes." if known else "The processes are not known.", "dim")
    table = _table(
        "GPU", "PID", "Command", "Owner", "Memory", "Util", right=("PID", "Memory", "Util")
    )
    for gpu, process in found:
        instance = f".{process.gpu_instance}" if process.gpu_instance else ""
        table.add_row(
            Text(f"{gpu.index}{instance}" if gpu else "?"),
            Text(str(process.pid)),
            _short(process.command, 15),
            _short(display.owner(process), 30),
            Text(display.size(process.memory_used_bytes)),
            Text(display.percent(process.utilization_ratio)),
        )
    return table
