# The base, with a ServiceMonitor and rules for the Prometheus Operator, and the dashboards.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - ../../grafana
  - operator.yaml
