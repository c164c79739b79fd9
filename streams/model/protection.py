"""The pods that are never evicted, whoever would gain."""

from streams.model.job import JobInfo
from streams.model.task import TaskInfo

_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")


def is_critical(task: TaskInfo) -> bool:
    """Whether a pod keeps a cluster or a node running."""
    return (
        task.namespace == "kube-system"
        or task.shape.spec.priority_class_name in _CRITICAL_CLASSES
        or task.owner_kind in ("DaemonSet", "Node")
    )


def has_opted_out(task: TaskInfo, job: JobInfo) -> bool:
    """Whether a pod, its PodGroup or its kind of workload rules out eviction."""
    return not (
        task.shape.preemptable and job.evictable and (job.pod_group is None or job.pod_group.preemptable)
    )


def was_bumped(task: TaskInfo, job: JobInfo) -> bool:
    """Whether a pod went first by a bump. The jobs that it passed would otherwise evict it at once."""
    controls = job.run.controls
    return bool(controls and controls.bumped and not 0 < controls.bump_used < task.created)


def is_protected(task: TaskInfo, job: JobInfo) -> bool:
    """Whether a pod holds its room for good. A critical pod without GPUs is taken to be part of the node."""
    return has_opted_out(task, job) or (bool(task.shape.gpu.dialect) and is_critical(task))
