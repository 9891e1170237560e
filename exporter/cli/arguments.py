"""The commands and flags, and the config that they lead to."""

from __future__ import annotations

import argparse
import os

from exporter import __version__
from exporter.config import Config, dcgm, load
from exporter.config.loader import Given
from exporter.config.schema import SETTINGS

_READING_FLAGS = {
    "--backend": "backend",
    "--gpus": "gpus",
    "--interval": "interval",
    "--timeout": "timeout",
}
_ADDRESS_FLAG = {"--web.listen-address": "web.listen_address"}
_DAEMON_FLAGS = {
    **_READING_FLAGS,
    **_ADDRESS_FLAG,
    "--web.config.file": "web.config_file",
    "--log.level": "log.level",
    "--log.format": "log.format",
}


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="gpu-exporter",
        description="A Prometheus exporter for NVIDIA and AMD GPUs that says who used them.",
        epilog="Without a command, it serves. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"gpu-exporter {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, flags: dict[str, str]) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if flags:
            sub.add_argument("--config.file", dest="file", metavar="FILE", help="the YAML config")
        for flag, key in flags.items():
            sub.add_argument(flag, dest=key, metavar="VALUE", help=SETTINGS[key].help)
        return sub

    serve = command("serve", "poll the GPUs and serve /metrics", _DAEMON_FLAGS)
    serve.add_argument("--version", action="version", version=f"gpu-exporter {__version__}")
    group = serve.add_argument_group("dcgm-exporter's flags, each of which turns on its names")
    for option in dcgm.OPTIONS:
        is_switch = option.is_switch
        group.add_argument(
            *option.flags,
            dest=option.variable,
            metavar="BOOL" if is_switch else "VALUE",
            nargs="?" if is_switch else None,
            const="true" if is_switch else None,
            help=f"{str(option.off_when).lower()} sets {option.key} to null"
            if option.off_when is not None
            else f"sets {option.key}",
        )

    check = command("check-config", "check a config file; exit 0, or 2 with the errors", {})
    check.add_argument("file", metavar="FILE")
    check.add_argument("--print", action="store_true", help="also print every setting's value")

    query = command("query", "print one reading", _READING_FLAGS)
    query.add_argument("--format", choices=("table", "json", "csv", "prometheus"), default="table")
    query.add_argument("--processes", action="store_true", help="list processes, not GPUs")
    query.add_argument("--watch", action="store_true", help="print a reading at every poll")

    command(
        "doctor",
        "say what works on this host, and how to fix the rest",
        _READING_FLAGS | _ADDRESS_FLAG,
    )

    run = command(
        "run", "run a command, and report its GPU time, memory and energy", _READING_FLAGS
    )
    run.add_argument("--json", metavar="FILE", help="write the report to this file, not to stderr")
    run.add_argument("argv", nargs=argparse.REMAINDER, metavar="-- CMD")

    names_no_command = not argv or (argv[0].startswith("-") and argv[0] not in ("-h", "--help"))
    return parser.parse_args(["serve", *argv] if names_no_command else argv)


def load_config(arguments: argparse.Namespace) -> Config:
    given = vars(arguments)
    flags = [
        Given(key, given[key], flag)
        for flag, key in _DAEMON_FLAGS.items()
        if given.get(key) is not None
    ]
    from_dcgm, defaults = dcgm.translate(given, os.environ)
    path = arguments.file or os.environ.get("GPU_EXPORTER_CONFIG_FILE") or None
    return load(path, os.environ, [*from_dcgm, *flags], defaults)
