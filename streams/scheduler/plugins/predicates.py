"""Kubernetes' hard filters. Resources and the pod count are checked by the scheduler itself."""

from collections.abc import Mapping
from typing import Any

from streams.kube.kinds import Kind
from streams.kube.selectors import matches_node_affinity, tolerates, untolerated_taint
from streams.kubetypes.meta import KubeObject
from streams.kubetypes.node import Taint
from streams.model import NodeInfo, Shape, TaskInfo
from streams.model.gpu_models import matching_models
from streams.scheduler.filters.index.labels import NodeLabels
from streams.scheduler.filters.index.pods import PodIndex
from streams.scheduler.filters.pod_affinity import PodAffinity
from streams.scheduler.filters.ports import HostPorts, host_ports
from streams.scheduler.filters.spread import Layouts, TopologySpread
from streams.scheduler.filters.volume.binding import Volumes
from streams.scheduler.filters.volume.capacity import StorageCapacity
from streams.scheduler.filters.volume.claims import VolumeClaims
from streams.scheduler.filters.volume.limits import AttachLimits
from streams.scheduler.framework.hooks import Hooks, NodeRuleFn
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_NO_MODEL = "node(s) had no known GPU model"


def node_rule(pool: Mapping[str, str]) -> NodeRuleFn:
    own_pool = pool.items()

    def rule(shape: Shape, node: NodeInfo) -> str:
        """Return why a node is ruled out. Selectors come first, so that unwanted nodes get no other cause."""
        assert node.node
        spec, labels = shape.spec, node.labels
        if not own_pool <= labels.items():
            return "node(s) were outside the scheduler's pool"
        if not matches_node_affinity(spec, node.name, labels):
            return "node(s) didn't match Pod's node affinity/selector"
        if shape.gpu_models and not any(
            matching_models(each, [node.gpus.model]) for each in shape.gpu_models
        ):
            return f"node(s) had the GPU model {node.gpus.model}" if node.gpus.model else _NO_MODEL
        if node.node.spec.unschedulable and not tolerates(spec.tolerations, _CORDON):
            return "node(s) were unschedulable"
        if node.under_maintenance and not tolerates(spec.tolerations, _CORDON):
            return f"node(s) were under maintenance {node.maintenance}"
        if not node.ready:
            return "node(s) were not ready"
        if any(each not in node.node.status.declared_features for each in shape.node_features):
            return "node(s) didn't declare the features that the pod needs"
        taint = untolerated_taint(spec.tolerations, node.node.spec.taints)
        return f"node(s) had untolerated taint {taint.key}" if taint else ""

    return rule


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    cluster, table, fits = session.cluster, session.table, session.fits
    node_labels, pod_index = NodeLabels(table), PodIndex(cluster, table)
    claims = VolumeClaims(cluster, table, session.wakeups)
    capacity, limits = StorageCapacity(cluster, table, node_labels), AttachLimits(cluster, table, claims)
    volumes = Volumes(fits, node_labels, claims, capacity)
    affinity = PodAffinity(fits, node_labels, pod_index)
    layouts = Layouts(table, node_labels, session.settings.node_selector, hard=True)
    spread = TopologySpread(cluster, table, layouts, pod_index)

    def object_changed(kind: Kind, found: KubeObject) -> None:
        for each in (pod_index, claims, capacity, limits):
            each.object_changed(kind, found)

    def is_indifferent(task: TaskInfo) -> bool:
        spec = task.shape.spec
        has_rules = spec.volumes or spec.topology_spread_constraints or host_ports(spec)
        return not has_rules and affinity.is_indifferent(task)

    return Hooks(
        node_rule=node_rule(session.settings.node_selector),
        filters=(HostPorts(fits), volumes, limits, spread, affinity),
        most_admitted=lambda *asked: min(spread.most_admitted(*asked), affinity.most_admitted(*asked)),
        indifferent=is_indifferent,
        conflicts=affinity.conflicts,
        volumes_to_provision=volumes.to_provision,
        object_changed=object_changed,
    )
