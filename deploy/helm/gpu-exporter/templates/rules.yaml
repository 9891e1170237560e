{{- if .Values.rules.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "gpu-exporter.metadata" (list . (include "gpu-exporter.name" .) .Values.rules.labels) }}
spec:
  groups:
    {{- range $path, $_ := .Files.Glob "files/rules/*.yaml" }}
    {{- ($.Files.Get $path | fromYaml).groups | toYaml | nindent 4 }}
    {{- end }}
{{- end }}
