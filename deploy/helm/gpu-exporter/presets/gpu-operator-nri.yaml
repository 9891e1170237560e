# Add this after gpu-operator.yaml where the Operator's NRI plugin replaces the runtime class.
runtimeClassName: ""
podAnnotations:
  nvidia.cdi.k8s.io/container.gpu-exporter: management.nvidia.com/gpu=all
