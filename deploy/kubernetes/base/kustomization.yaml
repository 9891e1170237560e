# The chart's defaults. Set the image, and patch in your runtime class and node selector.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - exporter.yaml
images:
  - name: localhost/gpu-exporter
    newName: localhost/gpu-exporter
