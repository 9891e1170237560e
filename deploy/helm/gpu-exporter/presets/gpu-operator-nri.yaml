# Add this to gpu-operator.yaml where the Operator's NRI plugin replaces the runtime class. Install
# into the Operator's namespace, or one in its toolkit's NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES.
runtimeClassName: ""
podAnnotations:
  nvidia.cdi.k8s.io/container.gpu-exporter: management.nvidia.com/gpu=all
