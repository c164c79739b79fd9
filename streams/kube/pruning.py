"""Cuts an object down to the fields in use, so that secrets and noise never reach a topic."""

from collections.abc import Iterable
from typing import Any

import msgspec

from streams.errors import InvalidInputError
from streams.kube.gpu import GPU_ANNOTATION_PREFIXES, GpuCatalog
from streams.kube.kinds import Kind
from streams.kube.limits import OVER_LIMIT, exceeded_limit, without_rules
from streams.kube.newer_fields import CLAIM_SPEC, unknown_fields
from streams.kube.shrinking import drop_details, fold_containers
from streams.kube.workloads.table import ANNOTATION_PREFIXES
from streams.kubetypes.controllers import JobSet, JobTemplate, LeaderWorkerSet
from streams.kubetypes.devices import ResourceClaim, TopologyConfigMap
from streams.kubetypes.kubeflow import KubeflowJob, PodTemplate
from streams.kubetypes.meta import Condition, KubeObject
from streams.kubetypes.node import Node
from streams.kubetypes.pod import Pod, Volume
from streams.settings import Settings

MAX_OBJECT_BYTES = 256 * 1024

_NOT_TEXT = "it holds bytes that are not text"
_ANNOTATION_PREFIXES = (
    "slotstream/",
    "scheduling.k8s.io/group-name",
    "scheduling.volcano.sh/",
    "volcano.sh/",
    "karpenter.sh/do-not-disrupt",
    "volume.kubernetes.io/selected-node",
    "pv.kubernetes.io/bind-completed",
    *ANNOTATION_PREFIXES,
    *GPU_ANNOTATION_PREFIXES,
)
# A false PodScheduled is the scheduler's own write, and would only echo.
_POD_CONDITIONS = {("PodScheduled", "True"), ("PodResizePending", "True"), ("DisruptionTarget", "True")}
# These date a pod's end. Before that they would only add events.
_ENDED_POD_CONDITIONS = {*_POD_CONDITIONS, ("Ready", "False"), ("PodReadyToStartContainers", "False")}


class Pruner:
    def __init__(self, settings: Settings) -> None:
        accounting = settings.accounting
        self._configured_keys = frozenset((*accounting.user_keys, *accounting.inherited_keys))
        self._gpus = GpuCatalog(settings.gpus)

    def prune(self, kind: Kind, manifest: Any) -> bytes:
        """Return the pruned object as JSON, without `apiVersion` and `kind`. Equal bytes mean no change."""
        found = self.read(kind, manifest)
        try:
            pruned = msgspec.json.encode(found)
        except UnicodeError:
            raise InvalidInputError(f"invalid {kind.kind}: {_NOT_TEXT}") from None
        if (
            len(pruned) > MAX_OBJECT_BYTES
            and isinstance(found, Pod)
            and (excess := exceeded_limit(found.spec))
        ):
            found.spec, found.metadata.annotations[OVER_LIMIT] = without_rules(found.spec), excess
            pruned = msgspec.json.encode(found)
        if len(pruned) > MAX_OBJECT_BYTES and isinstance(found, Pod) and found.spec.node_name:
            pruned = self._shrink(found)
        if len(pruned) > MAX_OBJECT_BYTES:
            raise InvalidInputError(f"the {kind.kind} exceeds {MAX_OBJECT_BYTES // 1024} KiB once pruned")
        return pruned

    def read(self, kind: Kind, manifest: Any) -> KubeObject:
        """Return the fields in use, typed. Raises InvalidInputError naming the field at fault."""
        try:
            found = _convert(manifest, kind.fields)
        except UnicodeError:
            raise InvalidInputError(f"invalid {kind.kind}: {_NOT_TEXT}") from None
        except (msgspec.ValidationError, RecursionError) as error:
            raise InvalidInputError(f"invalid {kind.kind}: {error}") from None
        metadata = found.metadata
        metadata.namespace = (metadata.namespace or "default") if kind.namespaced else ""
        # Files written by hand have no UIDs.
        metadata.uid = (
            metadata.uid or f"{metadata.namespace}/{metadata.name}/{metadata.creation_timestamp or ''}"
        )
        # Device plugins rewrite their handshake twice a minute.
        metadata.annotations = {
            key: value
            for key, value in metadata.annotations.items()
            if (key.startswith(_ANNOTATION_PREFIXES) and "handshake" not in key)
            or key in self._configured_keys
        }
        if isinstance(found, Pod):
            _trim_pod(found)
            found.spec.unknown_fields = unknown_fields(manifest["spec"]) or found.spec.unknown_fields
        elif isinstance(found, ResourceClaim):
            spec = found.spec
            spec.unknown_fields = unknown_fields(manifest.get("spec"), CLAIM_SPEC) or spec.unknown_fields
        elif isinstance(found, KubeflowJob):
            _trim_templates(replicas.template for replicas in found.spec.replica_specs.values())
        elif isinstance(found, JobSet):
            _trim_templates(job.template for job in found.spec.replicated_jobs)
        elif isinstance(found, LeaderWorkerSet):
            _trim_templates([found.spec.leader_worker_template.worker_template])
        elif isinstance(found, Node):
            found.status.conditions = [each for each in found.status.conditions if each.type == "Ready"]
        elif isinstance(found, TopologyConfigMap):
            label, _, value = kind.label_selector.partition("=")
            if metadata.labels.get(label) != value:
                found.data = {}
        return found

    def _shrink(self, pod: Pod) -> bytes:
        drop_details(pod, lambda key: key.startswith(_ANNOTATION_PREFIXES) or key in self._configured_keys)
        if len(msgspec.json.encode(pod)) > MAX_OBJECT_BYTES and pod.spec.containers:
            fold_containers(pod, self._gpus)
        return msgspec.json.encode(pod)


def _convert(manifest: Any, fields: type[KubeObject]) -> KubeObject:
    try:
        return msgspec.convert(manifest, fields)
    except msgspec.ValidationError:
        # To Kubernetes a null is an absent field. They are rare, so only a failure pays for the walk.
        return msgspec.convert(_without_nulls(manifest), fields)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _trim_templates(templates: Iterable[PodTemplate | JobTemplate]) -> None:
    """Drop other tools' annotations from the templates, since they may hold secrets."""
    in_use = ("slotstream/", *ANNOTATION_PREFIXES, *GPU_ANNOTATION_PREFIXES)
    for metadata in (template.metadata for template in templates):
        metadata.annotations = {k: v for k, v in metadata.annotations.items() if k.startswith(in_use)}


def _trim_pod(pod: Pod) -> None:
    spec, status = pod.spec, pod.status
    kept = _ENDED_POD_CONDITIONS if status.phase in ("Succeeded", "Failed") else _POD_CONDITIONS
    unready = any(each.type == "Ready" and each.status != "True" for each in status.conditions)
    status.conditions = [each for each in status.conditions if (each.type, each.status) in kept]
    if unready and status.phase == "Running":
        # A disruption budget may let an unready pod go. Its time and reason would only add events.
        status.conditions.append(Condition("Ready", "False"))
    for each in status.container_statuses + status.init_container_statuses:
        if each.resources:
            each.resources.limits = {}
        if each.last_state and not each.last_state.terminated:
            each.last_state = None
    spec.volumes = [volume for volume in spec.volumes if volume != Volume(volume.name)]
    if not spec.host_network:
        for container in (*spec.containers, *spec.init_containers):
            container.ports = [port for port in container.ports if port.host_port]
