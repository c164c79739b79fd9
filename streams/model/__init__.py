"""The scheduler's picture of a cluster, under Volcano's names."""

from streams.model.cluster import ClusterInfo
from streams.model.fit_errors import FitError, FitErrors, merge_errors
from streams.model.job import JobInfo, job_terminated
from streams.model.namespace import NamespaceCollection, NamespaceInfo, Quota
from streams.model.node import NodeInfo, NodePhase, NodeState
from streams.model.pod_group import PodGroup, PodGroupPhase
from streams.model.queue import QueueInfo
from streams.model.resource import Resource
from streams.model.task import Shape, TaskInfo, TaskStatus, allocated_status

__all__ = [
    "ClusterInfo",
    "FitError",
    "FitErrors",
    "JobInfo",
    "NamespaceCollection",
    "NamespaceInfo",
    "NodeInfo",
    "NodePhase",
    "NodeState",
    "PodGroup",
    "PodGroupPhase",
    "QueueInfo",
    "Quota",
    "Resource",
    "Shape",
    "TaskInfo",
    "TaskStatus",
    "allocated_status",
    "job_terminated",
    "merge_errors",
]
