"""The command line. Each command is a module with a `run`, imported only when it is called."""

from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Sequence

from exporter.cli.arguments import parse
from exporter.config import ConfigError


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else list(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parse(words)
    except SystemExit as ending:
        # From `check`, status 2 would mean that a GPU has failed.
        raise SystemExit(3 if ending.code and words[:1] == ["check"] else ending.code) from None
    module = getattr(arguments, "module", arguments.command.replace("-", "_"))
    command = importlib.import_module(f"exporter.cli.{module}")
    try:
        status: int = command.run(arguments)
        sys.stdout.flush()
    except ConfigError as error:
        for line in str(error).split("\n"):
            print(f"gpu-exporter: {line}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return status
