{{- $name := include "slotstream.name" . }}
{{- if regexMatch "^[a-z]+://[^/]*:[^/]*@" .Values.clickhouse }}
{{- fail "leave the password out of `clickhouse`: put SLOTSTREAM_CLICKHOUSE_PASSWORD in the Secret that `envSecret` names" }}
{{- end }}
{{- if .Values.kafka.brokers }}
{{- if and .Values.kafka.replicas.sink (not .Values.clickhouse) }}
{{- fail "with `kafka.brokers`, set `clickhouse` to the server that the sinks write to" }}
{{- end }}
{{- range $role, $replicas := .Values.kafka.replicas }}
{{- if $replicas }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-{{ $role }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "slotstream.labels" $ | nindent 4 }}
spec:
  replicas: {{ $replicas }}
  selector:
    matchLabels:
      {{- include "slotstream.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $role }}
  template: {{- include "slotstream.pod" (dict "root" $ "role" $role) | nindent 4 }}
{{- end }}
{{- end }}
{{- else }}
# A StatefulSet never runs two pods on the volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
spec:
  replicas: 1
  serviceName: {{ $name }}
  # Lets an upgrade replace a pod that is not ready.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "slotstream.selector" . | nindent 6 }}
      app.kubernetes.io/component: all
  template: {{- include "slotstream.pod" (dict "root" . "role" "all") | nindent 4 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.storage.size }}}
{{- end }}
