# NVIDIA's GPU Operator 26.7 or later, with CDI.
runtimeClassName: nvidia
nodeSelector:
  # The Operator changes this label to stop the driver's clients for an upgrade or a MIG change.
  nvidia.com/gpu.deploy.client: "true"
config:
  backend: nvml
