{{- $name := include "slotstream.globalName" . }}
{{- $groupAPIs := "scheduling.volcano.sh, scheduling.sigs.dev, scheduling.incubator.k8s.io" }}
{{- $kubeflowJobs := "pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "slotstream.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
rules:
  - {verbs: [list, watch], apiGroups: [""], resources: [pods, nodes, namespaces, resourcequotas]}
  - {verbs: [list, watch], apiGroups: [scheduling.k8s.io], resources: [priorityclasses, podgroups, workloads]}
  - {verbs: [list, watch], apiGroups: [{{ $groupAPIs }}], resources: [podgroups, queues]}
  - {verbs: [list, watch], apiGroups: [scheduling.x-k8s.io, scheduling.run.ai], resources: [podgroups]}
  - {verbs: [list, watch], apiGroups: [kubeflow.org], resources: [{{ $kubeflowJobs }}]}
  - {verbs: [list, watch], apiGroups: [batch], resources: [jobs]}
  - {verbs: [list, watch], apiGroups: [jobset.x-k8s.io], resources: [jobsets]}
  - {verbs: [list, watch], apiGroups: [trainer.kubeflow.org], resources: [trainjobs]}
  - {verbs: [list, watch], apiGroups: [leaderworkerset.x-k8s.io], resources: [leaderworkersets]}
  - {verbs: [list, watch], apiGroups: [ray.io], resources: [rayclusters, rayjobs]}
  - {verbs: [list, watch], apiGroups: [kueue.x-k8s.io], resources: [workloads]}
  - {verbs: [list, watch], apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims]}
  - {verbs: [list, watch], apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]}
  {{- if ne .Values.mode "observe" }}
  - {verbs: [list, watch], apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims]}
  - {verbs: [list, watch], apiGroups: [storage.k8s.io], resources: [storageclasses, csidrivers, csinodes, csistoragecapacities]}
  - {verbs: [list, watch], apiGroups: [policy], resources: [poddisruptionbudgets]}
  - {verbs: [list, watch], apiGroups: [topology.volcano.sh], resources: [hypernodes]}
  - {verbs: [list, watch], apiGroups: [resource.k8s.io], resources: [deviceclasses, devicetaintrules]}
  {{- end }}
  {{- if eq .Values.mode "bind" }}
  - {verbs: [create], apiGroups: [""], resources: [pods/binding, pods/eviction, events]}
  - {verbs: [get], apiGroups: [""], resources: [pods, persistentvolumeclaims]}
  - {verbs: [update], apiGroups: [""], resources: [pods/status, persistentvolumeclaims]}
  # To allocate DRA devices. Only claims that stand for extended resources are created and deleted.
  - {verbs: [get, update, patch, create, delete], apiGroups: [resource.k8s.io], resources: [resourceclaims]}
  - {verbs: [update, patch], apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding]}
  - {verbs: [get], apiGroups: [resource.k8s.io], resources: [deviceclasses]}
  - {verbs: [patch], apiGroups: [""], resources: [pods/status]}
  # Some versions of these CRDs have no status subresource.
  - {verbs: [get, update], apiGroups: [{{ $groupAPIs }}], resources: [podgroups, queues]}
  - {verbs: [update], apiGroups: [{{ $groupAPIs }}], resources: [podgroups/status, queues/status]}
  - {verbs: [get, update], apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io], resources: [podgroups]}
  - {verbs: [update], apiGroups: [scheduling.x-k8s.io, scheduling.k8s.io], resources: [podgroups/status]}
  # Volcano's controller expects the Queues root and default.
  - {verbs: [create], apiGroups: [scheduling.volcano.sh], resources: [queues]}
  {{- if .Values.suspendJobs }}
  # To suspend and resume the jobs that an evicted pod would fail.
  - {verbs: [get, patch], apiGroups: [kubeflow.org], resources: [{{ $kubeflowJobs }}]}
  - {verbs: [get, patch], apiGroups: [jobset.x-k8s.io], resources: [jobsets]}
  - {verbs: [get, patch], apiGroups: [trainer.kubeflow.org], resources: [trainjobs]}
  - {verbs: [get, patch], apiGroups: [ray.io], resources: [rayjobs]}
  {{- end }}
  {{- end }}
---
{{ include "slotstream.binding" (dict "root" . "kind" "ClusterRole" "name" $name) }}
{{- if not .Values.avoidKubeSystem }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}.topology
  namespace: kube-system
  labels: {{- include "slotstream.labels" . | nindent 4 }}
rules:
  - {verbs: [list, watch], apiGroups: [""], resources: [configmaps]}
---
{{ include "slotstream.binding" (dict "root" . "kind" "Role" "name" (print $name ".topology") "namespace" "kube-system") }}
{{- end }}
{{- if or .Values.kafka.brokers (eq .Values.mode "bind") }}
{{- $namespace := dig "kubernetes" "leaseNamespace" "kube-system" (include "slotstream.config" . | fromYaml) }}
{{- $usual := regexReplaceAll "[^a-z0-9]+" (print "slotstream-" .Values.cluster | lower) "-" | trimAll "-" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}.lease
  namespace: {{ quote $namespace }}
  labels: {{- include "slotstream.labels" . | nindent 4 }}
rules:
  # Creation cannot be limited to a name.
  - {verbs: [create], apiGroups: [coordination.k8s.io], resources: [leases]}
  {{- if eq .Values.mode "bind" }}
  # To find another slotstream that binds the same pods.
  - {verbs: [list], apiGroups: [coordination.k8s.io], resources: [leases]}
  {{- end }}
  - verbs: [get, update]
    apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ dig "kubernetes" "leaseName" $usual .Values.config | quote }}]
---
{{ include "slotstream.binding" (dict "root" . "kind" "Role" "name" (print $name ".lease") "namespace" $namespace) }}
{{- end }}

{{- define "slotstream.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  name: {{ .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "slotstream.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "slotstream.name" .root }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}
