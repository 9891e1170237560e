apiVersion: v1
kind: Service
{{ include "gpu-exporter.metadata" (list . (include "gpu-exporter.name" .) nil) }}
spec:
  clusterIP: None
  # A node whose driver is broken is not ready, and has to be scraped all the more.
  publishNotReadyAddresses: true
  selector:
    {{- include "gpu-exporter.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.port }}, targetPort: metrics}
