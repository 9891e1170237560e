# The GPU Operator's DRA stack, on Kubernetes 1.34 or later. It has no runtime class, and does not
# set nvidia.com/gpu.deploy.client. Label the namespace resource.kubernetes.io/admin-access=true.
draAdminAccess: true
nodeSelector:
  nvidia.com/gpu.present: "true"
config:
  backend: nvml
