{{- if or (not .Values.kafka.brokers) .Values.kafka.replicas.sink }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "slotstream.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "slotstream.selector" . | nindent 4 }}
    app.kubernetes.io/component: {{ if .Values.kafka.brokers }}sink{{ else }}all{{ end }}
  ports:
    - {name: http, port: 8470, targetPort: http}
{{- end }}
