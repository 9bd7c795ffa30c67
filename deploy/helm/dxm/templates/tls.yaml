{{- if not .Values.tls.existingSecret }}
{{- $name := include "dxm.tlsSecret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "dxm.releaseLabels" . | nindent 4 }}
type: kubernetes.io/tls
data:
  {{- with lookup "v1" "Secret" .Release.Namespace $name }}
  {{- toYaml .data | nindent 2 }}
  {{- else }}
  {{- /* The authority's key is thrown away, so it never signs another certificate. */}}
  {{- $authority := genCA "dxm authority" 3650 }}
  {{- $signed := genSignedCert "dxm" nil (list (printf "%s-scheduler" (include "dxm.name" .))) 3650 $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $signed.Cert }}
  tls.key: {{ b64enc $signed.Key }}
  {{- end }}
{{- end }}
