# Add this after another NVIDIA preset. Reading every MIG instance and its processes needs both.
privileged: true
env:
  NVIDIA_MIG_MONITOR_DEVICES: all
