"""Never evicts the pods that keep a cluster or a node running."""

from collections.abc import Mapping, Sequence
from typing import Any

from streams.model import TaskInfo
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section

_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    return Hooks(preemptable=_ordinary, reclaimable=_ordinary)


def _ordinary(task: TaskInfo, candidates: Sequence[TaskInfo]) -> list[TaskInfo]:
    return [
        each
        for each in candidates
        if each.namespace != "kube-system"
        and each.shape.spec.priority_class_name not in _CRITICAL_CLASSES
        and each.owner_kind not in ("DaemonSet", "Node")
    ]
