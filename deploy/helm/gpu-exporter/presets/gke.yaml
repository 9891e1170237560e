# GKE Standard. No runtime injects the driver there, so its folder and devices come from the host.
privileged: true
config:
  backend: nvml
env:
  LD_LIBRARY_PATH: /usr/local/nvidia/lib64
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: cloud.google.com/gke-accelerator, operator: Exists}
extraVolumes:
  - name: driver
    hostPath: {path: /home/kubernetes/bin/nvidia}
extraVolumeMounts:
  - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
