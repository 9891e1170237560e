{{- if include "gpu-exporter.uses" (list . "pods" "node_condition") }}
{{- $name := include "gpu-exporter.name" . }}
{{- $role := printf "%s-%s" .Release.Namespace $name -}}
apiVersion: v1
kind: ServiceAccount
{{ include "gpu-exporter.metadata" (list . $name nil) }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels:
    {{- include "gpu-exporter.labels" . | nindent 4 }}
rules:
  {{- if include "gpu-exporter.uses" (list . "pods") }}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- end }}
  {{- if include "gpu-exporter.uses" (list . "node_condition") }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels:
    {{- include "gpu-exporter.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
