"""`gpu-exporter run -- CMD`: like `time`, for GPUs."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import json
import os
import signal
import sys
from collections.abc import Sequence

from exporter import display
from exporter.api.measuring import Measurement, Recorder, Usage
from exporter.api.once import read_only
from exporter.cli.arguments import load_config
from exporter.config import ConfigError
from exporter.config.schema import with_value
from exporter.linux import PR_SET_CHILD_SUBREAPER, prctl
from exporter.text import printable

_PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_SENT_BY_KERNEL = 0x80
_PERIOD = 0.1


def run(arguments: argparse.Namespace) -> int:
    argv = arguments.argv[1:] if arguments.argv[:1] == ["--"] else arguments.argv
    if not argv:
        raise ConfigError("run needs a command: gpu-exporter run -- CMD")
    config = read_only(load_config(arguments))
    config = with_value(config, "interval", config.interval or _PERIOD)
    with contextlib.ExitStack() as stack:
        try:  # before the command runs for hours
            report = stack.enter_context(open(arguments.json, "w")) if arguments.json else None
        except OSError as error:
            raise ConfigError(f"cannot write {arguments.json}: {error.strerror}") from None
        # Orphans come to us, so that everything the command starts stays in our tree.
        prctl(PR_SET_CHILD_SUBREAPER, 1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        recorder = Recorder(config, os.getpid(), keep_samples=False)
        recorder.start()
        try:
            defaults = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these
            child = os.posix_spawnp(argv[0], argv, os.environ, setsigmask=mask, setsigdef=defaults)
            code = _wait(child)
        except OSError as error:
            print(
                f"gpu-exporter: cannot run {printable(argv[0])}: {error.strerror}", file=sys.stderr
            )
            return 127 if isinstance(error, FileNotFoundError) else 126
        finally:
            recorder.finish()
        status = code if code >= 0 else 128 - code
        if report:
            figures = dataclasses.asdict(recorder.result)
            del figures["samples"]
            print(json.dumps({"exit_code": status, **figures}, indent=2), file=report)
        else:
            print(*_summary(recorder.result), sep="\n", file=sys.stderr)
    return status


def _wait(child: int) -> int:
    while True:
        received = signal.sigwaitinfo({*_PASSED_ON, signal.SIGCHLD})
        if received.si_signo != signal.SIGCHLD:
            # A terminal signals the whole foreground group, so the command has that one already.
            from_keyboard = received.si_signo in (signal.SIGINT, signal.SIGQUIT)
            if not (from_keyboard and received.si_code == _SENT_BY_KERNEL):
                os.kill(child, received.si_signo)
            continue
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if pid == child:
                return os.waitstatus_to_exitcode(status)
            if not pid:
                break


def _summary(result: Measurement) -> list[str]:
    lines = [f"gpu-exporter: the command ran for {display.duration(result.duration_seconds)}"]
    used = [gpu for gpu in result.gpus if gpu.memory_peak_bytes != 0 or gpu.busy_seconds]
    rows: list[Sequence[str]] = [("GPU", "", "Busy", "Mean util", "Peak memory", "Energy")]
    for gpu in used:
        rows += [
            (str(gpu.index), "command", *_figures(gpu)),
            ("", "whole GPU", *_figures(gpu.whole)),
        ]
    if len(used) > 1:
        busy, _, *rest = _figures(result)
        rows.append(("all", "command", busy, "", *rest))
    if used:
        lines += ["{:>3}  {:<9}  {:>9}  {:>9}  {:>11}  {:>10}".format(*row) for row in rows]
    elif result.gpus:
        lines.append("gpu-exporter: none of its processes was seen on a GPU")
    if result.error:
        lines.append(f"gpu-exporter: {'incomplete' if result.gpus else 'no GPU'}: {result.error}")
    return lines


def _figures(usage: Usage) -> tuple[str, ...]:
    return (
        display.duration(usage.busy_seconds),
        display.percent(usage.utilization_mean_ratio),
        display.size(usage.memory_peak_bytes),
        display.energy(usage.energy_joules),
    )
