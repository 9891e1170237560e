{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
{{- $name := printf "%s-dashboard-%s" (include "gpu-exporter.name" $) (base $path | trimSuffix ".json") }}
---
apiVersion: v1
kind: ConfigMap
{{ include "gpu-exporter.metadata" (list $ $name $.Values.dashboards.labels) }}
data:
  gpu-{{ base $path }}: |
    {{- $.Files.Get $path | nindent 4 }}
{{- end }}
{{- end }}
