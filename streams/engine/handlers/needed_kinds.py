"""Which kinds of object declare a job, so that it must wait while one of them cannot be read."""

from collections.abc import Iterator

from streams.engine.handlers.job_state import JobState
from streams.kube.kinds import KINDS
from streams.kube.workloads import table
from streams.kube.workloads.hyper_nodes import HYPER_NODE
from streams.kubetypes.meta import KubeObject
from streams.kubetypes.policy import PodGroupObject, PriorityClass

_SHARING_GANG_KEYS = [name for name, kind in KINDS.items() if kind.fields is PodGroupObject]
_PRIORITY_CLASSES = [name for name, kind in KINDS.items() if kind.fields is PriorityClass]


def needed_kinds(
    state: JobState, found: KubeObject | None, top_row: table.WorkloadKind | None, top: KubeObject | None
) -> Iterator[str]:
    """Yield the names of those kinds. `found` is the job's controller and `top` its topmost owner.

    A job that has started goes on with the objects that were last seen, so that a gang can still be repaired.
    """
    job, declared, group = state.job, state.declared, state.job.pod_group
    waits = not job.run.started
    if declared.controller and (waits or found is None):
        yield declared.controller[0]
    if top_row and (waits or top is None):
        yield top_row.name
    if group is None and (declared.group or declared.awaits_group):
        api_group = job.key.split("/")[1]
        yield from _SHARING_GANG_KEYS if api_group == "gang" else [f"PodGroup.{api_group}"]
    in_kueue = declared.kueue_queue or declared.kueue_workload
    in_kueue = in_kueue or (top.metadata.labels.get(f"{table.KUEUE}queue-name", "") if top else "")
    if in_kueue and (waits or not job.externally_managed):
        yield table.KUEUE_WORKLOAD.name
    if waits and group:
        yield group.kind
        if group.tier_limit or group.sub_groups:
            yield HYPER_NODE
    if waits and (
        (group and group.priority_class_name) or (state.training and state.training.priority_class)
    ):
        yield from _PRIORITY_CLASSES
