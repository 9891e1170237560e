# Leaves out the series that are most numerous or change most often. Usage and alerts still work.
processes:
  enabled: false
metrics:
  exclude:
    - gpu_nvlink_errors_total
    - gpu_clock_max_hertz
    - gpu_temperature_limit_celsius
