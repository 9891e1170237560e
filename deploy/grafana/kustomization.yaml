apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gpu-exporter
configMapGenerator:
  - name: gpu-exporter-dashboards
    files:
      - gpu-fleet.json=dashboards/fleet.json
      - gpu-job.json=dashboards/job.json
      - gpu-node.json=dashboards/node.json
      - gpu-usage.json=dashboards/usage.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
