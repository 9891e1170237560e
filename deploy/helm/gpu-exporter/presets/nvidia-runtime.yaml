# Nodes where the NVIDIA container runtime is a runtime class, and not the default.
runtimeClassName: nvidia
nodeSelector:
  nvidia.com/gpu.present: "true"
config:
  backend: nvml
