"""Applies the watch events of every kind of object but pods."""

from collections import Counter
from collections.abc import Iterable

from streams.engine.context import Context
from streams.engine.handlers.job_spec import PRIORITY_CLASS
from streams.engine.handlers.jobs import JobHandler
from streams.engine.handlers.maintenance_events import announce_maintenance
from streams.engine.handlers.pods import PodHandler
from streams.engine.handlers.released_claims import ReleasedClaims
from streams.engine.store import StoredObject, read_memo
from streams.kube.controls import BUMPS_NAMESPACE
from streams.kube.identity import gang_key
from streams.kube.kinds import Kind
from streams.kube.kubeflow import read_training_job
from streams.kube.pod_groups import group_key, read_pod_group
from streams.kube.queues import QueueDefinitions
from streams.kube.readers import creation_time, read_quota, update_node
from streams.kube.requests import effective_request
from streams.kube.workloads.hyper_nodes import HYPER_NODE, TIER_LABEL, HyperNodeTree, check_patterns
from streams.kube.workloads.table import BY_NAME
from streams.kubetypes.controllers import LeaderWorkerSet
from streams.kubetypes.devices import ResourceClaim, ResourceSlice, TopologyConfigMap
from streams.kubetypes.groups import HyperNode, KaiPodGroup, NativePodGroup
from streams.kubetypes.kubeflow import KubeflowJob
from streams.kubetypes.meta import KubeObject
from streams.kubetypes.node import Node
from streams.kubetypes.policy import PodGroupObject, Queue, ResourceQuota
from streams.ledger.nodes import NodeMemo
from streams.model import NamespaceCollection, NodeInfo
from streams.model.task import PENDING

_DEVICE_OBJECTS = (TopologyConfigMap, ResourceSlice, ResourceClaim)


class ObjectHandler:
    def __init__(self, context: Context, jobs: JobHandler, pods: PodHandler) -> None:
        self._context = context
        self._cluster = context.cluster
        self._jobs = jobs
        self._pods = pods
        self.released_claims = ReleasedClaims(context, pods)
        self._queues = QueueDefinitions(context.settings.scheduling, self._cluster.queues)

    def put(self, kind: Kind, stored: StoredObject, found: KubeObject, manifest: bytes) -> None:
        """Apply an object. Raises InvalidInputError, before changing anything, if it cannot be read."""
        metadata = found.metadata
        named, key = self._cluster.objects[kind.name], (metadata.namespace, metadata.name)
        created, same_name = creation_time(metadata), named.get(key)
        if (
            same_name
            and same_name.metadata.uid != metadata.uid
            and creation_time(same_name.metadata) > created
        ):
            return
        match found:
            case Node():
                self._put_node(stored, found, manifest)
                if manifest != stored.manifest:
                    before = same_name.metadata.annotations if same_name else {}
                    announce_maintenance(self._context, metadata.name, before, metadata.annotations)
            case PodGroupObject() | NativePodGroup() | KaiPodGroup():
                group, job_key = read_pod_group(kind, found), group_key(kind, found)
                pod_uids = self._pods_to_reattribute(job_key)
                job = self._cluster.jobs.get(job_key)
                if job and group.sub_groups != (job.pod_group.sub_groups if job.pod_group else ()):
                    pod_uids = list(job.tasks)
                self._jobs.set_group(job_key, metadata, group)
                self._pods.resync(pod_uids)
            case KubeflowJob():
                training = read_training_job(kind.kind, found, self._context.gpus)
                pod_uids = self._pods_to_reattribute(gang_key(*key))
                self._jobs.set_training(metadata, kind.kind, training)
                self._pods.resync(pod_uids)
            case ResourceClaim() if isinstance(same_name, ResourceClaim):
                self.released_claims.claim_changed(same_name, found)
            case HyperNode():
                check_patterns(found)
            case LeaderWorkerSet():
                # Refused here, since its jobs read the template later.
                effective_request(found.spec.leader_worker_template.worker_template.spec)
            case Queue():
                self._queues.put(kind.name, found)
            case ResourceQuota():
                quota = read_quota(found)
                name = metadata.namespace
                self._cluster.namespaces.setdefault(name, NamespaceCollection(name)).update(quota)
        named[key] = found
        self._update_dependents(kind, found, deleted=False)

    def delete(self, kind: Kind, found: KubeObject, moment: int) -> None:
        """Remove an object, unless another with the same name but a different UID has replaced it."""
        metadata = found.metadata
        named, key = self._cluster.objects[kind.name], (metadata.namespace, metadata.name)
        if key not in named or named[key].metadata.uid != metadata.uid:
            return
        match found := named.pop(key):
            case Node():
                self._delete_node(self._cluster.nodes[metadata.name], moment)
            case PodGroupObject() | NativePodGroup() | KaiPodGroup():
                self._jobs.unset_group(group_key(kind, found), metadata)
            case KubeflowJob():
                self._jobs.unset_training(metadata)
            case ResourceClaim():
                self.released_claims.claim_changed(found, None)
            case Queue():
                self._queues.delete(metadata.name)
            case ResourceQuota():
                self._cluster.namespaces[metadata.namespace].delete(read_quota(found))
        self._update_dependents(kind, found, deleted=True)

    def _update_dependents(self, kind: Kind, found: KubeObject, *, deleted: bool) -> None:
        """Update what depends on an object that has changed."""
        cluster, context = self._cluster, self._context
        if kind.name == "Namespace" and not deleted:
            self._pods.namespace_added(found.metadata.name)
            if found.metadata.name == BUMPS_NAMESPACE:
                self._jobs.set_bumps(found.metadata.annotations)
        elif kind.name == PRIORITY_CLASS:
            self._jobs.resolve_all()
        elif kind.name in BY_NAME:
            for job in self._jobs.controller_changed(kind.name, found, deleted=deleted):
                self._pods.resync(uid for uid, task in job.tasks.items() if task.node_name)
        elif kind.name == HYPER_NODE:
            self._hyper_nodes_changed()
        elif isinstance(found, ResourceQuota):
            self._quota_changed(found)
        elif isinstance(found, _DEVICE_OBJECTS):
            node_names, pod_uids = context.gpus.observe(found, deleted=deleted)
            for name in sorted(node_names):
                node = cluster.nodes[name].node if name in cluster.nodes else None
                if node:
                    stored = context.store.by_kind["Node"][node.metadata.uid]
                    self._put_node(stored, node, stored.manifest)
                    context.store.changed[stored] = None
            self._pods.resync(sorted(pod_uids))
        if context.scheduler:
            context.scheduler.object_changed(kind, found)

    def _quota_changed(self, found: ResourceQuota) -> None:
        cluster, name = self._cluster, found.metadata.namespace
        cluster.namespace_info[name] = cluster.namespaces[name].snapshot()
        if not cluster.namespaces[name].quotas:
            del cluster.namespaces[name], cluster.namespace_info[name]
        if found.spec.scopes or found.spec.scope_selector:
            for state in self._jobs.states.values():
                if state.job.priority_class and state.job.namespace == name:
                    self._jobs.resolve_spec(state)

    def _pods_to_reattribute(self, job_key: str) -> Iterable[str]:
        """Return the bound pods that were charged before their PodGroup or Kubeflow object was seen."""
        job = self._cluster.jobs.get(job_key)
        return [uid for uid, task in job.tasks.items() if task.node_name] if job and job.blocker else ()

    def _hyper_nodes_changed(self) -> None:
        objects = self._cluster.objects[HYPER_NODE].values()
        self._jobs.resolver.hyper_nodes = HyperNodeTree(
            each for each in objects if isinstance(each, HyperNode)
        )
        for node in self._cluster.nodes.values():
            if node.node and self._label_tiers(node.node):
                self._node_changed(node)
        for state in list(self._jobs.states.values()):
            group = state.job.pod_group
            if group and (group.tier_limit or group.sub_groups):
                self._jobs.resolve_spec(state)
                if group.sub_groups:
                    self._pods.resync(task.uid for task in state.job.tasks_in(PENDING))

    def _label_tiers(self, found: Node) -> bool:
        """Give our copy of a Node the labels of the HyperNodes above it. Return whether they changed."""
        metadata = found.metadata
        labels = {key: value for key, value in metadata.labels.items() if not key.startswith(TIER_LABEL)}
        labels |= self._jobs.resolver.hyper_nodes.node_labels(metadata.name, labels)
        changed, metadata.labels = labels != metadata.labels, labels
        return changed

    def _put_node(self, stored: StoredObject, found: Node, manifest: bytes) -> None:
        context, name = self._context, found.metadata.name
        node = self._cluster.nodes.get(name) or NodeInfo(name)
        self._label_tiers(found)
        history, now, memo = context.node_history, self._cluster.now, read_memo(stored, NodeMemo)
        held: Counter[str] = Counter()
        for task in node.tasks.values():
            held.update(dict(task.shape.gpu.units))
        before = history.layouts[name].summary if name in history.layouts else None
        self._cluster.nodes[name] = update_node(
            node, found, lambda valid: history.read_gpus(valid, memo, held, now)
        )
        reread = history.layouts[name].summary != before
        stored.memo = history.observe(node, manifest, creation_time(found.metadata), now, reread=reread)
        self._node_changed(node)
        self._pods.node_added(name)
        self._pods.node_changed(node)
        if reread:
            self._pods.resync(node.tasks)
            self._pods.recounts.correct_ended(name)

    def _delete_node(self, node: NodeInfo, moment: int) -> None:
        node.set_node(None)
        self._context.node_history.remove(node.name, moment)
        self._pods.recounts.node_deleted(node.name)
        self._node_changed(node)
        if not node.tasks:
            del self._cluster.nodes[node.name]

    def _node_changed(self, node: NodeInfo) -> None:
        self._cluster.changed_nodes[node.name] = None
        self._cluster.update_capacity(node)
        if self._context.scheduler:
            self._context.scheduler.node_changed(node)
