"""`gpu-exporter check-config`: loads what the daemon would load."""

from __future__ import annotations

import argparse
import json
from operator import attrgetter

from exporter.cli.arguments import load_config
from exporter.config.schema import SETTINGS
from exporter.metrics.exposition import Exposition
from exporter.web.security import WebConfig


def run(arguments: argparse.Namespace) -> int:
    config = load_config(arguments)
    unsupported = Exposition(config).dcgm.unsupported
    WebConfig(config.web.config_file)
    if unsupported:
        print(f"# cannot supply these DCGM fields: {', '.join(unsupported)}")
    if arguments.print:
        for key in SETTINGS:
            print(f"{key}: {json.dumps(attrgetter(key)(config))}")
    else:
        print(f"{arguments.file}: OK")
    return 0
