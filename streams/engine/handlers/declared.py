"""What a run's pods declare about their job."""

import msgspec

from streams.kube.identity import (
    GANG,
    GANG_SIZE,
    MIX_MODELS,
    TOPOLOGY,
    TOPOLOGY_MODE,
    Membership,
    kueue_pod_group,
    named_queue,
    whole_number,
)
from streams.kube.workloads.table import KUEUE, LWS, is_leader
from streams.kubetypes.meta import Metadata
from streams.kubetypes.pod import PodSpec


class PodDeclaredSpec(msgspec.Struct, gc=False):
    """The first value wins; of sizes and priorities, the largest."""

    queue: str = ""
    """Applies where no PodGroup or Kubeflow object names a queue."""
    priority: int | None = None
    priority_class: str = ""
    gang_size: int = 0
    lacks_size: bool = False
    own_size: int = 0
    """The size that a LeaderWorkerSet or Kueue has written on the pods."""
    workers_follow: bool = False
    """A LeaderWorkerSet's workers are made only once their leader is bound."""
    group: str = ""
    awaits_group: bool = False
    controller: tuple[str, str] | None = None
    native_group: str = ""
    roles: frozenset[str] = frozenset()
    has_leader: bool = False
    owning_pod: str = ""
    """The UID of a pod that owns others of the job."""
    kueue_queue: str = ""
    kueue_workload: str = ""
    topology: str = ""
    topology_preferred: bool = False
    mixes_models: bool = False

    def merge(self, metadata: Metadata, spec: PodSpec, member: Membership, *, edited: bool) -> None:
        """Add what one pod declares. An `edited` pod's queue, size and topology replace earlier ones."""
        annotations = metadata.annotations
        if edited:
            self.queue, self.topology, self.kueue_queue = "", "", ""
            self.gang_size = 0 if GANG_SIZE in annotations else self.gang_size
        self.queue = self.queue or named_queue(metadata)
        self.priority_class = self.priority_class or spec.priority_class_name
        if spec.priority is not None and (self.priority is None or spec.priority > self.priority):
            self.priority = spec.priority
        self.group = self.group or member.group
        self.awaits_group |= member.awaits_group
        self.controller = self.controller or member.controller
        if spec.workload_ref:
            self.native_group = spec.workload_ref.pod_group
        if member.role and member.role not in self.roles:
            self.roles |= {member.role}
            self.has_leader |= is_leader(member.role, metadata.labels)
        if member.owner_kind == "Pod":
            self.owning_pod = member.owner_uid
        if GANG in annotations or GANG_SIZE in annotations:
            self.gang_size = max(self.gang_size, whole_number(annotations.get(GANG_SIZE, "")))
            self.lacks_size = not self.gang_size
        self.mixes_models |= annotations.get(MIX_MODELS) == "true"
        if TOPOLOGY in annotations and not self.topology:
            self.topology = annotations[TOPOLOGY]
            self.topology_preferred = annotations.get(TOPOLOGY_MODE) == "preferred"
        if metadata.labels or annotations:
            self._merge_controllers_marks(metadata)

    def _merge_controllers_marks(self, metadata: Metadata) -> None:
        labels, annotations = metadata.labels, metadata.annotations
        size = annotations.get(f"{LWS}size")
        # Kueue's fast admission is for groups whose pods are made one after another, as a StatefulSet's are.
        if not size and f"{KUEUE}pod-group-fast-admission" not in annotations:
            size = annotations.get(f"{KUEUE}pod-group-total-count")
        if size:
            self.own_size = max(self.own_size, whole_number(size))
        self.workers_follow |= f"{LWS}exclusive-topology" in annotations
        self.kueue_queue = (
            labels.get(f"{KUEUE}cluster-queue-name")
            or self.kueue_queue
            or labels.get(f"{KUEUE}local-queue-name")
            or labels.get(f"{KUEUE}queue-name", "")
        )
        self.kueue_workload = (
            self.kueue_workload
            or annotations.get(f"{KUEUE}workload")
            or labels.get(f"{KUEUE}prebuilt-workload-name")
            or kueue_pod_group(metadata)
        )
