# The kernel shows KFD's topology, which places each process on its GPU, only to a container that
# may open the devices. Without privilege the board's own metrics still come from /sys.
privileged: true
nodeSelector:
  feature.node.kubernetes.io/amd-gpu: "true"
config:
  backend: amdgpu
