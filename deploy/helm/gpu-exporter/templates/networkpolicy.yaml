{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "gpu-exporter.metadata" (list . (include "gpu-exporter.name" .) nil) }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpu-exporter.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {port: metrics, protocol: TCP}
      {{- with .Values.networkPolicy.from }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- if include "gpu-exporter.uses" (list . "pods" "node_condition") }}
  {{- $api := .Values.networkPolicy.apiServer | default dict }}
  egress:
    - ports:
        {{- range $api.ports | default (list 443 6443) }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
      {{- with $api.to }}
      to:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  {{- end }}
{{- end }}
