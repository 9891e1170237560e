# Files in presets/ hold the values for common clusters. docs/deployment.md explains them.

image:
  # No image is published. Build the Dockerfile, push it, and name it here.
  repository: localhost/gpu-exporter
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []
fullnameOverride: ""
port: 9450

# One DaemonSet for each entry, which may override any key from `config` to `extraVolumeMounts`.
# Maps are merged. Without entries there is one DaemonSet.
daemonSets: {}

# The exporter's config file. The chart adds `web` and the host's `paths`.
config:
  # A stale driver library or lost device access is cured only by a new container.
  exit_after_backend_down: 15m
env:
  NVIDIA_VISIBLE_DEVICES: all
  NVIDIA_DRIVER_CAPABILITIES: utility
runtimeClassName: ""
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations:
  - {key: nvidia.com/gpu, operator: Exists}
  - {key: amd.com/gpu, operator: Exists}
podAnnotations: {}
podLabels: {}
resources:
  requests: {cpu: 20m, memory: 96Mi}
  limits: {memory: 384Mi}
# For nodes where no runtime hands the devices to the container.
privileged: false
# SYS_ADMIN is added by itself for config.processes.enable_accounting.
extraCapabilities: []
# The host's folders. They are mounted read-only, and only while config.workloads is enabled.
hostPaths:
  podResources: /var/lib/kubelet/pod-resources
  podLogs: /var/log/pods
  containerLogs: /var/log/containers
extraVolumes: []
extraVolumeMounts: []

tls:
  enabled: false
  # A secret with tls.crt, tls.key and ca.crt. Without one, it is made from the PEM text below.
  existingSecret: ""
  cert: ""
  key: ""
  ca: ""
  # The name in the certificate. The default is <service>.<namespace>.svc.
  serverName: ""

# These two need the Prometheus Operator.
monitor:
  enabled: false
  kind: ServiceMonitor  # or PodMonitor
  labels: {}
  interval: 15s
  # On DCGM_* series, copy pod, namespace and container to exported_pod and so on.
  exportedLabels: false
rules:
  enabled: false
  labels: {}

# ConfigMaps for Grafana's sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Allows no traffic out, and traffic in to the port alone.
networkPolicy:
  enabled: false
  # NetworkPolicyPeers that may scrape. Without any, everyone may.
  from: []
