# Written by `make generate`. Change generate/, not this file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: gpu-exporter
  namespace: gpu-exporter
  labels:
    app.kubernetes.io/name: gpu-exporter
    app.kubernetes.io/instance: gpu-exporter
spec:
  groups:
  - interval: 60s
    name: gpu-exporter.alerts
    rules:
    - alert: GpuExporterDown
      annotations:
        runbook: docs/runbook.md#gpuexporterdown
        summary: The GPU exporter on {{ $labels.instance }} does not answer.
      expr: up{job="gpu-exporter"} == 0
      for: 5m
      labels:
        severity: warning
    - alert: GpuBackendDown
      annotations:
        runbook: docs/runbook.md#gpubackenddown
        summary: No GPU can be read on {{ $labels.instance }} through {{ $labels.backend }}.
      expr: gpu_exporter_backend_up == 0
      for: 5m
      labels:
        severity: critical
    - alert: GpuDown
      annotations:
        runbook: docs/runbook.md#gpudown
        summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} does not answer.
      expr: |-
        gpu_up == 0
        unless on (instance, uuid) (gpu_info and on (instance, backend) gpu_exporter_backend_up == 0)
      for: 1m
      labels:
        severity: critical
    - alert: GpuMissing
      annotations:
        runbook: docs/runbook.md#gpumissing
        summary: '{{ $labels.instance }} has fewer GPUs than it should.'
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
    - alert: GpuXid
      annotations:
        runbook: docs/runbook.md#gpuxid
        summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} raised XID {{ $labels.xid }}.
      expr: |-
        time() - gpu_xid_last_timestamp_seconds{xid!~"13|31|43|45|68|109"} < 900
        unless on (instance) gpu_exporter_driver_released == 1
      for: 0m
      labels:
        severity: critical
    - alert: GpuUncorrectedEcc
      annotations:
        runbook: docs/runbook.md#gpuuncorrectedecc
        summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has uncorrected memory errors.
      expr: |-
        gpu_ecc_errors_total{kind="uncorrected"} > 0
        unless on (instance) gpu_exporter_driver_released == 1
      for: 0m
      labels:
        severity: critical
    - alert: GpuRowRemapFailed
      annotations:
        runbook: docs/runbook.md#gpurowremapfailed
        summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} could not replace a bad memory row.
      expr: gpu_row_remap_failed == 1
      for: 0m
      labels:
        severity: critical
    - alert: GpuRowRemapPending
      annotations:
        runbook: docs/runbook.md#gpurowremappending
        summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has bad memory that is still in use.
      expr: gpu_row_remap_pending == 1 or gpu_page_retirement_pending == 1
      for: 5m
      labels:
        severity: warning
    - alert: GpuResetRequired
      annotations:
        runbook: docs/runbook.md#gpuresetrequired
        summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} needs a reset.
      expr: gpu_reset_required == 1
      for: 1m
      labels:
        severity: critical
    - alert: GpuThermalSlowdown
      annotations:
        runbook: docs/runbook.md#gputhermalslowdown
        summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} is slowed down by heat.
      expr: |-
        max by (instance, gpu, uuid) (
          rate(gpu_throttled_seconds_total{reason=~"sw_thermal|hw_thermal"}[5m])
        ) > 0.1
        unless on (instance) gpu_exporter_driver_released == 1
      for: 10m
      labels:
        severity: warning
    - alert: GpuPcieDegraded
      annotations:
        runbook: docs/runbook.md#gpupciedegraded
        summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} runs under load on a slow PCIe link.
      expr: |-
        (gpu_pcie_link_width < gpu_pcie_link_max_width
         or gpu_pcie_link_generation < gpu_pcie_link_max_generation)
        and (rate(gpu_busy_seconds_total[5m]) > 0.5)
      for: 15m
      labels:
        severity: warning
    - alert: GpuNvlinkDown
      annotations:
        runbook: docs/runbook.md#gpunvlinkdown
        summary: GPU {{ $labels.gpu }} on {{ $labels.instance }} has {{ $value }} NVLinks down.
      expr: |-
        count by (instance, gpu, uuid) (gpu_nvlink_up == 0)
        and on (instance) max_over_time(instance:gpu_nvlink_up:sum[1d]) > 0
        unless on (instance, uuid) gpu_mode_enabled{mode="mig"} == 1
      for: 5m
      labels:
        severity: warning
    - alert: GpuHeldIdle
      annotations:
        runbook: docs/runbook.md#gpuheldidle
        summary: '{{ $labels.namespace }}/{{ $labels.pod }}{{ $labels.slurm_job }} {{ $labels.user }}
          has held GPUs under 5% busy for three hours.'
      expr: |-
        sum_over_time(workload:gpu_busy_hours:1m[3h])
        / sum_over_time(workload:gpu_held_hours:1m[3h]) < 0.05
        and workload:gpu_held_hours:1m > 0
        and workload:gpu_held_hours:1m offset 3h > 0
        unless workload:gpu_held_hours:1m{pod="", slurm_job=""}
      for: 0m
      labels:
        severity: info
    - alert: GpuUsedWithoutAllocation
      annotations:
        runbook: docs/runbook.md#gpuusedwithoutallocation
        summary: '{{ $labels.namespace }}/{{ $labels.pod }}{{ $labels.slurm_job }} {{ $labels.user }}
          uses GPU {{ $labels.gpu }} on {{ $labels.instance }} without an allocation.'
      expr: gpu_workload_allocated == 0
      for: 10m
      labels:
        severity: warning
  - interval: 60s
    name: gpu-exporter.usage
    rules:
    - expr: |-
        sum by (namespace, pod, slurm_job, user) (
          (max without (gpu) (last_over_time(gpu_workload_held_seconds_total[60s] offset 30s))
           - max without (gpu) (last_over_time(gpu_workload_held_seconds_total[600s] offset 90s)) >= 0)
          and (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s))
           == max without (gpu) (last_over_time(gpu_workload_start_time_seconds[600s] offset 90s)))
          or
          max without (gpu) (last_over_time(gpu_workload_held_seconds_total[60s] offset 30s))
          and (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s)) > time() - 600)
        ) / 3600
        * on (slurm_job) group_left (account) (
          topk by (slurm_job) (1, last_over_time(gpu_slurm_job_info{account!=""}[600s]))
          or on (slurm_job) group by (slurm_job) (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s)))
        )
      record: workload:gpu_held_hours:1m
    - expr: |-
        sum by (namespace, pod, slurm_job, user) (
          (max without (gpu) (last_over_time(gpu_workload_busy_seconds_total[60s] offset 30s))
           - max without (gpu) (last_over_time(gpu_workload_busy_seconds_total[600s] offset 90s)) >= 0)
          and (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s))
           == max without (gpu) (last_over_time(gpu_workload_start_time_seconds[600s] offset 90s)))
          or
          max without (gpu) (last_over_time(gpu_workload_busy_seconds_total[60s] offset 30s))
          and (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s)) > time() - 600)
        ) / 3600
        * on (slurm_job) group_left (account) (
          topk by (slurm_job) (1, last_over_time(gpu_slurm_job_info{account!=""}[600s]))
          or on (slurm_job) group by (slurm_job) (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s)))
        )
      record: workload:gpu_busy_hours:1m
    - expr: |-
        sum by (namespace, pod, slurm_job, user) (
          (max without (gpu) (last_over_time(gpu_workload_idle_seconds_total[60s] offset 30s))
           - max without (gpu) (last_over_time(gpu_workload_idle_seconds_total[600s] offset 90s)) >= 0)
          and (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s))
           == max without (gpu) (last_over_time(gpu_workload_start_time_seconds[600s] offset 90s)))
          or
          max without (gpu) (last_over_time(gpu_workload_idle_seconds_total[60s] offset 30s))
          and (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s)) > time() - 600)
        ) / 3600
        * on (slurm_job) group_left (account) (
          topk by (slurm_job) (1, last_over_time(gpu_slurm_job_info{account!=""}[600s]))
          or on (slurm_job) group by (slurm_job) (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s)))
        )
      record: workload:gpu_idle_hours:1m
    - expr: |-
        sum by (namespace, pod, slurm_job, user) (
          (max without (gpu) (last_over_time(gpu_workload_energy_joules_total[60s] offset 30s))
           - max without (gpu) (last_over_time(gpu_workload_energy_joules_total[600s] offset 90s)) >= 0)
          and (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s))
           == max without (gpu) (last_over_time(gpu_workload_start_time_seconds[600s] offset 90s)))
          or
          max without (gpu) (last_over_time(gpu_workload_energy_joules_total[60s] offset 30s))
          and (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s)) > time() - 600)
        ) / 3600000
        * on (slurm_job) group_left (account) (
          topk by (slurm_job) (1, last_over_time(gpu_slurm_job_info{account!=""}[600s]))
          or on (slurm_job) group by (slurm_job) (max without (gpu) (last_over_time(gpu_workload_start_time_seconds[60s] offset 30s)))
        )
      record: workload:gpu_kwh:1m
    - expr: |-
        sum by (namespace, account, user) (
          last_over_time(workload:gpu_busy_hours:1m[30s]) <= last_over_time(workload:gpu_held_hours:1m[30s])
          or last_over_time(workload:gpu_held_hours:1m[30s]) < last_over_time(workload:gpu_busy_hours:1m[30s])
        )
      record: team:gpu_used_hours:1m
    - expr: sum by (namespace, account, user) (last_over_time(workload:gpu_held_hours:1m[30s]))
      record: team:gpu_held_hours:1m
    - expr: sum by (namespace, account, user) (last_over_time(workload:gpu_busy_hours:1m[30s]))
      record: team:gpu_busy_hours:1m
    - expr: sum by (namespace, account, user) (last_over_time(workload:gpu_idle_hours:1m[30s]))
      record: team:gpu_idle_hours:1m
    - expr: sum by (namespace, account, user) (last_over_time(workload:gpu_kwh:1m[30s]))
      record: team:gpu_kwh:1m
    - expr: |-
        sum(
          (max without (gpu) (last_over_time(gpu_busy_seconds_total[60s] offset 30s))
           - max without (gpu) (last_over_time(gpu_busy_seconds_total[600s] offset 90s)) >= 0)
          and on (job, instance) (max without (gpu) (last_over_time(process_start_time_seconds[60s] offset 30s))
           == max without (gpu) (last_over_time(process_start_time_seconds[600s] offset 90s)))
          or
          max without (gpu) (last_over_time(gpu_busy_seconds_total[60s] offset 30s))
          and on (job, instance) (max without (gpu) (last_over_time(process_start_time_seconds[60s] offset 30s)) > time() - 600)
          or
          (max without (gpu) (last_over_time(gpu_busy_seconds_total[60s] offset 30s))
           < max without (gpu) (last_over_time(gpu_busy_seconds_total[600s] offset 90s)))
        ) / 3600
      record: cluster:gpu_busy_hours:1m
    - expr: |-
        sum(
          (max without (gpu) (last_over_time(gpu_energy_joules_total[60s] offset 30s))
           - max without (gpu) (last_over_time(gpu_energy_joules_total[600s] offset 90s)) >= 0)
          and on (job, instance) (max without (gpu) (last_over_time(process_start_time_seconds[60s] offset 30s))
           == max without (gpu) (last_over_time(process_start_time_seconds[600s] offset 90s)))
          or
          max without (gpu) (last_over_time(gpu_energy_joules_total[60s] offset 30s))
          and on (job, instance) (max without (gpu) (last_over_time(process_start_time_seconds[60s] offset 30s)) > time() - 600)
          or
          (max without (gpu) (last_over_time(gpu_energy_joules_total[60s] offset 30s))
           < max without (gpu) (last_over_time(gpu_energy_joules_total[600s] offset 90s)))
        ) / 3600000
      record: cluster:gpu_kwh:1m
    - expr: |-
        sum(
          (max without (gpu) (last_over_time(gpu_unattributed_busy_seconds_total[60s] offset 30s))
           - max without (gpu) (last_over_time(gpu_unattributed_busy_seconds_total[600s] offset 90s)) >= 0)
          and on (job, instance) (max without (gpu) (last_over_time(process_start_time_seconds[60s] offset 30s))
           == max without (gpu) (last_over_time(process_start_time_seconds[600s] offset 90s)))
          or
          max without (gpu) (last_over_time(gpu_unattributed_busy_seconds_total[60s] offset 30s))
          and on (job, instance) (max without (gpu) (last_over_time(process_start_time_seconds[60s] offset 30s)) > time() - 600)
          or
          (max without (gpu) (last_over_time(gpu_unattributed_busy_seconds_total[60s] offset 30s))
           < max without (gpu) (last_over_time(gpu_unattributed_busy_seconds_total[600s] offset 90s)))
        ) / 3600
      record: cluster:gpu_unattributed_busy_hours:1m
    - expr: |-
        sum(
          (max without (gpu) (last_over_time(gpu_unattributed_energy_joules_total[60s] offset 30s))
           - max without (gpu) (last_over_time(gpu_unattributed_energy_joules_total[600s] offset 90s)) >= 0)
          and on (job, instance) (max without (gpu) (last_over_time(process_start_time_seconds[60s] offset 30s))
           == max without (gpu) (last_over_time(process_start_time_seconds[600s] offset 90s)))
          or
          max without (gpu) (last_over_time(gpu_unattributed_energy_joules_total[60s] offset 30s))
          and on (job, instance) (max without (gpu) (last_over_time(process_start_time_seconds[60s] offset 30s)) > time() - 600)
          or
          (max without (gpu) (last_over_time(gpu_unattributed_energy_joules_total[60s] offset 30s))
           < max without (gpu) (last_over_time(gpu_unattributed_energy_joules_total[600s] offset 90s)))
        ) / 3600000
      record: cluster:gpu_unattributed_kwh:1m
    - expr: |-
        sum by (namespace, pod, slurm_job, user) (sum_over_time(workload:gpu_busy_hours:1m[300s]))
        / sum by (namespace, pod, slurm_job, user) (sum_over_time(workload:gpu_held_hours:1m[300s]))
        and on (namespace, pod, slurm_job, user) last_over_time(workload:gpu_held_hours:1m[30s]) > 0
      record: workload:gpu_busy_per_held:ratio5m
    - expr: clamp_max(workload:gpu_busy_per_held:ratio5m, 1)
      record: workload:gpu_busy_per_held_capped:ratio5m
    - expr: last_over_time(workload:gpu_idle_hours:1m[30s]) and on (namespace, pod, slurm_job, user) workload:gpu_busy_per_held:ratio5m
        < 0.05
      record: idler:gpu_idle_hours:1m
  - interval: 3600s
    name: gpu-exporter.usage-hourly
    rules:
    - expr: sum_over_time(workload:gpu_held_hours:1m[3600s] offset 60s)
      record: workload:gpu_held_hours:1h
    - expr: sum_over_time(workload:gpu_busy_hours:1m[3600s] offset 60s)
      record: workload:gpu_busy_hours:1h
    - expr: sum_over_time(workload:gpu_idle_hours:1m[3600s] offset 60s)
      record: workload:gpu_idle_hours:1h
    - expr: sum_over_time(workload:gpu_kwh:1m[3600s] offset 60s)
      record: workload:gpu_kwh:1h
    - expr: sum_over_time(team:gpu_used_hours:1m[3600s] offset 60s)
      record: team:gpu_used_hours:1h
    - expr: sum_over_time(team:gpu_held_hours:1m[3600s] offset 60s)
      record: team:gpu_held_hours:1h
    - expr: sum_over_time(team:gpu_busy_hours:1m[3600s] offset 60s)
      record: team:gpu_busy_hours:1h
    - expr: sum_over_time(team:gpu_idle_hours:1m[3600s] offset 60s)
      record: team:gpu_idle_hours:1h
    - expr: sum_over_time(team:gpu_kwh:1m[3600s] offset 60s)
      record: team:gpu_kwh:1h
    - expr: sum_over_time(cluster:gpu_busy_hours:1m[3600s] offset 60s)
      record: cluster:gpu_busy_hours:1h
    - expr: sum_over_time(cluster:gpu_kwh:1m[3600s] offset 60s)
      record: cluster:gpu_kwh:1h
    - expr: sum_over_time(cluster:gpu_unattributed_busy_hours:1m[3600s] offset 60s)
      record: cluster:gpu_unattributed_busy_hours:1h
    - expr: sum_over_time(cluster:gpu_unattributed_kwh:1m[3600s] offset 60s)
      record: cluster:gpu_unattributed_kwh:1h
    - expr: sum_over_time(idler:gpu_idle_hours:1m[3600s] offset 60s)
      record: idler:gpu_idle_hours:1h
  - interval: 60s
    name: gpu-exporter.fleet
    rules:
    - expr: count by (instance) (gpu_up)
      record: instance:gpu_up:count
    - expr: sum by (instance) (gpu_nvlink_up)
      record: instance:gpu_nvlink_up:sum
    - expr: sum(gpu_up)
      record: cluster:gpu_up:sum
    - expr: count(gpu_up)
      record: cluster:gpu_up:count
    - expr: avg(gpu_utilization_ratio)
      record: cluster:gpu_utilization_ratio:avg
    - expr: sum(gpu_power_watts)
      record: cluster:gpu_power_watts:sum
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: gpu-exporter
  namespace: gpu-exporter
  labels:
    app.kubernetes.io/name: gpu-exporter
    app.kubernetes.io/instance: gpu-exporter
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpu-exporter
      app.kubernetes.io/instance: gpu-exporter
  endpoints:
  - port: metrics
    interval: 15s
    honorLabels: true
    relabelings:
    - action: replace
      sourceLabels:
      - __meta_kubernetes_pod_node_name
      targetLabel: node
    - action: replace
      sourceLabels:
      - __meta_kubernetes_pod_node_name
      targetLabel: instance
    - action: replace
      replacement: gpu-exporter
      targetLabel: job
    - action: labeldrop
      regex: pod|namespace|container|service|endpoint
