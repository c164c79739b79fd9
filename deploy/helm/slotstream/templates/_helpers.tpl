{{/* Short enough for the suffixes of roles and of a StatefulSet's revisions. */}}
{{- define "slotstream.name" -}}
{{ ternary .Release.Name (printf "%s-slotstream" .Release.Name) (contains "slotstream" .Release.Name) | trunc 42 | trimSuffix "-" }}
{{- end }}

{{/* For objects outside the release's namespace. */}}
{{- define "slotstream.globalName" -}}
{{ include "slotstream.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "slotstream.selector" -}}
app.kubernetes.io/name: slotstream
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "slotstream.labels" -}}
{{ include "slotstream.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "slotstream.tokenSecret" -}}
{{ .Values.tokenSecret | default (printf "%s-token" (include "slotstream.name" .)) }}
{{- end }}

{{/* The configuration file. Outside kube-system, the Lease is in the release's namespace unless it says otherwise. */}}
{{- define "slotstream.config" -}}
{{- $lease := ternary (dict) (dict "kubernetes" (dict "leaseNamespace" .Release.Namespace)) (not .Values.avoidKubeSystem) }}
{{- toYaml (mergeOverwrite $lease (deepCopy .Values.config)) }}
{{- end }}

{{/* What a running process cannot change. Only this restarts the pods. */}}
{{- define "slotstream.fixedConfig" -}}
{{- $config := include "slotstream.config" . | fromYaml }}
{{- toJson (list (omit $config "billing" "log" "notifications" "scheduling") (get ($config.scheduling | default dict) "schedulerNames")) }}
{{- end }}

{{/* Takes the chart's root and a role. */}}
{{- define "slotstream.pod" -}}
{{- $values := .root.Values }}
{{- $name := include "slotstream.name" .root }}
{{- $watches := has .role (list "all" "connector") -}}
metadata:
  labels:
    {{- include "slotstream.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .role }}
  annotations:
    checksum/config: {{ include "slotstream.fixedConfig" .root | sha256sum | quote }}
    {{- with $values.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- if $watches }}
  serviceAccountName: {{ $name }}
  {{- end }}
  automountServiceAccountToken: {{ $watches }}
  # A Service named slotstream-... would otherwise set SLOTSTREAM_... variables.
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  priorityClassName: {{ $values.priorityClassName | quote }}
  nodeSelector: {{ toJson $values.nodeSelector }}
  tolerations: {{ toJson $values.tolerations }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "slotstream.selector" .root | nindent 10 }}
          app.kubernetes.io/component: {{ .role }}
  containers:
    - name: slotstream
      image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      args: [run]
      # Variables, not flags, so that commands run with `kubectl exec` have them too.
      env:
        - {name: SLOTSTREAM_ROLE, value: {{ .role }}}
        - {name: SLOTSTREAM_MODE, value: {{ $values.mode }}}
        - {name: SLOTSTREAM_CLUSTER, value: {{ quote $values.cluster }}}
        - {name: SLOTSTREAM_CONFIG, value: /etc/slotstream/config/config.yaml}
        - {name: SLOTSTREAM_DATA, value: /data/slotstream}
        - {name: SLOTSTREAM_LISTEN, value: "0.0.0.0:8470"}
        {{- with $values.kafka.brokers }}
        - {name: SLOTSTREAM_KAFKA, value: {{ quote . }}}
        {{- end }}
        {{- with $values.clickhouse }}
        - {name: SLOTSTREAM_CLICKHOUSE, value: {{ quote . }}}
        {{- end }}
        - name: SLOTSTREAM_HTTP_TOKEN
          valueFrom:
            secretKeyRef: {name: {{ include "slotstream.tokenSecret" .root | quote }}, key: token}
      {{- with $values.envSecret }}
      envFrom:
        - secretRef: {name: {{ quote . }}}
      {{- end }}
      ports:
        - {name: http, containerPort: 8470}
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 150
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        timeoutSeconds: 10
        failureThreshold: 6
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        timeoutSeconds: 10
      resources: {{ toJson $values.resources }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/slotstream/config, readOnly: true}
        - {name: scratch, mountPath: /tmp}
        {{- if eq .role "all" }}
        - {name: data, mountPath: /data}
        {{- end }}
        {{- if $values.filesSecret }}
        - {name: secrets, mountPath: /etc/slotstream/secrets, readOnly: true}
        {{- end }}
  volumes:
    - {name: config, configMap: {name: {{ $name }}}}
    - {name: scratch, emptyDir: {}}
    {{- with $values.filesSecret }}
    - {name: secrets, secret: {secretName: {{ quote . }}}}
    {{- end }}
{{- end }}
