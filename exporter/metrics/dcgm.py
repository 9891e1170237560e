"""dcgm-exporter's metrics for one snapshot."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from prometheus_client import Metric as Family

from exporter.config import ConfigError
from exporter.config.files import read_text
from exporter.config.schema import Metrics
from exporter.config.values import shown
from exporter.linux import node_name
from exporter.metrics import dcgm_fields
from exporter.metrics.dcgm_fields import (
    CLASSIC_UNITS,
    DRIVER_LABELS,
    FIELDS,
    LABEL_FIELDS,
    PREFIX,
    Field,
)
from exporter.metrics.native import Labels, distinct_gpus
from exporter.model.ownership import Pod
from exporter.model.readings import MigInstance
from exporter.model.snapshot import Gpu, Snapshot

_BY_NAME = {PREFIX + name: field for field in FIELDS for name in (field.classic, field.new) if name}
# Labels that some rows have, or that Prometheus adds, which no pod's label may stand in for.
_RESERVED_LABELS = {"hpc_job", "err_code", "err_msg", "GPU_I_ID", "GPU_I_PROFILE", "pod_uid"}
_RESERVED_LABELS |= {"job", "instance", "node", "Hostname", "hostname"}


class _Row(NamedTuple):
    labels: Labels
    gpu: Gpu
    instance: MigInstance | None


def read_counters_file(path: str) -> list[str]:
    """The field names in the first column. Types and help texts are ours."""
    names: list[str] = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        name, *rest = (cell.strip(' "') for cell in re.split(r"[,;\t]", line.strip()))
        is_heading = not names and not {"gauge", "counter", "label"} & set(rest)
        if re.fullmatch(r"(?i)DCGM_(FI|EXP)_\w+", name):
            names.append(name.upper())
        elif name and not name.startswith("#") and not is_heading:
            raise ConfigError(f"{path}:{number}: expected a DCGM field name, got {shown(name)}")
    if not names:
        raise ConfigError(f"{path}: names no field; expected lines like DCGM_FI_DEV_GPU_UTIL,...")
    return names


class Dcgm:
    def __init__(self, settings: Metrics) -> None:
        generations = [name for name in DRIVER_LABELS if name in settings.names]
        path = settings.dcgm.collectors_file
        listed = read_counters_file(path) if path else None
        self.fields: dict[str, Field] = {}
        """By the name to serve. One that both generations share is here once."""
        self.unsupported = [n for n in listed or () if n not in _BY_NAME and n not in LABEL_FIELDS]
        self._label_fields = {DRIVER_LABELS[generation] for generation in generations}
        if listed is not None and generations:
            self.fields = {name: _BY_NAME[name] for name in listed if name in _BY_NAME}
            if not set(DRIVER_LABELS.values()) & set(listed):
                self._label_fields = set()
            self._label_fields |= LABEL_FIELDS.keys() & set(listed)
        chosen = list(self.fields.values())
        for generation in generations:
            for field in FIELDS:
                name = field.classic if generation == "dcgm-classic" else field.new
                if name and (generation in field.default_in if listed is None else field in chosen):
                    self.fields[PREFIX + name] = field
        self._has_pod_uid = settings.dcgm.pod_uid
        host = node_name()
        self._host = {settings.dcgm.host_label: host} if settings.dcgm.host_label else {}

    def families(self, snapshot: Snapshot, wanted: Callable[[str], bool]) -> Iterator[Family]:
        if not self.fields:
            return
        gpus = (gpu for gpu in distinct_gpus(snapshot) if gpu.vendor == "nvidia")
        pods = {(pod.namespace, pod.pod): pod for pod in snapshot.pods}
        rows = [self._with_pod(row, pods) for gpu in gpus for row in self._rows(gpu)]
        for name, field in self.fields.items():
            if not wanted(name):
                continue
            unit = field.unit if name == PREFIX + field.classic else ""
            # As a counter, the name would gain _total.
            kind = "unknown" if field.is_counter else "gauge"
            family = Family(name, f"{field.help} ({unit})." if unit else f"{field.help}.", kind)
            for labels, gpu, instance in rows:
                value = _value(field, gpu, instance)
                if value is None:
                    continue
                if field is dcgm_fields.XID:
                    message = dcgm_fields.XID_MESSAGES.get(value, "Unknown Error")
                    labels = labels | {"err_code": str(value), "err_msg": message}
                family.add_sample(name, labels, CLASSIC_UNITS[unit](value) if unit else value)
            if family.samples:
                yield family

    def _with_pod(self, row: _Row, pods: dict[tuple[str, str], Pod]) -> _Row:
        pod = pods.get((row.labels.get("namespace", ""), row.labels.get("pod", "")))
        if pod is None:
            return row
        labels = row.labels | ({"pod_uid": pod.pod_uid} if self._has_pod_uid else {})
        for name, value in pod.dcgm_labels.items():
            is_taken = name in labels or name in _RESERVED_LABELS or not name[0].isalpha()
            labels.setdefault(f"pod_label_{name}" if is_taken else name, value)
        return row._replace(labels=labels)

    def _rows(self, gpu: Gpu) -> Iterator[_Row]:
        """MIG instances replace their board's row, and a row repeats for each holder."""
        domain, _, rest = gpu.pci_bus_id.upper().partition(":")
        board = {
            "gpu": str(gpu.index),
            "UUID": gpu.uuid,
            "pci_bus_id": f"{domain:0>8}:{rest}" if rest else "",
            "device": f"nvidia{gpu.index}",
            "modelName": gpu.model,
            **self._host,
            **{name: getattr(gpu, LABEL_FIELDS[name]) for name in self._label_fields},
        }
        for instance in gpu.mig_instances or (None,):
            labels = board
            if instance:
                labels = board | {
                    "GPU_I_PROFILE": instance.profile,
                    "GPU_I_ID": instance.gpu_instance,
                }
            holders = {
                (w.namespace, w.pod, w.container, w.slurm_job): None
                for w in gpu.workloads
                if w.allocated and (not instance or w.gpu_instance == instance.gpu_instance)
            }
            for holder in holders or [()]:
                named = zip(("namespace", "pod", "container", "hpc_job"), holder, strict=False)
                yield _Row(labels | {name: value for name, value in named if value}, gpu, instance)


def _value(field: Field, gpu: Gpu, instance: MigInstance | None) -> Any:
    if callable(field.source):
        return field.source(gpu)
    name, *keys = field.source.split(".")
    value = getattr(instance if hasattr(instance, name) else gpu, name)
    for key in keys:
        value = None if value is None else value.get(key)
    return value
