{{- $self := list $ "scheduler" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "dxm.name" . }}-scheduler
  labels: {{- include "dxm.labels" $self | nindent 4 }}
spec:
  replicas: 1
  strategy:
    type: Recreate  # two schedulers would split the workers between them
  selector:
    matchLabels: {{- include "dxm.labels" $self | nindent 6 }}
  template:
    metadata: {{- include "dxm.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "dxm.pod" $self | nindent 6 }}
      containers:
        - command: [dask, scheduler]
          args: [--protocol, tls, --port, "8786", --dashboard-address, ":8787"]
          {{- include "dxm.server" $self | nindent 10 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "dxm.name" . }}-scheduler
  labels: {{- include "dxm.labels" $self | nindent 4 }}
spec:
  type: ClusterIP
  selector: {{- include "dxm.labels" $self | nindent 4 }}
  ports:
    - {name: dask, port: 8786, targetPort: dask}
    - {name: http, port: 8787, targetPort: http}
