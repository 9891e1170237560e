{{- if include "gpu-exporter.uses" (list . "node_condition") }}
{{- $account := include "gpu-exporter.account" . }}
{{- $name := include "gpu-exporter.clusterName" . -}}
# A role cannot be limited to one node or one field. This policy does both, from Kubernetes 1.30 on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ include "gpu-exporter.clusterMetadata" . }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: is-the-exporter
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}"
  validations:
    - message: The exporter may write only to the node that it runs on.
      expression: >-
        object.metadata.name in
        request.userInfo.extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - message: The exporter may write only the GpuProblem condition.
      expression: >-
        object.?status.?conditions.orValue([]).filter(c, c.type != "GpuProblem") ==
        oldObject.?status.?conditions.orValue([]).filter(c, c.type != "GpuProblem")
        {{- range list "metadata.?labels" "metadata.?annotations" "metadata.?finalizers" "metadata.?ownerReferences" "status.?capacity" "status.?allocatable" "status.?addresses" "status.?daemonEndpoints" "status.?nodeInfo" "status.?images" "status.?volumesInUse" "status.?volumesAttached" }}
        && object.?{{ . }} == oldObject.?{{ . }}
        {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ include "gpu-exporter.clusterMetadata" . }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
