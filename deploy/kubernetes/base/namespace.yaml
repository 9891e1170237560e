apiVersion: v1
kind: Namespace
metadata:
  name: gpu-exporter
  labels:
    pod-security.kubernetes.io/enforce: privileged
