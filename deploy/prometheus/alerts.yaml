# Written by `make generate`. Change generate/, not this file.
groups:
- name: gpu-exporter.alerts
  interval: 60s
  rules:
  - alert: GpuExporterDown
    expr: up{job="gpu-exporter"} == 0
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: The GPU exporter on {{ $labels.instance }} does not answer.
      runbook: docs/runbook.md#gpuexporterdown
  - alert: GpuBackendDown
    expr: gpu_exporter_backend_up == 0
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: No GPU can be read on {{ $labels.instance }} through {{ $labels.backend }}.
      runbook: docs/runbook.md#gpubackenddown
  - alert: GpuDown
    expr: |-
      gpu_up == 0
      unless on (instance, uuid) (gpu_info and on (instance, backend) gpu_exporter_backend_up == 0)
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} does not answer.
      runbook: docs/runbook.md#gpudown
  - alert: GpuMissing
    expr: |-
      group by (instance) (
        gpu_pci_devices > on (instance, vendor) count by (instance, vendor) (gpu_info)
        or (gpu_pci_devices and on (instance) gpu_exporter_backend_up == 1
            unless on (instance) gpu_up)
        or instance:gpu_up:count < max_over_time(instance:gpu_up:count[1d])
      )
      unless on (instance) gpu_exporter_driver_released == 1
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.instance }} has fewer GPUs than it should.'
      runbook: docs/runbook.md#gpumissing
  - alert: GpuXid
    expr: |-
      time() - gpu_xid_last_timestamp_seconds{xid!~"13|31|43|45|68|109"} < 900
      unless on (instance) gpu_exporter_driver_released == 1
    for: 0m
    labels:
      severity: critical
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} raised XID {{ $labels.xid }}.
      runbook: docs/runbook.md#gpuxid
  - alert: GpuUncorrectedEcc
    expr: |-
      gpu_ecc_errors_total{kind="uncorrected"} > 0
      unless on (instance) gpu_exporter_driver_released == 1
    for: 0m
    labels:
      severity: critical
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has uncorrected memory errors.
      runbook: docs/runbook.md#gpuuncorrectedecc
  - alert: GpuRowRemapFailed
    expr: gpu_row_remap_failed == 1
    for: 0m
    labels:
      severity: critical
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} could not replace a bad memory row.
      runbook: docs/runbook.md#gpurowremapfailed
  - alert: GpuRowRemapPending
    expr: gpu_row_remap_pending == 1 or gpu_page_retirement_pending == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has bad memory that is still in use.
      runbook: docs/runbook.md#gpurowremappending
  - alert: GpuResetRequired
    expr: gpu_reset_required == 1
    for: 1m
    labels:
      severity: critical
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} needs a reset.
      runbook: docs/runbook.md#gpuresetrequired
  - alert: GpuThermalSlowdown
    expr: |-
      max by (instance, gpu, uuid) (
        rate(gpu_throttled_seconds_total{reason=~"sw_thermal|hw_thermal"}[5m])
      ) > 0.1
      unless on (instance) gpu_exporter_driver_released == 1
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} is slowed down by heat.
      runbook: docs/runbook.md#gputhermalslowdown
  - alert: GpuPcieDegraded
    expr: |-
      (gpu_pcie_link_width < gpu_pcie_link_max_width
       or gpu_pcie_link_generation < gpu_pcie_link_max_generation)
      and (rate(gpu_busy_seconds_total[5m]) > 0.5)
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} runs under load on a slow PCIe link.
      runbook: docs/runbook.md#gpupciedegraded
  - alert: GpuNvlinkDown
    expr: |-
      count by (instance, gpu, uuid) (gpu_nvlink_up == 0)
      and on (instance) max_over_time(instance:gpu_nvlink_up:sum[1d]) > 0
      unless on (instance, uuid) gpu_mode_enabled{mode="mig"} == 1
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has {{ $value }} NVLinks down.
      runbook: docs/runbook.md#gpunvlinkdown
  - alert: GpuHeldIdle
    expr: |-
      sum_over_time(workload:gpu_busy_hours:1m[3h])
      / sum_over_time(workload:gpu_held_hours:1m[3h]) < 0.05
      and workload:gpu_held_hours:1m > 0
      and workload:gpu_held_hours:1m offset 3h > 0
      unless workload:gpu_held_hours:1m{pod="", slurm_job=""}
    for: 0m
    labels:
      severity: info
    annotations:
      summary: '{{ $labels.namespace }}/{{ $labels.pod }}{{ $labels.slurm_job }} {{ $labels.user }} has
        held GPUs under 5% busy for three hours.'
      runbook: docs/runbook.md#gpuheldidle
  - alert: GpuUsedWithoutAllocation
    expr: gpu_workload_allocated == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.namespace }}/{{ $labels.pod }}{{ $labels.slurm_job }} {{ $labels.user }} uses
        GPU {{ $labels.gpu }} on {{ $labels.instance }} without an allocation.'
      runbook: docs/runbook.md#gpuusedwithoutallocation
