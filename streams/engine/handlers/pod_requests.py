"""Describes what a job's pods ask for, so that a simulation can ask for it again."""

from itertools import islice

from streams.messages.events import PodRequest, PodRules
from streams.model import JobInfo, Shape, TaskInfo
from streams.model.protection import is_protected
from streams.model.resource import CARD, GPUS

_MOST_KINDS = 16


def describe_requests(job: JobInfo) -> list[PodRequest]:
    """Return an entry for each role and template among the job's pods with GPUs."""
    alike: dict[tuple[str, Shape], list[TaskInfo]] = {}
    for task in job.tasks.values():
        if task.shape.gpu.dialect:
            alike.setdefault((task.role, task.shape.base or task.shape), []).append(task)
    return [_describe(job, tasks[0], len(tasks)) for tasks in islice(alike.values(), _MOST_KINDS)]


def _describe(job: JobInfo, task: TaskInfo, pods: int) -> PodRequest:
    shape, spec = task.shape, task.shape.spec
    affinity = spec.affinity.node_affinity if spec.affinity else None
    rules = PodRules(
        spec.node_selector,
        affinity.required if affinity else None,
        spec.tolerations,
        job.topology,
        job.topology_preferred,
        job.mixes_models,
        preemptable=not is_protected(task, job),
        may_preempt=job.may_preempt and spec.preemption_policy != "Never",
        movable=shape.movable,
    )
    return PodRequest(
        pods,
        task.role,
        task.resreq.get(GPUS) / CARD,
        shape.gpu.as_written,
        shape.request.milli_cpu,
        shape.request.memory,
        rules,
        shape.time_limit,
    )
