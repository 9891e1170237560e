# Written by `make generate`. Change generate/, not this file.
groups:
- name: gpu-exporter.usage
  interval: 60s
  rules:
  - record: workload:gpu_held_hours:1m
    expr: |-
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
  - record: workload:gpu_busy_hours:1m
    expr: |-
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
  - record: workload:gpu_idle_hours:1m
    expr: |-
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
  - record: workload:gpu_kwh:1m
    expr: |-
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
  - record: team:gpu_used_hours:1m
    expr: |-
      sum by (namespace, account, user) (
        last_over_time(workload:gpu_busy_hours:1m[30s]) <= last_over_time(workload:gpu_held_hours:1m[30s])
        or last_over_time(workload:gpu_held_hours:1m[30s]) < last_over_time(workload:gpu_busy_hours:1m[30s])
      )
  - record: team:gpu_held_hours:1m
    expr: sum by (namespace, account, user) (last_over_time(workload:gpu_held_hours:1m[30s]))
  - record: team:gpu_busy_hours:1m
    expr: sum by (namespace, account, user) (last_over_time(workload:gpu_busy_hours:1m[30s]))
  - record: team:gpu_idle_hours:1m
    expr: sum by (namespace, account, user) (last_over_time(workload:gpu_idle_hours:1m[30s]))
  - record: team:gpu_kwh:1m
    expr: sum by (namespace, account, user) (last_over_time(workload:gpu_kwh:1m[30s]))
  - record: cluster:gpu_busy_hours:1m
    expr: |-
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
  - record: cluster:gpu_kwh:1m
    expr: |-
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
  - record: cluster:gpu_unattributed_busy_hours:1m
    expr: |-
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
  - record: cluster:gpu_unattributed_kwh:1m
    expr: |-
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
  - record: workload:gpu_busy_per_held:ratio5m
    expr: |-
      sum by (namespace, pod, slurm_job, user) (sum_over_time(workload:gpu_busy_hours:1m[300s]))
      / sum by (namespace, pod, slurm_job, user) (sum_over_time(workload:gpu_held_hours:1m[300s]))
      and on (namespace, pod, slurm_job, user) last_over_time(workload:gpu_held_hours:1m[30s]) > 0
  - record: workload:gpu_busy_per_held_capped:ratio5m
    expr: clamp_max(workload:gpu_busy_per_held:ratio5m, 1)
  - record: idler:gpu_idle_hours:1m
    expr: last_over_time(workload:gpu_idle_hours:1m[30s]) and on (namespace, pod, slurm_job, user) workload:gpu_busy_per_held:ratio5m
      < 0.05
- name: gpu-exporter.usage-hourly
  interval: 3600s
  rules:
  - record: workload:gpu_held_hours:1h
    expr: sum_over_time(workload:gpu_held_hours:1m[3600s] offset 60s)
  - record: workload:gpu_busy_hours:1h
    expr: sum_over_time(workload:gpu_busy_hours:1m[3600s] offset 60s)
  - record: workload:gpu_idle_hours:1h
    expr: sum_over_time(workload:gpu_idle_hours:1m[3600s] offset 60s)
  - record: workload:gpu_kwh:1h
    expr: sum_over_time(workload:gpu_kwh:1m[3600s] offset 60s)
  - record: team:gpu_used_hours:1h
    expr: sum_over_time(team:gpu_used_hours:1m[3600s] offset 60s)
  - record: team:gpu_held_hours:1h
    expr: sum_over_time(team:gpu_held_hours:1m[3600s] offset 60s)
  - record: team:gpu_busy_hours:1h
    expr: sum_over_time(team:gpu_busy_hours:1m[3600s] offset 60s)
  - record: team:gpu_idle_hours:1h
    expr: sum_over_time(team:gpu_idle_hours:1m[3600s] offset 60s)
  - record: team:gpu_kwh:1h
    expr: sum_over_time(team:gpu_kwh:1m[3600s] offset 60s)
  - record: cluster:gpu_busy_hours:1h
    expr: sum_over_time(cluster:gpu_busy_hours:1m[3600s] offset 60s)
  - record: cluster:gpu_kwh:1h
    expr: sum_over_time(cluster:gpu_kwh:1m[3600s] offset 60s)
  - record: cluster:gpu_unattributed_busy_hours:1h
    expr: sum_over_time(cluster:gpu_unattributed_busy_hours:1m[3600s] offset 60s)
  - record: cluster:gpu_unattributed_kwh:1h
    expr: sum_over_time(cluster:gpu_unattributed_kwh:1m[3600s] offset 60s)
  - record: idler:gpu_idle_hours:1h
    expr: sum_over_time(idler:gpu_idle_hours:1m[3600s] offset 60s)
- name: gpu-exporter.fleet
  interval: 60s
  rules:
  - record: instance:gpu_up:count
    expr: count by (instance) (gpu_up)
  - record: instance:gpu_nvlink_up:sum
    expr: sum by (instance) (gpu_nvlink_up)
  - record: cluster:gpu_up:sum
    expr: sum(gpu_up)
  - record: cluster:gpu_up:count
    expr: count(gpu_up)
  - record: cluster:gpu_utilization_ratio:avg
    expr: avg(gpu_utilization_ratio)
  - record: cluster:gpu_power_watts:sum
    expr: sum(gpu_power_watts)
  - record: member:gpu_job:info
    expr: |-
      group by (instance, gpu, uuid, namespace, pod, slurm_job, gpu_job) (
        label_join((gpu_workload_processes > 0) * on (instance, namespace, pod) group_left (controller)
          group by (instance, namespace, pod, controller) (gpu_pod_info{controller!=""}), "gpu_job", "/", "namespace", "controller")
        or label_replace(gpu_workload_processes{slurm_job!=""} > 0,
          "gpu_job", "job $1", "slurm_job", "(.+)")
      )
  - record: member:gpu_clock_hertz:busy
    expr: |-
      member:gpu_job:info
      * on (instance, uuid) group_left (model) (
        max by (instance, uuid) (gpu_clock_hertz{clock="graphics"}
          and on (instance, uuid) gpu_utilization_ratio > 0.5)
        * on (instance, uuid) group_left (model) topk by (instance, uuid) (1, gpu_info)
      )
  - record: member:gpu_clock_per_median:ratio
    expr: |-
      member:gpu_clock_hertz:busy
      / on (gpu_job, model) group_left () (
        quantile by (gpu_job, model) (0.5, member:gpu_clock_hertz:busy)
        and count by (gpu_job, model) (member:gpu_clock_hertz:busy) >= 3
      )
