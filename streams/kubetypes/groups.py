"""The gang declarations of Kubernetes, KAI and Kueue, and Volcano's HyperNodes."""

from typing import Any

import msgspec

from streams.kubetypes.meta import Condition, Fields, Int32, KubeObject, LabelSelector


class GangPolicy(Fields):
    min_count: Int32 = 1


class NativePolicy(Fields):
    gang: GangPolicy | None = None


class TopologyKey(Fields):
    key: str = ""


class NativeConstraints(Fields):
    topology: list[TopologyKey] = []


class NativePodGroupSpec(Fields):
    scheduling_policy: NativePolicy = msgspec.field(default_factory=NativePolicy)
    scheduling_constraints: NativeConstraints = msgspec.field(default_factory=NativeConstraints)
    disruption_mode: str | dict[str, Any] = ""
    priority_class_name: str = ""
    preemption_policy: str = ""
    parent_composite_pod_group_name: str = ""


class NativePodGroup(KubeObject):
    spec: NativePodGroupSpec = msgspec.field(default_factory=NativePodGroupSpec)


class NamedPolicy(Fields):
    name: str = ""
    policy: NativePolicy = msgspec.field(default_factory=NativePolicy)


class NativeWorkloadSpec(Fields):
    pod_groups: list[NamedPolicy] = []


class NativeWorkload(KubeObject):
    """Kubernetes 1.35's form, which has no PodGroup objects."""

    spec: NativeWorkloadSpec = msgspec.field(default_factory=NativeWorkloadSpec)


class KaiTopology(Fields):
    required_topology_level: str = ""
    preferred_topology_level: str = ""


class KaiSubGroup(Fields):
    name: str = ""
    min_member: Int32 = 0
    min_sub_group: Int32 = 0
    topology_constraint: KaiTopology = msgspec.field(default_factory=KaiTopology)


class KaiPodGroupSpec(KaiSubGroup):
    queue: str = ""
    priority_class_name: str = ""
    preemptibility: str = ""
    sub_groups: list[KaiSubGroup] = []


class KaiPodGroup(KubeObject):
    spec: KaiPodGroupSpec = msgspec.field(default_factory=KaiPodGroupSpec)


class PodSetAssignment(Fields):
    count: Int32 = 0


class KueueAdmission(Fields):
    cluster_queue: str = ""
    pod_set_assignments: list[PodSetAssignment] = []


class KueueWorkloadStatus(Fields):
    admission: KueueAdmission | None = None
    conditions: list[Condition] = []


class KueueWorkload(KubeObject):
    status: KueueWorkloadStatus = msgspec.field(default_factory=KueueWorkloadStatus)


class MemberSelector(Fields):
    class Exact(Fields):
        name: str = ""

    class Regex(Fields):
        pattern: str = ""

    exact_match: Exact | None = None
    regex_match: Regex | None = None
    label_match: LabelSelector | None = None


class HyperNodeMember(Fields):
    type: str = "Node"
    selector: MemberSelector = msgspec.field(default_factory=MemberSelector)


class HyperNodeSpec(Fields):
    tier: Int32 = 0
    tier_name: str = ""
    members: list[HyperNodeMember] = []


class HyperNode(KubeObject):
    spec: HyperNodeSpec = msgspec.field(default_factory=HyperNodeSpec)
