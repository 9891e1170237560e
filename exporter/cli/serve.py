"""`gpu-exporter serve`: the daemon's start, signals and end."""

from __future__ import annotations

import argparse
import gc
import os
import select
import signal
from operator import attrgetter

from exporter import __version__, logs
from exporter.cli.arguments import load_config
from exporter.config import Config, ConfigError
from exporter.config.schema import with_value
from exporter.logs import fields, log
from exporter.metrics.exposition import Exposition
from exporter.monitor import Monitor
from exporter.web.routes import App
from exporter.web.security import WebConfig
from exporter.web.server import Server

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_NEED_RESTART = ("web.listen_address", "web.config_file")


def run(arguments: argparse.Namespace) -> int:
    signals = _signal_pipe()
    config = load_config(arguments)
    logs.configure(config.log.level, config.log.format)
    exposition, web_config = _exposition(config), WebConfig(config.web.config_file)
    server = Server(config.web.listen_address, web_config, lambda c: app.handle(c))
    log.info("listening", extra=fields(address=server.address, version=__version__))
    app = App(Monitor(config), exposition, web_config)
    gc.freeze()  # the modules are loaded for good, so later collections need not visit them
    server.start()
    app.monitor.start(wait_for_schedulers=0.5)
    try:
        while True:
            limit = config.exit_after_backend_down
            if limit and app.monitor.seconds_without_backend() >= limit:
                log.error(f"no backend has worked for {limit:g} s (exit_after_backend_down)")
                return 1
            if not select.select([signals], [], [], limit and min(limit / 4, 5.0))[0]:
                continue
            received = os.read(signals, 64)
            if signal.SIGTERM in received or signal.SIGINT in received:
                log.info("stopping")
                return 0
            for number in received:
                if number == signal.SIGHUP:
                    config = _reload(arguments, config, app)
                elif number == signal.SIGUSR1:
                    app.monitor.release()
                    log.info("released the driver; SIGUSR2 takes it again")
                elif number == signal.SIGUSR2:
                    log.info("taking the driver")
                    app.monitor.start()
    finally:
        app.monitor.stop()


def _signal_pipe() -> int:
    """Turn signals into bytes, so that the main thread takes them one at a time."""
    receiver, sender = os.pipe()
    os.set_blocking(sender, False)
    signal.set_wakeup_fd(sender, warn_on_full_buffer=False)
    for number in _SIGNALS:
        signal.signal(number, lambda number, frame: None)
    return receiver


def _exposition(config: Config) -> Exposition:
    exposition = Exposition(config)
    if unsupported := exposition.dcgm.unsupported:
        log.warning("cannot supply some DCGM fields", extra=fields(fields=",".join(unsupported)))
    if config.metrics.dcgm.collectors_file and config.metrics.names == ("native",):
        log.warning("the counters file has no effect until metrics.names has a DCGM set")
    return exposition


def _reload(arguments: argparse.Namespace, before: Config, app: App) -> Config:
    try:
        config = load_config(arguments)
        exposition = _exposition(config)
    except ConfigError as error:
        log.error("keeping the previous config", extra=fields(error=str(error).replace("\n", "; ")))
        app.monitor.record_reload(succeeded=False)
        return before
    logs.configure(config.log.level, config.log.format)
    for key in _NEED_RESTART:
        in_force = attrgetter(key)(before)
        if attrgetter(key)(config) != in_force:
            log.warning("this change needs a restart", extra=fields(key=key))
            config = with_value(config, key, in_force)
    app.exposition = exposition
    app.monitor.reconfigure(config)
    app.monitor.record_reload(succeeded=True)
    log.info("reloaded the config")
    return config
