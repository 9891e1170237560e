"""Prometheus's text format, and OpenMetrics.

The tests read both back with prometheus_client and Prometheus itself. That library does not write
them, because it checks and escapes every label of every series anew at each scrape.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

Labels = dict[str, str]


class Family(NamedTuple):
    name: str
    help: str
    kind: str
    """gauge, counter or unknown."""
    samples: list[tuple[str, float]]
    """Each has its labels as `label_text` gives them."""


def escaped(text: str) -> str:
    if '"' in text or "\\" in text or "\n" in text:
        return text.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
    return text


def label_text(labels: Mapping[str, str]) -> str:
    pairs = [f'{name}="{escaped(labels[name])}"' for name in sorted(labels)]
    return f"{{{','.join(pairs)}}}" if pairs else ""


def _number(value: float) -> str:
    """As Go prints it, with an exponent from a million on."""
    text = repr(value := float(value))
    if -math.inf < value < 1e6 or "e" in text:
        return text
    if not math.isfinite(value):
        return {"inf": "+Inf", "-inf": "-Inf"}.get(text, "NaN")
    whole, _, part = text.partition(".")
    return f"{whole[0]}.{whole[1:]}{part}".rstrip("0.") + f"e+{len(whole) - 1:02d}"


def encode(family: Family, is_open: bool) -> bytes:
    name, about, kind, samples = family
    if is_open:
        title, about = name.removesuffix("_total") if kind == "counter" else name, escaped(about)
    else:
        title, kind = name, "untyped" if kind == "unknown" else kind
        about = about.replace("\\", r"\\").replace("\n", r"\n")
    numbers = {value: _number(value) for value in {value for _, value in samples}}
    lines = "".join([f"{name}{labels} {numbers[value]}\n" for labels, value in samples])
    return f"# HELP {title} {about}\n# TYPE {title} {kind}\n{lines}".encode(errors="replace")
