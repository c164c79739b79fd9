"""Pods. `env`, `command` and `args` hold secrets and must never be declared here."""

from typing import Any

import msgspec

from streams.kubetypes.meta import (
    Condition,
    Fields,
    Int32,
    Int64,
    KubeObject,
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Quantities,
)

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Resources(Fields):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Fields):
    container_port: Int32 = 0
    host_port: Int32 = 0
    host_ip: str = msgspec.field(default="", name="hostIP")
    protocol: str = "TCP"


class RestartRule(Fields):
    action: str = ""


class Container(Fields):
    name: str = ""
    resources: Resources | None = None
    restart_policy: str = ""
    ports: list[Port] = []
    restart_policy_rules: list[RestartRule] = []


class Toleration(Fields):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class PreferredNodeTerm(Fields):
    weight: Int32 = 1
    preference: NodeSelectorTerm = msgspec.field(default_factory=NodeSelectorTerm)


class NodeAffinity(Fields):
    required: NodeSelector | None = msgspec.field(default=None, name=_REQUIRED)
    preferred: list[PreferredNodeTerm] = msgspec.field(default=[], name=_PREFERRED)


class PodTerm(Fields):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] = []
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    mismatch_label_keys: list[str] = []


class PreferredPodTerm(Fields):
    weight: Int32 = 1
    pod_affinity_term: PodTerm = msgspec.field(default_factory=PodTerm)


class PodAffinity(Fields):
    required: list[PodTerm] = msgspec.field(default=[], name=_REQUIRED)
    preferred: list[PreferredPodTerm] = msgspec.field(default=[], name=_PREFERRED)


class Affinity(Fields):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Fields):
    max_skew: Int32 = 1
    topology_key: str = ""
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: Int32 = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: list[str] = []


class ClaimSource(Fields):
    claim_name: str = ""


class Present(Fields):
    """A field of which only the presence matters."""


class Disks(Fields, kw_only=True):
    """The built-in kinds of disk that CSI drivers have taken over."""

    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None
    gce_persistent_disk: Present | None = None
    portworx_volume: Present | None = None
    vsphere_volume: Present | None = None


class Volume(Disks):
    """A volume's claim or inline disk. The placement rules for inline disks are not implemented."""

    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    iscsi: Present | None = None
    rbd: Present | None = None


class Named(Fields):
    name: str = ""


class PodResourceClaim(Fields):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Fields):
    pod_group_name: str = ""


class WorkloadReference(Fields):
    name: str = ""
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(Fields):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: Resources | None = None
    overhead: Quantities = {}
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    restart_policy: str = ""
    active_deadline_seconds: Int64 | None = None
    termination_grace_period_seconds: Int64 = 30
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: list[Toleration] = []
    topology_spread_constraints: list[SpreadConstraint] = []
    host_network: bool = False
    volumes: list[Volume] = []
    scheduling_gates: list[Named] = []
    resource_claims: list[PodResourceClaim] = []
    host_users: bool = True
    scheduling_group: SchedulingGroup | None = None
    workload_ref: WorkloadReference | None = None
    unknown_fields: list[str] = []
    """Not Kubernetes' own: pruning lists here the fields that it does not know."""


class Running(Fields):
    started_at: str | None = None


class Terminated(Running):
    finished_at: str | None = None
    exit_code: Int32 = 0


class ContainerState(Fields):
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(Fields):
    name: str = ""
    container_id: str = msgspec.field(default="", name="containerID")
    state: ContainerState | None = None
    last_state: ContainerState | None = None
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class PodStatus(Fields):
    phase: str = "Pending"
    reason: str = ""
    """Why the kubelet refused or ended the pod, such as `UnexpectedAdmissionError` or `Evicted`."""
    start_time: str | None = None
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resource_claim_statuses: list[PodResourceClaim] = []
    extended_resource_claim_status: dict[str, Any] | None = None
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class Pod(KubeObject):
    spec: PodSpec
    status: PodStatus = msgspec.field(default_factory=PodStatus)
