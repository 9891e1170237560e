{{- if (.Values.priorityClass).create -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
{{ include "gpu-exporter.clusterMetadata" . }}
value: {{ int .Values.priorityClass.value }}
# It is evicted late, but never evicts a GPU job to get its place.
preemptionPolicy: Never
{{- end }}
