{{- with .Values.server }}
{{- if .index }}
{{- if eq (empty .tokenSecret) (not .noToken) }}
{{- fail "server.index needs either server.tokenSecret, or server.noToken=true to show the collection to everyone who can reach it." }}
{{- end }}
{{- $self := list $ "server" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "dxm.name" $ }}-server
  labels: {{- include "dxm.labels" $self | nindent 4 }}
spec:
  replicas: {{ int .replicas }}
  selector:
    matchLabels: {{- include "dxm.labels" $self | nindent 6 }}
  template:
    metadata: {{- include "dxm.podMetadata" $self | nindent 6 }}
    spec:
      {{- include "dxm.pod" $self | nindent 6 }}
      containers:
        - command: [dxm, serve]
          args:
            - {{ quote .index }}
            - --host=0.0.0.0
            - --port=8000
            - --threads={{ include "dxm.threads" (.resources | default dict) }}
            {{- if .noToken }}
            - --no-token
            - --allow-host={{ include "dxm.name" $ }}-server
            {{- range list "" ".svc" ".svc.cluster.local" }}
            - --allow-host={{ include "dxm.name" $ }}-server.{{ $.Release.Namespace }}{{ . }}
            {{- end }}
            {{- end }}
            {{- range .args }}
            - {{ include "dxm.text" . | quote }}
            {{- end }}
          {{- include "dxm.image" $self | nindent 10 }}
          resources: {{- toYaml .resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $.Values.sharedVolume.claimName }}
            - {name: shared, mountPath: {{ quote $.Values.sharedVolume.mountPath }}, readOnly: true}
            {{- end }}
            {{- with $.Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- if or .tokenSecret $.Values.env }}
          env:
            {{- with .tokenSecret }}
            - name: DXM_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: token}
            {{- end }}
            {{- with $.Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          # It listens once its index and models are loaded and its kernels compiled.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 450
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          # /healthz fails while the bucket does, which a restart would not mend.
          livenessProbe:
            httpGet: {path: /metrics, port: http}
            periodSeconds: 30
            timeoutSeconds: 20
            failureThreshold: 6
          lifecycle:
            # The Service goes on sending requests for a moment after a pod is told to stop.
            preStop:
              exec:
                command: [sleep, "5"]
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "dxm.name" $ }}-server
  labels: {{- include "dxm.labels" $self | nindent 4 }}
spec:
  type: ClusterIP
  selector: {{- include "dxm.labels" $self | nindent 4 }}
  ports:
    - {name: http, port: 8000, targetPort: http}
{{- end }}
{{- end }}
