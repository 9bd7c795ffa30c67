{{- if and .Values.job.args .Values.job.releaseWorkers }}
{{- $self := list $ "release" }}
{{- $name := printf "%s-release" (include "dxm.name" .) }}
{{- $workers := printf "%s-worker" (include "dxm.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "dxm.labels" $self | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  labels: {{- include "dxm.labels" $self | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [jobs], resourceNames: [{{ include "dxm.jobName" . }}], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $workers }}], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "dxm.labels" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
# A pod of its own sees the Job fail for good, and keeps the token from the pods that run tasks.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-{{ .Release.Revision }}
  labels: {{- include "dxm.labels" $self | nindent 4 }}
spec:
  backoffLimit: 100
  template:
    metadata: {{- include "dxm.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "dxm.placement" (list $ "job") | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      containers:
        - command: [python, -c, {{ .Files.Get "files/release_workers.py" | quote }}]
          args: [{{ include "dxm.jobName" . }}, {{ $workers }}]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 128Mi}
          {{- with .Values.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- include "dxm.image" $self | nindent 10 }}
{{- end }}
