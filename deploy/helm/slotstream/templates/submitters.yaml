{{- $api := "admissionregistration.k8s.io" }}
{{- /* `--reuse-values` from an older chart leaves them out. */}}
{{- $settings := .Values.submitters | default (dict "action" "none") }}
{{- $served := .Capabilities.APIVersions }}
{{- $keys := dig "accounting" "userKeys" (list "slotstream/user") .Values.config }}
{{- $denies := eq $settings.action "deny" }}
{{- /* `helm template` knows of no kinds at all. Warnings are not worth a failed install on a server before 1.30. */}}
{{- $tooOld := and ($served.Has "v1/Pod") (not ($served.Has (print $api "/v1/ValidatingAdmissionPolicy"))) }}
{{- if and $keys (or $denies (and (eq $settings.action "warn") (not $tooOld))) }}
{{- $name := print (include "slotstream.globalName" .) ".submitter" }}
{{- $generated := .Files.Get "files/submitters.yaml" | fromYaml }}
{{- $given := list
  (dict "name" "keys" "expression" (toJson $keys))
  (dict "name" "accounts" "expression" (concat $settings.operators $settings.trusted | default list | toJson)) }}
{{- /* By name only: a label could be taken off a Namespace for a while, and leave no trace. */}}
{{- $label := "kubernetes.io/metadata.name" }}
{{- $scope := list (dict "key" $label "operator" "NotIn" "values" (append $settings.exemptNamespaces .Release.Namespace)) }}
{{- with $settings.namespaces }}
{{- $scope = append $scope (dict "key" $label "operator" "In" "values" .) }}
{{- end }}
apiVersion: {{ $api }}/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
    slotstream/policy: submitter
spec: {{- set $generated.check "variables" (concat $given $generated.check.variables) | toYaml | nindent 2 }}
---
apiVersion: {{ $api }}/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- /* A change makes a new binding, whose creation time tells the ledger since when all this has held. */}}
  name: {{ $name }}-{{ $settings.action }}-{{ list $keys $scope | toJson | sha256sum | trunc 8 }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
    slotstream/policy: submitter
  annotations:
    slotstream/checked-keys: {{ join "," $keys | quote }}
spec:
  policyName: {{ $name }}
  validationActions: [{{ ternary "Deny" "Warn" $denies }}, Audit]
  matchResources: {namespaceSelector: {matchExpressions: {{ toJson $scope }}}}
{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $served.Has (printf "%s/%s/MutatingAdmissionPolicy" $api .) }}{{ $version = . }}{{ end }}
{{- end }}
{{- $stamp := toString $settings.stamp }}
{{- if and (eq $stamp "true") (not $version) }}
{{- fail "submitters.stamp needs a server with MutatingAdmissionPolicy; tell `helm template` of it with --api-versions" }}
{{- end }}
{{- if or (eq $stamp "true") (and (eq $stamp "auto") $denies $version) }}
---
apiVersion: {{ $api }}/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
spec: {{- set $generated.stamp "variables" (concat $given $generated.stamp.variables) | toYaml | nindent 2 }}
---
apiVersion: {{ $api }}/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  matchResources: {namespaceSelector: {matchExpressions: {{ toJson $scope }}}}
{{- end }}
{{- end }}
