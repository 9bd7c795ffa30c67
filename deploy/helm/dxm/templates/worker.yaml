{{- $self := list $ "worker" }}
{{- $resources := .Values.worker.resources | default dict }}
{{- $granted := merge (dict) ($resources.limits | default dict) ($resources.requests | default dict) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "dxm.name" . }}-worker
  labels: {{- include "dxm.labels" $self | nindent 4 }}
spec:
  replicas: {{ int .Values.worker.replicas }}
  strategy:
    type: Recreate  # a job refuses workers of two versions
  selector:
    matchLabels: {{- include "dxm.labels" $self | nindent 6 }}
  template:
    metadata: {{- include "dxm.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "dxm.pod" $self | nindent 6 }}
      terminationGracePeriodSeconds: {{ int .Values.worker.terminationGracePeriodSeconds }}
      containers:
        - command: [dask, worker]
          args:
            - {{ include "dxm.address" . }}
            - --name=$(POD_NAME)
            - --nthreads={{ include "dxm.threads" $resources }}
            - --memory-limit={{ include "dxm.text" ($granted.memory | default "auto") }}
            - --worker-port=8786
            - --dashboard-address=:8787
            - --no-nanny
          lifecycle:
            # Before SIGTERM, hand results to other workers. The scheduler then doesn't blame the
            # running tasks for the loss.
            preStop:
              exec:
                command:
                  - python
                  - -c
                  - |
                    import os, distributed
                    with distributed.Client(os.environ["DXM_SCHEDULER"], timeout=5) as client:
                        client.retire_workers(names=[os.environ["POD_NAME"]], close_workers=False)
          {{- include "dxm.server" $self | nindent 10 }}
