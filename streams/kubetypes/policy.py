"""Objects that say who may run what: groups, queues, quotas, priorities and disruption budgets."""

import msgspec

from streams.kubetypes.meta import Fields, Int32, KubeObject, LabelSelector, Quantities, Requirement


class NetworkTopology(Fields):
    mode: str = "hard"
    highest_tier_allowed: Int32 | None = None
    highest_tier_name: str = ""


class SubGroupPolicy(Fields):
    name: str = ""
    label_selector: LabelSelector | None = None
    match_label_keys: list[str] = []
    sub_group_size: Int32 = 1
    min_sub_groups: Int32 = 0
    network_topology: NetworkTopology | None = None


class PodGroupSpec(Fields):
    min_member: Int32 = 0
    min_task_member: dict[str, Int32] = {}
    queue: str = ""
    priority_class_name: str = ""
    min_resources: Quantities = {}
    network_topology: NetworkTopology | None = None
    sub_group_policy: list[SubGroupPolicy] = []


class PodGroupStatus(Fields):
    phase: str = ""


class PodGroupObject(KubeObject):
    spec: PodGroupSpec = msgspec.field(default_factory=PodGroupSpec)
    status: PodGroupStatus = msgspec.field(default_factory=PodGroupStatus)


class Guarantee(Fields):
    resource: Quantities = {}


class QueueAffinity(Fields):
    class NodeGroups(Fields):
        required: list[str] = msgspec.field(default=[], name="requiredDuringSchedulingIgnoredDuringExecution")

    node_group_affinity: NodeGroups | None = None
    node_group_anti_affinity: NodeGroups | None = None


class QueueSpec(Fields):
    weight: Int32 | None = None
    parent: str = ""
    priority: Int32 | None = None
    capability: Quantities = {}
    deserved: Quantities = {}
    guarantee: Guarantee = msgspec.field(default_factory=Guarantee)
    reclaimable: bool | None = None
    state: str = ""
    affinity: QueueAffinity | None = None


class QueueState(Fields):
    state: str = ""


class Queue(KubeObject):
    spec: QueueSpec = msgspec.field(default_factory=QueueSpec)
    status: QueueState = msgspec.field(default_factory=QueueState)


class ScopeRequirement(Requirement):
    scope_name: str = ""


class ScopeSelector(Fields):
    match_expressions: list[ScopeRequirement] = []


class QuotaSpec(Fields):
    hard: Quantities = {}
    scopes: list[str] = []
    scope_selector: ScopeSelector | None = None


class QuotaStatus(Fields):
    used: Quantities = {}


class ResourceQuota(KubeObject):
    spec: QuotaSpec = msgspec.field(default_factory=QuotaSpec)
    status: QuotaStatus = msgspec.field(default_factory=QuotaStatus)


class PriorityClass(KubeObject):
    value: Int32 = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"


class DisruptionSpec(Fields):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""


class DisruptionStatus(Fields):
    disruptions_allowed: Int32 = 0
    current_healthy: Int32 = 0
    desired_healthy: Int32 = 0


class PodDisruptionBudget(KubeObject):
    spec: DisruptionSpec = msgspec.field(default_factory=DisruptionSpec)
    status: DisruptionStatus = msgspec.field(default_factory=DisruptionStatus)
