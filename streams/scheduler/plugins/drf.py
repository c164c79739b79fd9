"""Dominant resource fairness: the namespace, then the job, with the smallest share goes first."""

from collections.abc import Mapping
from typing import Any

from streams.model import JobInfo, NamespaceInfo, Resource, TaskInfo
from streams.model.resource import dominant_share
from streams.model.task import RELEASING
from streams.scheduler.framework.hooks import ByKey, Hooks
from streams.scheduler.framework.session import Session, read_arguments
from streams.settings.section import Section


class _NamespaceUse:
    def __init__(self) -> None:
        self.held: dict[str, Resource] = {}

    def added(self, task: TaskInfo, job: JobInfo) -> None:
        if task.node_name and task.managed and task.status is not RELEASING:
            held = self.held.get(task.namespace) or self.held.setdefault(task.namespace, Resource())
            held.add(task.resreq)

    def removed(self, task: TaskInfo, job: JobInfo) -> None:
        if task.node_name and task.managed and task.status is not RELEASING:
            held = self.held.get(task.namespace)
            if held and held.sub(task.resreq).is_empty():
                del self.held[task.namespace]


def plugin(session: Session, arguments: Mapping[str, Any]) -> Hooks:
    read_arguments(arguments, Section)
    capacity, use = session.cluster.capacity, _NamespaceUse()
    session.cluster.sums.append(use)

    def weighted_share(namespace: NamespaceInfo) -> float:
        held = use.held.get(namespace.name)
        return dominant_share(held, capacity) / namespace.weight if held else 0

    return Hooks(
        namespace_order=ByKey(weighted_share),
        job_order=ByKey[JobInfo](
            lambda job: dominant_share(job.allocated, capacity), keeps_arrival_order=True
        ),
    )
