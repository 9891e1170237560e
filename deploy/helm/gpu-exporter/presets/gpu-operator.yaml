# NVIDIA's GPU Operator 26.7 or later, with CDI.
runtimeClassName: nvidia
nodeSelector:
  # The Operator changes this label to stop the driver's clients for an upgrade or a MIG change.
  nvidia.com/gpu.deploy.client: "true"
# It also sets that label on nodes whose GPUs go to virtual machines, where NVML sees none.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: nvidia.com/gpu.deploy.vfio-manager, operator: DoesNotExist}
            - {key: nvidia.com/gpu.deploy.vgpu-manager, operator: DoesNotExist}
config:
  backend: nvml
