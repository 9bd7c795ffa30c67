{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "dxm.name" . }}
  labels: {{- include "dxm.releaseLabels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "dxm.releaseLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "dxm.releaseLabels" . | nindent 14 }}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: NotIn, values: [server]}
      ports:
        - port: 8786
    {{- with .Values.networkPolicy.monitoringFrom }}
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - port: 8787
    {{- end }}
    {{- if and .Values.server.index (or .Values.server.tokenSecret .Values.networkPolicy.searchFrom) }}
    - ports:
        - port: 8000
      {{- with .Values.networkPolicy.searchFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- end }}
