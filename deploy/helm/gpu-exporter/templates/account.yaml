{{- $name := include "gpu-exporter.account" . }}
{{- $account := .Values.serviceAccount | default dict }}
{{- if and $name (ne (toString $account.create) "false") -}}
apiVersion: v1
kind: ServiceAccount
{{ include "gpu-exporter.metadata" (list . $name nil) }}
  {{- with $account.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
