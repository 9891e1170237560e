apiVersion: v1
kind: Service
{{ include "gpu-exporter.metadata" (list . (include "gpu-exporter.name" .) nil) }}
spec:
  clusterIP: None
  selector:
    {{- include "gpu-exporter.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.port }}, targetPort: metrics}
