{{/* Short enough to take a suffix within the 63 characters of a label. */}}
{{- define "dxm.name" -}}
{{- $name := ternary .Release.Name (printf "%s-dxm" .Release.Name) (contains "dxm" .Release.Name) -}}
{{- if gt (len $name) 44 -}}
{{- printf "%s-%s" (trunc 37 $name) (sha256sum $name | trunc 6) -}}
{{- else -}}
{{- $name -}}
{{- end -}}
{{- end }}

{{/* A Job can't be changed in place, so each revision has its own. */}}
{{- define "dxm.jobName" -}}
{{ include "dxm.name" . }}-job-{{ .Release.Revision }}
{{- end }}

{{- define "dxm.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "dxm.name" .)) }}
{{- end }}

{{- define "dxm.address" -}}
tls://{{ include "dxm.name" . }}-scheduler:8786
{{- end }}

{{/* Helm reads every number as a float, and would print 1000000 as 1e+06. */}}
{{- define "dxm.text" -}}
{{- if and (kindIs "float64" .) (eq (floor .) (float64 .)) }}{{ int64 . }}{{ else }}{{ . }}{{ end -}}
{{- end }}

{{/* One map of strings from a list of maps, of which the later ones win. */}}
{{- define "dxm.mergedTexts" -}}
{{- $merged := dict -}}
{{- range . -}}
{{- range $key, $value := . -}}
{{- $_ := set $merged $key (include "dxm.text" $value) -}}
{{- end -}}
{{- end -}}
{{- toYaml $merged -}}
{{- end }}

{{/* From a container's resources: the whole CPUs of its limit or else its request, and at least 1. */}}
{{- define "dxm.threads" -}}
{{- $granted := merge (dict) (.limits | default dict) (.requests | default dict) -}}
{{- $cpu := toString ($granted.cpu | default 1) -}}
{{- $cores := ternary (divf (trimSuffix "m" $cpu) 1000) (float64 $cpu) (hasSuffix "m" $cpu) -}}
{{- max 1 (int (floor $cores)) -}}
{{- end }}

{{- define "dxm.releaseLabels" -}}
app.kubernetes.io/name: dxm
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The rest take (list $ COMPONENT). */}}
{{- define "dxm.labels" -}}
{{ include "dxm.releaseLabels" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "dxm.podMetadata" -}}
{{- $values := (first .).Values -}}
{{- $own := get $values (eq (last .) "release" | ternary "job" (last .)) -}}
{{- $annotations := dict -}}
{{- with get (dict "scheduler" 8787 "worker" 8787 "server" 8000) (last .) -}}
{{- /* Cluster Autoscaler never frees the node of a pod with an emptyDir that isn't named here. */ -}}
{{- $_ := set $annotations "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes" "tmp" -}}
{{- if $values.metrics.annotations -}}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" true "prometheus.io/port" . "prometheus.io/path" "/metrics") -}}
{{- end -}}
{{- end -}}
labels: {{- include "dxm.mergedTexts" (list $values.podLabels $own.podLabels (include "dxm.labels" . | fromYaml)) | nindent 2 }}
annotations: {{- include "dxm.mergedTexts" (list $annotations $values.podAnnotations $own.podAnnotations) | nindent 2 }}
{{- end }}

{{- define "dxm.placement" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
securityContext:
  {{- mergeOverwrite (dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault")) $values.podSecurityContext | toYaml | nindent 2 }}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $key, $value := pick (get $values (last .)) "nodeSelector" "tolerations" "affinity" }}
{{- with $value }}
{{ $key }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{- define "dxm.pod" -}}
{{- $root := first . -}}
{{ include "dxm.placement" . }}
{{- with (get $root.Values (last .)).serviceAccountName | default $root.Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
automountServiceAccountToken: false
volumes:
  - name: tmp
    emptyDir: {}
  {{- /* The certificate lets its holder run code on the workers, and the server meets strangers. */}}
  {{- if ne (last .) "server" }}
  - name: tls
    secret:
      secretName: {{ include "dxm.tlsSecret" $root }}
  {{- end }}
  {{- with $root.Values.sharedVolume.claimName }}
  - name: shared
    persistentVolumeClaim:
      claimName: {{ quote . }}
  {{- end }}
  {{- with $root.Values.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "dxm.image" -}}
{{- $root := first . -}}
{{- $ownTag := ternary $root.Values.server.imageTag "" (eq (last .) "server") -}}
name: {{ last . }}
image: "{{ $root.Values.image.repository }}:{{ include "dxm.text" ($ownTag | default $root.Values.image.tag | default $root.Chart.AppVersion) }}"
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- with $root.Values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "dxm.container" -}}
{{- $root := first . -}}
{{ include "dxm.image" . }}
resources: {{- toYaml (get $root.Values (last .)).resources | nindent 2 }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: tls, mountPath: /etc/dxm/tls, readOnly: true}
  {{- if $root.Values.sharedVolume.claimName }}
  - {name: shared, mountPath: {{ quote $root.Values.sharedVolume.mountPath }}}
  {{- end }}
  {{- with $root.Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- $settings := dict
  "DXM_SCHEDULER" (include "dxm.address" $root)
  "DXM_WORKER_TIMEOUT" (include "dxm.text" $root.Values.job.workerTimeoutSeconds)
  "DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION" "True"
  "DASK_DISTRIBUTED__COMM__TLS__CA_FILE" "/etc/dxm/tls/ca.crt"
}}
{{- range list "SCHEDULER" "WORKER" "CLIENT" }}
{{- $_ := set $settings (printf "DASK_DISTRIBUTED__COMM__TLS__%s__CERT" .) "/etc/dxm/tls/tls.crt" }}
{{- $_ := set $settings (printf "DASK_DISTRIBUTED__COMM__TLS__%s__KEY" .) "/etc/dxm/tls/tls.key" }}
{{- end }}
{{- /* Models are cached outside Dask's books: it has nothing to spill, and would pause for ever. */}}
{{- range list "TARGET" "SPILL" "PAUSE" }}
{{- $_ := set $settings (printf "DASK_DISTRIBUTED__WORKER__MEMORY__%s" .) "False" }}
{{- end }}
{{- range $root.Values.env }}
{{- $_ := unset $settings .name }}
{{- end }}
env:
  - name: POD_NAME
    valueFrom:
      fieldRef: {fieldPath: metadata.name}
  {{- range $name, $value := $settings }}
  - {name: {{ $name }}, value: {{ quote $value }}}
  {{- end }}
  {{- with $root.Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "dxm.server" -}}
{{ include "dxm.container" . }}
ports:
  - {name: dask, containerPort: 8786}
  - {name: http, containerPort: 8787}
startupProbe:
  httpGet: {path: /health, port: http}
  periodSeconds: 2
  timeoutSeconds: 5
  failureThreshold: 150
readinessProbe:
  httpGet: {path: /health, port: http}
  timeoutSeconds: 10
livenessProbe:
  httpGet: {path: /health, port: http}
  periodSeconds: 30
  timeoutSeconds: 20
  failureThreshold: 6
{{- end }}
