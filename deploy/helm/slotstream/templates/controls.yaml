{{- /* Roles for people. The chart binds nobody to them: see docs/controls.md. */}}
{{- if ne .Values.mode "observe" }}
{{- $jobs := list
  (list "batch" "jobs")
  (list "kubeflow.org" "pytorchjobs, tfjobs, mpijobs, xgboostjobs, paddlejobs, jaxjobs")
  (list "jobset.x-k8s.io" "jobsets")
  (list "trainer.kubeflow.org" "trainjobs")
  (list "leaderworkerset.x-k8s.io" "leaderworkersets")
  (list "ray.io" "rayclusters, rayjobs")
  (list "scheduling.volcano.sh, scheduling.sigs.dev, scheduling.incubator.k8s.io, scheduling.x-k8s.io, scheduling.k8s.io, scheduling.run.ai" "podgroups")
  (list "''" "pods") }}
{{- range $role := list "hold" "bump" "maintain" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "slotstream.globalName" $ }}.{{ $role }}
  labels: {{- include "slotstream.labels" $ | nindent 4 }}
rules:
  {{- if eq $role "maintain" }}
  - {verbs: [get, patch], apiGroups: [""], resources: [nodes]}
  {{- else }}
  {{- range $jobs }}
  - {verbs: [get, list{{ if eq $role "hold" }}, patch{{ end }}], apiGroups: [{{ first . }}], resources: [{{ last . }}]}
  {{- end }}
  {{- end }}
  {{- if eq $role "bump" }}
  - {verbs: [get, patch], apiGroups: [""], resources: [namespaces], resourceNames: [kube-system]}
  {{- end }}
{{- end }}
{{- end }}
