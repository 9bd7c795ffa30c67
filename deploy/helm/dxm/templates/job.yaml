{{- if .Values.job.args }}
{{- $self := list $ "job" }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "dxm.jobName" . }}
  labels: {{- include "dxm.labels" $self | nindent 4 }}
spec:
  backoffLimit: {{ int .Values.job.backoffLimit }}
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions:
          - {type: DisruptionTarget, status: "True"}
  template:
    metadata: {{- include "dxm.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "dxm.pod" $self | nindent 6 }}
      restartPolicy: Never
      containers:
        - command: [python, -c, {{ .Files.Get "files/outlast_scheduler.py" | quote }}, dxm]
          args:
            {{- range .Values.job.args }}
            - {{ include "dxm.text" . | quote }}
            {{- end }}
          {{- include "dxm.container" $self | nindent 10 }}
{{- end }}
