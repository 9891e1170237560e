{{- define "gpu-exporter.name" -}}
{{- $name := ternary .Release.Name (printf "%s-gpu-exporter" .Release.Name) (contains "gpu-exporter" .Release.Name) }}
{{- .Values.fullnameOverride | default $name | trunc 42 | trimSuffix "-" }}
{{- end }}

{{- define "gpu-exporter.labels" -}}
app.kubernetes.io/name: gpu-exporter
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root context, the object's name, and its further labels. */}}
{{- define "gpu-exporter.metadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ index . 1 }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels:
    {{- include "gpu-exporter.labels" $root | nindent 4 }}
    {{- with index . 2 }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{- define "gpu-exporter.tlsSecret" -}}
{{- .Values.tls.existingSecret | default (printf "%s-tls" (include "gpu-exporter.name" .)) }}
{{- end }}

{{/* The files of one DaemonSet's ConfigMap. Takes its merged values. */}}
{{- define "gpu-exporter.files" -}}
{{- $web := dict "listen_address" (printf ":%d" (int .port)) }}
{{- if .tls.enabled }}
{{- $_ := set $web "config_file" "/etc/gpu-exporter/web.yaml" }}
{{- end }}
{{- $paths := dict "sysfs" "/host/sys" "pod_logs" "/host/log" "kubelet_socket" "/host/pod-resources/kubelet.sock" }}
{{- if .state.enabled }}
{{- $_ := set $paths "state_dir" "/var/lib/gpu-exporter" }}
{{- else }}
{{- $_ := set $paths "control_socket" "/run/gpu-exporter/control.sock" }}
{{- end -}}
config.yaml: |
  {{- mergeOverwrite (dict "paths" $paths) (deepCopy .config) (dict "web" $web) | toYaml | nindent 2 }}
{{- if .tls.enabled }}
web.yaml: |
  tls_server_config:
    cert_file: /etc/gpu-exporter-tls/tls.crt
    key_file: /etc/gpu-exporter-tls/tls.key
{{- end }}
{{- end }}

{{/* Takes the root context and keys of config.kubernetes. Not empty if any DaemonSet has one on. */}}
{{- define "gpu-exporter.uses" -}}
{{- $root := first . }}{{ $keys := rest . }}
{{- range $overrides := $root.Values.daemonSets | default (dict "default" dict) }}
{{- $config := (mergeOverwrite (deepCopy $root.Values) $overrides).config }}
{{- range $keys }}{{ if dig "kubernetes" . false $config }}on{{ end }}{{ end }}
{{- end }}
{{- end }}
