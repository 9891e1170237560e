"""`gpu-exporter query`: one reading, or one at every poll."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator

import msgspec

from exporter import display
from exporter.api.once import first_snapshot, longest_timeout, read_only
from exporter.cli import csv_output
from exporter.cli.arguments import load_config
from exporter.config import Config
from exporter.config.schema import with_value
from exporter.model.snapshot import Snapshot
from exporter.monitor import Monitor

# These count from the start of the process, so one reading would give 0 for ever.
_NEED_A_DAEMON = (
    "gpu_*_seconds_total",
    "gpu_*energy_joules_total",
    "gpu_utilization_peak_ratio",
    "gpu_power_peak_watts",
    "gpu_memory_used_peak_bytes",
    "gpu_processes_ended_total",
    "gpu_workload_start_time_seconds",
    "gpu_exporter_*_total",
    "DCGM_FI_DEV_XID_ERROR*",
    "process_*",  # node_exporter has its own
)


def run(arguments: argparse.Namespace) -> int:
    config = read_only(load_config(arguments))
    monitor = Monitor(config)
    try:
        snapshot = first_snapshot(monitor, config)
        if not snapshot.gpus:
            print(f"gpu-exporter: no GPU: {snapshot.error}", file=sys.stderr)
        elif arguments.format != "table":
            for fault in display.faults(snapshot):
                print(f"gpu-exporter: {fault}", file=sys.stderr)
        snapshots = (
            _watch(monitor, config) if arguments.watch and snapshot.gpus else iter([snapshot])
        )
        if arguments.format != "table":
            _print_data(snapshots, arguments, config)
        elif snapshot.gpus:
            _print_tables(snapshots, arguments)
    except KeyboardInterrupt:
        if not arguments.watch:
            raise
        return 0
    finally:
        monitor.stop()
    return 0 if any(gpu.up for gpu in snapshot.gpus) else 1


def _watch(monitor: Monitor, config: Config) -> Iterator[Snapshot]:
    while True:
        since = time.monotonic()
        yield monitor.snapshot()
        monitor.refresh((config.interval or 1) + longest_timeout(config), since)


def _print_data(
    snapshots: Iterator[Snapshot], arguments: argparse.Namespace, config: Config
) -> None:
    if arguments.format == "prometheus":
        from exporter.metrics.exposition import Exposition

        excluded = (*config.metrics.exclude, *_NEED_A_DAEMON)
        exposition = Exposition(with_value(config, "metrics.exclude", excluded))
    for number, snapshot in enumerate(snapshots):
        if arguments.format == "prometheus":
            data = exposition.render(snapshot)
        elif arguments.format == "csv":
            data = csv_output.render(snapshot, arguments.processes, header=not number).encode()
        else:
            data = msgspec.json.encode(snapshot)
            data = (data if arguments.watch else msgspec.json.format(data)) + b"\n"
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def _print_tables(snapshots: Iterator[Snapshot], arguments: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.live import Live

    from exporter.cli import table

    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    console = Console(width=None if sys.stdout.isatty() else 80)
    tables = (table.render(s, arguments.processes, console.options.ascii_only) for s in snapshots)
    if arguments.watch and console.is_terminal:
        with Live(console=console, screen=True, auto_refresh=False) as live:
            for each in tables:
                live.update(each, refresh=True)
        return
    for number, each in enumerate(tables):
        if number:
            console.print()
        console.print(each)
