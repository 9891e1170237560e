"""The alerts, and the runbook entry of each."""

from textwrap import fill
from typing import NamedTuple

from generate.output import NOTICE

_GPU = "GPU {{ $labels.gpu }} on {{ $labels.instance }}"
_WHO = "{{ $labels.namespace }}/{{ $labels.pod }}{{ $labels.slurm_job }} {{ $labels.user }}"
_UNLESS_RELEASED = "\nunless on (instance) gpu_exporter_driver_released == 1"
_ONE_GPU, _ONE_NODE = 'instance="$instance", uuid="$uuid"', 'instance="$instance"'
_DRAIN_AND_RESET = "Drain the GPU and [reset it](#resetting-a-gpu)."


class Alert(NamedTuple):
    name: str
    severity: str
    wait: str
    expr: str
    summary: str
    runbook: str
    hits: str = _ONE_GPU
    """Selects the workloads that it hits. Empty if it is not about hardware."""


def affected(selector):
    """Those who are on the GPU now, or were in the last hour, allocated or not."""
    return (
        "group by (gpu, namespace, pod, container, slurm_job, user) (\n"
        f"  last_over_time(gpu_workload_start_time_seconds{{{selector}}}[1h])\n)"
    )


ALERTS = (
    Alert(
        "GpuExporterDown",
        "warning",
        "5m",
        'up{job="gpu-exporter"} == 0',
        "The GPU exporter on {{ $labels.instance }} does not answer.",
        "A broken GPU does not stop the exporter, so look at the node, the pod and the network. "
        "No usage is recorded for the node meanwhile.",
        hits="",
    ),
    Alert(
        "GpuBackendDown",
        "critical",
        "5m",
        "gpu_exporter_backend_up == 0",
        "No GPU can be read on {{ $labels.instance }} through {{ $labels.backend }}.",
        "The driver is missing, hangs or does not match its library, or every GPU is down. The "
        "exporter's log and `gpu-exporter doctor` name the cause. After a driver upgrade a "
        "container has to be restarted. If the node has no GPUs, keep the exporter off it.",
        hits=_ONE_NODE,
    ),
    Alert(
        "GpuDown",
        "critical",
        "1m",
        "gpu_up == 0\nunless on (instance, uuid) "
        "(gpu_info and on (instance, backend) gpu_exporter_backend_up == 0)",
        f"{_GPU} does not answer.",
        "It hangs, has fallen off the bus or returns errors; the exporter's status page says "
        "which. Look for an XID in `dmesg`. Cordon the node and reboot it, and have the card "
        "replaced if this returns. If you removed the card on purpose, restart the exporter.",
    ),
    Alert(
        "GpuMissing",
        "critical",
        "10m",
        "group by (instance) (\n"
        "  gpu_pci_devices > on (instance, vendor) count by (instance, vendor) (gpu_info)\n"
        "  or (gpu_pci_devices and on (instance) gpu_exporter_backend_up == 1\n"
        "      unless on (instance) gpu_up)\n"
        "  or instance:gpu_up:count < max_over_time(instance:gpu_up:count[1d])\n)"
        + _UNLESS_RELEASED,
        "{{ $labels.instance }} has fewer GPUs than it should.",
        "The driver lists fewer GPUs than the PCI bus has, perhaps since boot, or fewer than it "
        "did in the last day. Compare `lspci` with `nvidia-smi -L` or `rocm-smi`, read `dmesg`, "
        "and power-cycle the node. Silence this on nodes where `gpus` leaves some out, and for a "
        "day after you remove a card or merge AMD partitions.",
        hits=_ONE_NODE,
    ),
    Alert(
        "GpuXid",
        "critical",
        "0m",
        'time() - gpu_xid_last_timestamp_seconds{xid!~"13|31|43|45|68|109"} < 900'
        + _UNLESS_RELEASED,
        f"{_GPU} raised XID {{{{ $labels.xid }}}}.",
        "XIDs 13, 31, 43, 45, 68 and 109 are left out, because applications cause them. For any "
        "other, read the line in `dmesg` and look the code up in NVIDIA's XID catalogue. Most call "
        "for a reset, and 79 for a reboot. The alert ends 15 minutes after the last event, "
        "whether or not the cause is gone.",
    ),
    Alert(
        "GpuUncorrectedEcc",
        "critical",
        "0m",
        'gpu_ecc_errors_total{kind="uncorrected"} > 0' + _UNLESS_RELEASED,
        f"{_GPU} has uncorrected memory errors.",
        f"Results computed on it may be wrong, so tell their owners. {_DRAIN_AND_RESET} That takes "
        "the bad memory out of use and clears the count.",
    ),
    Alert(
        "GpuRowRemapFailed",
        "critical",
        "0m",
        "gpu_row_remap_failed == 1",
        f"{_GPU} could not replace a bad memory row.",
        "The card cannot repair itself. Drain it and have it replaced.",
    ),
    Alert(
        "GpuRowRemapPending",
        "warning",
        "5m",
        "gpu_row_remap_pending == 1 or gpu_page_retirement_pending == 1",
        f"{_GPU} has bad memory that is still in use.",
        f"The repair takes effect at the next reset. {_DRAIN_AND_RESET}",
    ),
    Alert(
        "GpuResetRequired",
        "critical",
        "1m",
        "gpu_reset_required == 1",
        f"{_GPU} needs a reset.",
        f"{_DRAIN_AND_RESET} If the driver still asks for one, reboot the node.",
    ),
    Alert(
        "GpuThermalSlowdown",
        "warning",
        "10m",
        "max by (instance, gpu, uuid) (\n"
        '  rate(gpu_throttled_seconds_total{reason=~"sw_thermal|hw_thermal"}[5m])\n) > 0.1'
        + _UNLESS_RELEASED,
        f"{_GPU} is slowed down by heat.",
        "It has been throttled for over a tenth of the time, which also holds back every other "
        "GPU of the same job. If its neighbours are hot too, check the fans and the inlet air. "
        "If not, suspect its heat sink.",
    ),
    Alert(
        "GpuPcieDegraded",
        "warning",
        "15m",
        "(gpu_pcie_link_width < gpu_pcie_link_max_width\n"
        " or gpu_pcie_link_generation < gpu_pcie_link_max_generation)\n"
        "and (rate(gpu_busy_seconds_total[5m]) > 0.5)",
        f"{_GPU} runs under load on a slow PCIe link.",
        "An idle GPU lowers its link to save power; a busy one should not. Reboot, then reseat "
        "the card and its riser. Silence this where the slot is narrower than the card by design.",
    ),
    Alert(
        "GpuNvlinkDown",
        "warning",
        "5m",
        "count by (instance, gpu, uuid) (gpu_nvlink_up == 0)\n"
        "and on (instance) max_over_time(instance:gpu_nvlink_up:sum[1d]) > 0\n"
        'unless on (instance, uuid) gpu_mode_enabled{mode="mig"} == 1',
        f"{_GPU} has {{{{ $value }}}} NVLinks down.",
        "Jobs that span GPUs slow down or fail. Check `nvidia-smi nvlink --status` and the fabric "
        "manager's log, then reset the GPU. It does not fire under MIG or on a node where no link "
        "was up in the last day. Silence it for cards that are only partly bridged.",
    ),
    Alert(
        "GpuHeldIdle",
        "info",
        "0m",
        "sum_over_time(workload:gpu_busy_hours:1m[3h])\n"
        "/ sum_over_time(workload:gpu_held_hours:1m[3h]) < 0.05\n"
        "and workload:gpu_held_hours:1m > 0\n"
        "and workload:gpu_held_hours:1m offset 3h > 0\n"
        'unless workload:gpu_held_hours:1m{pod="", slurm_job=""}',
        f"{_WHO} has held GPUs under 5% busy for three hours.",
        "Ask its owner to end it, or to take a time slice or a MIG instance. "
        "[Usage](usage.md) has the query for all idle holders.",
        hits="",
    ),
    Alert(
        "GpuUsedWithoutAllocation",
        "warning",
        "10m",
        "gpu_workload_allocated == 0",
        f"{_WHO} uses {_GPU} without an allocation.",
        "It competes with whoever was given the GPU. A pod usually gets there through "
        "`NVIDIA_VISIBLE_DEVICES=all`, which CUDA images set, or by being privileged. On a Slurm "
        "node it is a login session or a process that outlived its job. `gpu_process_info` has "
        "the pid.",
        hits="",
    ),
)


def groups():
    rules = [
        {
            "alert": alert.name,
            "expr": alert.expr,
            "for": alert.wait,
            "labels": {"severity": alert.severity},
            "annotations": {
                "summary": alert.summary,
                "runbook": f"docs/runbook.md#{alert.name.lower()}",
            },
        }
        for alert in ALERTS
    ]
    return [{"name": "gpu-exporter.alerts", "interval": "60s", "rules": rules}]


_INTRODUCTION = f"""\
<!-- {NOTICE} -->
# Runbook

The alerts are in `deploy/prometheus/alerts.yaml`. They need the recording rules beside them, and
the scrape job's name to be `gpu-exporter`. Each query below lists the workloads that were on the
hardware in the last hour; take `$instance` and `$uuid` from the alert's labels.

## Resetting a GPU

An open driver handle blocks a reset, and the exporter holds one. Send it SIGUSR1, run
`nvidia-smi --gpu-reset --id=N` as root, then send SIGUSR2. No alert fires for the node in between.
"""


def runbook():
    parts = [_INTRODUCTION]
    for alert in ALERTS:
        wait = "at once" if alert.wait == "0m" else f"after {alert.wait}"
        text = fill(alert.runbook, 100, break_on_hyphens=False, break_long_words=False)
        parts.append(f"## {alert.name}\n\nSeverity `{alert.severity}`; fires {wait}.\n\n{text}\n")
        if alert.hits:
            parts.append(f"```promql\n{affected(alert.hits)}\n```\n")
    return "\n".join(parts)
