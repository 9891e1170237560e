{{- if (.Values.openshift).scc }}
{{- $privileged := false }}{{ $capabilities := list }}
{{- range .Values.daemonSets | default (dict "default" dict) }}
{{- $set := include "gpu-exporter.merged" (list $.Values .) | fromJson }}
{{- $privileged = or $privileged $set.privileged }}
{{- $capabilities = concat $capabilities ($set.extraCapabilities | default list) }}
{{- if dig "processes" "enable_accounting" false $set.config }}{{ $capabilities = append $capabilities "SYS_ADMIN" }}{{ end }}
{{- end -}}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
{{ include "gpu-exporter.clusterMetadata" . }}
users: ["system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpu-exporter.account" . }}"]
allowHostPID: true
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowPrivilegedContainer: {{ $privileged }}
allowedCapabilities: {{ uniq $capabilities | default list | toJson }}
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: {{ ternary (list "*") (list "runtime/default") $privileged | toJson }}
volumes: [configMap, emptyDir, hostPath, projected, secret]
{{- end }}
