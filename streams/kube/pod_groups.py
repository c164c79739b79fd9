"""Reads the PodGroups of Volcano, scheduler-plugins, Kubernetes and KAI into one model."""

from dataclasses import replace

from streams.kube.identity import (
    AUTOMATIC_GROUP,
    MIX_MODELS,
    QUEUE,
    TOPOLOGY,
    TOPOLOGY_MODE,
    controller_of,
    gang_key,
)
from streams.kube.kinds import Kind
from streams.kube.readers import creation_time
from streams.kube.requests import read_amounts
from streams.kube.shapes import is_preemptable
from streams.kubetypes.groups import KaiPodGroup, NativePodGroup
from streams.kubetypes.policy import NetworkTopology, PodGroupObject
from streams.model import PodGroup, PodGroupPhase, Resource
from streams.model.pod_group import SubGroupPolicy, TierLimit

AnyPodGroup = PodGroupObject | NativePodGroup | KaiPodGroup

_UID_LENGTH = 36
_PHASES = {
    **{phase.value: phase for phase in PodGroupPhase},
    "Scheduling": PodGroupPhase.INQUEUE,
    "Finished": PodGroupPhase.COMPLETED,
    "Failed": PodGroupPhase.COMPLETED,
}


def group_key(kind: Kind, found: AnyPodGroup) -> str:
    """Return the key of a PodGroup's job."""
    namespace, name = found.metadata.namespace, found.metadata.name
    if isinstance(found, PodGroupObject):
        return gang_key(namespace, name)
    return gang_key(namespace, name, kind.group)


def read_pod_group(kind: Kind, found: AnyPodGroup) -> PodGroup:
    metadata = found.metadata
    common = PodGroup(
        metadata.name,
        metadata.namespace,
        queue=metadata.annotations.get(QUEUE) or metadata.labels.get(QUEUE, ""),
        uid=metadata.uid,
        kind=kind.name,
        version=kind.versions[0],
        created=creation_time(metadata),
        priority_class_name=found.spec.priority_class_name,
        topology=metadata.annotations.get(TOPOLOGY, ""),
        topology_preferred=metadata.annotations.get(TOPOLOGY_MODE) == "preferred",
        preemptable=is_preemptable(metadata),
        mixes_models=metadata.annotations.get(MIX_MODELS) == "true",
        follows_pods=True,
    )
    if isinstance(found, PodGroupObject):
        return _volcano(common, found)
    return _native(common, found) if isinstance(found, NativePodGroup) else _kai(common, found)


def _volcano(common: PodGroup, found: PodGroupObject) -> PodGroup:
    spec, owner = found.spec, controller_of(found.metadata)
    # Volcano's controllers add quota keys such as `limits.cpu` and `count/pods`.
    requests = {
        name.removeprefix("requests."): quantity
        for name, quantity in spec.min_resources.items()
        if not name.startswith(("limits.", "count/"))
    }
    in_sub_groups = sum(
        max(0, each.min_sub_groups) * max(1, each.sub_group_size) for each in spec.sub_group_policy
    )
    suffix = common.name.removeprefix(AUTOMATIC_GROUP)
    automatic = suffix != common.name and (suffix == owner.uid or len(suffix) == _UID_LENGTH)
    return replace(
        common,
        min_member=max(spec.min_member, in_sub_groups),
        queue=spec.queue or common.queue,
        min_task_member=spec.min_task_member,
        min_resources=Resource.of(read_amounts(requests)),
        phase=_PHASES.get(found.status.phase, PodGroupPhase.PENDING),
        tier_limit=_tier_limit(spec.network_topology),
        sub_groups=tuple(
            SubGroupPolicy(
                each.name,
                each.label_selector,
                tuple(each.match_label_keys),
                max(1, each.sub_group_size),
                max(0, each.min_sub_groups),
                _tier_limit(each.network_topology),
            )
            for each in spec.sub_group_policy
        ),
        # Evicting single pods would leave subgroups in part.
        evicts_whole=any(each.sub_group_size > 1 for each in spec.sub_group_policy),
        follows_pods=automatic or owner.kind == "ReplicaSet",
    )


def _tier_limit(topology: NetworkTopology | None) -> TierLimit | None:
    if topology is None:
        return None
    return TierLimit(topology.mode != "soft", topology.highest_tier_allowed, topology.highest_tier_name)


def _native(common: PodGroup, found: NativePodGroup) -> PodGroup:
    spec = found.spec
    gang, mode = spec.scheduling_policy.gang, spec.disruption_mode
    keys = ",".join(each.key for each in spec.scheduling_constraints.topology)
    return replace(
        common,
        min_member=gang.min_count if gang else 1,
        topology=keys or common.topology,
        topology_preferred=common.topology_preferred and not keys,
        evicts_whole=mode == "PodGroup" or (isinstance(mode, dict) and "all" in mode),
        may_preempt=spec.preemption_policy != "Never",
        problem="a CompositePodGroup is not supported" if spec.parent_composite_pod_group_name else "",
    )


def _kai(common: PodGroup, found: KaiPodGroup) -> PodGroup:
    spec = found.spec
    levels = (spec, *spec.sub_groups)
    least = max(spec.min_member, sum(each.min_member for each in spec.sub_groups))
    problem = ""
    if any(each.topology_constraint.required_topology_level for each in levels):
        problem = f"KAI's requiredTopologyLevel is not supported; use the annotation {TOPOLOGY}"
    elif any(each.min_sub_group for each in levels):
        problem = "KAI's minSubGroup is not supported"
    return replace(
        common,
        min_member=least,
        queue=spec.queue or common.queue,
        preemptable=common.preemptable and spec.preemptibility != "non-preemptible",
        problem=problem,
    )
