"""Works out a job's queue, priority, minimum and topology from its pods and the objects that declare it."""

import msgspec

from streams.engine.store import Cursor
from streams.kube.identity import GANG, GANG_SIZE, TOPOLOGY, TOPOLOGY_MODE, Membership, named_queue
from streams.kube.kinds import KINDS
from streams.kube.kubeflow import TrainingJob
from streams.kube.limits import topology_keys
from streams.kubetypes.meta import Metadata
from streams.kubetypes.pod import PodSpec
from streams.kubetypes.policy import PriorityClass
from streams.model import ClusterInfo, JobInfo
from streams.model.job import DEFAULT_QUEUE
from streams.scheduler.framework.reasons import Reason
from streams.settings.scheduling import SchedulingSettings

PRIORITY_CLASS = "PriorityClass.scheduling.k8s.io"


class PodDeclaredSpec(msgspec.Struct, gc=False):
    """What a run's pods declare about their job. The first value wins; of sizes and priorities, the largest."""

    queue: str = ""
    """Applies where no PodGroup or Kubeflow object names a queue."""
    priority: int | None = None
    priority_class: str = ""
    gang_size: int = 0
    lacks_size: bool = False
    needs_group: bool = False
    kubeflow_kind: str = ""
    topology: str = ""
    topology_preferred: bool = False

    def merge(self, metadata: Metadata, spec: PodSpec, member: Membership, *, edited: bool) -> None:
        """Add what one pod declares. An `edited` pod's queue, size and topology replace earlier ones."""
        annotations = metadata.annotations
        if edited:
            self.queue, self.topology = "", ""
            self.gang_size = 0 if GANG_SIZE in annotations else self.gang_size
        self.queue = self.queue or named_queue(metadata)
        self.priority_class = self.priority_class or spec.priority_class_name
        if spec.priority is not None and (self.priority is None or spec.priority > self.priority):
            self.priority = spec.priority
        self.needs_group |= member.needs_group
        if member.kubeflow:
            self.kubeflow_kind = f"{member.workload_kind}.kubeflow.org"
        if GANG in annotations or GANG_SIZE in annotations:
            size = annotations.get(GANG_SIZE, "").strip()
            self.gang_size = max(self.gang_size, int(size) if size.isdecimal() and len(size) < 8 else 0)
            self.lacks_size = not self.gang_size
        if TOPOLOGY in annotations and not self.topology:
            self.topology = annotations[TOPOLOGY]
            self.topology_preferred = annotations.get(TOPOLOGY_MODE) == "preferred"


class JobSpecResolver:
    """Sets a job's spec. A PodGroup outranks a Kubeflow object, which outranks the pods."""

    def __init__(self, cluster: ClusterInfo, settings: SchedulingSettings, cursor: Cursor) -> None:
        self._cluster = cluster
        self._namespaces = settings.namespaces
        self._cursor = cursor

    def resolve(self, job: JobInfo, declared: PodDeclaredSpec, training: TrainingJob | None) -> None:
        """Set the job's minimum, blocker, topology, queue and priority."""
        group = job.pod_group
        job.min_available = group.min_member if group else declared.gang_size
        if training and (training.late_members or not job.min_available):
            job.min_available = min(job.min_available or training.min_members, training.min_members)
            job.min_by_role = {}
        job.min_available = max(1, job.min_available)
        job.blocker = self._obstacle(job, declared, training)
        source = group if group and group.topology else declared
        if source.topology or job.topology:
            job.topology = topology_keys(source.topology)
            job.topology_preferred = source.topology_preferred
        queue = self._queue(job, declared, training)
        priority, job.may_preempt = self._priority(job, declared, training)
        if queue != job.queue or priority != job.priority:
            self._cluster.move_job(job, queue, priority)

    def _queue(self, job: JobInfo, declared: PodDeclaredSpec, training: TrainingJob | None) -> str:
        # The CRDs fill in `default`, so there it cannot be told from naming no queue at all.
        for source in (job.pod_group, training):
            if source and source.queue not in ("", DEFAULT_QUEUE):
                return source.queue
        if job.blocker and job.queue != DEFAULT_QUEUE:
            # Operators delete a group as its job ends. The pods stay in the queue that they ran in.
            return job.queue
        mapping = self._namespaces.get(job.namespace)
        return declared.queue or (mapping and mapping.default_queue) or DEFAULT_QUEUE

    def _priority(
        self, job: JobInfo, declared: PodDeclaredSpec, training: TrainingJob | None
    ) -> tuple[int, bool]:
        """Return the job's priority and whether it may preempt.

        The API server copies both from the PriorityClass into pods, but not into PodGroups.
        """
        classes = self._cluster.objects[PRIORITY_CLASS]
        name = (job.pod_group and job.pod_group.priority_class_name) or (training and training.priority_class)
        job.priority_class = name or ""
        quotas = self._cluster.namespaces.get(job.namespace) if name else None
        if quotas and any(quota.forbids(job.priority_class) for quota in quotas.quotas.values()):
            name = ""
        found = classes.get(("", name)) if name else None
        if found is None:
            if declared.priority is not None:
                return declared.priority, True
            found = classes.get(("", declared.priority_class))
        if isinstance(found, PriorityClass):
            return found.value, found.preemption_policy != "Never"
        defaults = [
            each.value for each in classes.values() if isinstance(each, PriorityClass) and each.global_default
        ]
        return min(defaults, default=0), True

    def _obstacle(
        self, job: JobInfo, declared: PodDeclaredSpec, training: TrainingJob | None
    ) -> tuple[str, str] | None:
        """Return the reason and message if what declares the job is missing or not understood."""
        if job.pod_group:
            return (Reason.UNSUPPORTED, job.pod_group.problem) if job.pod_group.problem else None
        if declared.needs_group:
            return Reason.POD_GROUP_NOT_FOUND, f"the PodGroup {job.namespace}/{job.name} does not exist"
        if training or declared.gang_size:
            return None
        if declared.lacks_size:
            return Reason.UNSUPPORTED, f"the annotation {GANG_SIZE} must be a whole number above 0"
        if declared.kubeflow_kind in self._cursor.watched:
            kind = KINDS[declared.kubeflow_kind].kind
            return Reason.POD_GROUP_NOT_FOUND, f"the {kind} {job.namespace}/{job.name} does not exist"
        return None
