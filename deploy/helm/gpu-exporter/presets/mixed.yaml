# NVIDIA and AMD nodes in one release.
daemonSets:
  nvidia:
    runtimeClassName: nvidia
    nodeSelector:
      nvidia.com/gpu.present: "true"
    config:
      backend: nvml
  amd:
    privileged: true
    nodeSelector:
      feature.node.kubernetes.io/amd-gpu: "true"
    config:
      backend: amdgpu
