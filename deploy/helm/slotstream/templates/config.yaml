apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "slotstream.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
data:
  # The last line tells a running process that the file is whole.
  config.yaml: | {{- include "slotstream.config" . | nindent 4 }}
    ...
{{- if not .Values.tokenSecret }}
{{- $earlier := lookup "v1" "Secret" .Release.Namespace (include "slotstream.tokenSecret" .) }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "slotstream.tokenSecret" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 40 | b64enc) $earlier | quote }}
{{- end }}
