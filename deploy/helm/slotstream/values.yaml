# observe accounts; shadow also decides; bind acts. The permissions follow the mode.
mode: observe
# The cluster's name in reports and topics.
cluster: default

image:
  # Build it with deploy/Dockerfile and push it where the cluster can pull from.
  repository: slotstream
  # By default the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Without brokers, one pod does everything and keeps its state on a volume.
kafka:
  brokers: ""
  # With brokers. Only one connector is active at a time. A further cluster on the same Kafka needs only
  # connectors: give it no workers and no sinks.
  replicas: {connector: 2, worker: 2, sink: 1}

# http[s]://USER@HOST[:PORT][/DATABASE]. Sinks need it; the one pod can embed ClickHouse instead.
clickhouse: ""

storage:
  size: 20Gi
  className: ""

# The configuration file. Changes to billing, log, notifications and scheduling restart nothing.
config:
  log: {format: json}

# A Secret whose keys become variables, such as SLOTSTREAM_CLICKHOUSE_PASSWORD or SLOTSTREAM_KAFKA_PASSWORD.
envSecret: ""
# A Secret mounted at /etc/slotstream/secrets, for the files that `config` names.
filesSecret: ""
# A Secret with the API's bearer token under the key `token`. By default one is generated.
tokenSecret: ""

# Volcano's PodGroup and Queue, for clusters without Volcano. They stay when the release is removed.
installCRDs: false
# A PodMonitor and a PrometheusRule, for the Prometheus Operator.
monitoring:
  enabled: false
  labels: {}

resources:
  requests: {cpu: 500m, memory: 1Gi}
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}

# In bind mode, the right to patch training jobs, which lets slotstream preempt them by suspension.
# Without it, jobs that an evicted pod would fail are never evicted.
suspendJobs: true

# For GKE Autopilot, which allows nothing in kube-system. The Lease moves to the release's namespace, and
# Alibaba's GPU topology is not read.
avoidKubeSystem: false

# Admission policies that let a workload name only its submitter as the user who pays: docs/submitters.md.
submitters:
  # none, warn or deny.
  action: warn
  # Whether to fill in a missing name. auto does so under deny, if the server has MutatingAdmissionPolicy.
  stamp: auto
  # The namespaces to check; by default all. The release's own is never checked.
  namespaces: []
  exemptNamespaces: [kube-system]
  # Further accounts that may name anyone, such as a JupyterHub's or a CI's.
  trusted: []
  # The accounts of the operators that copy a checked name to pods. Correct them to match your cluster.
  operators:
    - system:serviceaccount:argo:argo
    - system:serviceaccount:jobset-system:jobset-controller-manager
    - system:serviceaccount:kai-scheduler:pod-grouper
    - system:serviceaccount:kubeflow:training-operator
    - system:serviceaccount:kubeflow-system:jobset-controller-manager
    - system:serviceaccount:kubeflow-system:kubeflow-trainer-controller-manager
    - system:serviceaccount:kueue-system:kueue-controller-manager
    - system:serviceaccount:lws-system:lws-controller-manager
    - system:serviceaccount:mpi-operator:mpi-operator
    - system:serviceaccount:ray-system:kuberay-operator
    - system:serviceaccount:spark-operator:spark-operator-controller
    - system:serviceaccount:volcano-system:volcano-controllers
