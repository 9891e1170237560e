apiVersion: 1
providers:
  - name: gpu-exporter
    type: file
    options:
      path: /dashboards
