"""Computes the `status` that a pod, a PodGroup or a Queue should have, from the one it has."""

from typing import Any

from streams.connector.client.clock import timestamp
from streams.connector.execute.volcano_queues import VOLCANO_QUEUE
from streams.kube.workloads.table import NATIVE_GROUP
from streams.messages.controls import GroupStatus, PodsStatus, QueueStatus, WaitingPod

Fields = dict[str, Any]

_SCHEDULER_PLUGINS = "PodGroup.scheduling.x-k8s.io"
_VOLCANO = "PodGroup.scheduling.volcano.sh"
_GROUP_PHASES = ("pending", "inqueue", "running", "unknown", "completed")


def pod_status(pod: Fields, waiting: WaitingPod, wanted: PodsStatus) -> Fields:
    """Add `PodScheduled=False` and the nominated node, unless the pod is bound, gated or being deleted."""
    status: Fields = pod.get("status", {})
    if (
        pod["spec"].get("nodeName")
        or pod["spec"].get("schedulingGates")
        or "deletionTimestamp" in pod["metadata"]
    ):
        return status
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "reason": wanted.reason,
        "message": wanted.message,
    }
    conditions = _with_condition(status.get("conditions", []), condition)
    return _updated(status, conditions=conditions, nominatedNodeName=waiting.nominated_node)


def group_status(group: Fields, wanted: GroupStatus) -> Fields:
    status: Fields = group.get("status") or {}
    if wanted.kind == NATIVE_GROUP.name:
        return _native_group_status(group, status, wanted)
    counts = {"running": wanted.running, "succeeded": wanted.succeeded, "failed": wanted.failed}
    if wanted.kind == _SCHEDULER_PLUGINS:
        enough = wanted.succeeded >= group.get("spec", {}).get("minMember", 1)
        phases = {
            "Inqueue": "Scheduling",
            "Completed": "Failed" if wanted.failed and not enough else "Finished",
        }
        return _updated(status, phase=phases.get(wanted.phase, wanted.phase), **counts)
    # The older APIs have no phase for a group that has ended.
    phase = "Running" if wanted.phase == "Completed" and wanted.kind != _VOLCANO else wanted.phase
    return _updated(status, phase=phase, conditions=_group_conditions(status, wanted), **counts)


def queue_status(queue: Fields, wanted: QueueStatus) -> Fields:
    counts = {phase: wanted.groups.get(phase, 0) for phase in _GROUP_PHASES}
    status: Fields = queue.get("status") or {}
    if wanted.kind == VOLCANO_QUEUE:
        # The state belongs to Volcano's controller, which cannot open or close a queue once another has written it.
        return _updated(status, allocated=wanted.allocated, **counts)
    asked = (queue.get("spec") or {}).get("state") or status.get("state")
    # The state is also how an administrator opens and closes a queue, which a late write must not undo.
    outdated = (asked in ("Closing", "Closed")) == (wanted.state == "Open")
    state = status.get("state") if outdated else wanted.state
    return _updated(status, state=state, allocated=wanted.allocated, **counts)


def _native_group_status(group: Fields, status: Fields, wanted: GroupStatus) -> Fields:
    """Kubernetes' own PodGroup has one condition, which stays true once the group has been placed."""
    name = "PodGroupScheduled" if group["apiVersion"].endswith("v1alpha2") else "PodGroupInitiallyScheduled"
    conditions = status.get("conditions") or []
    if any((each.get("type"), each.get("status")) == (name, "True") for each in conditions):
        return status
    if wanted.phase in ("Running", "Completed"):
        condition = {
            "status": "True",
            "reason": "Scheduled",
            "message": "its minimum of pods has been placed",
        }
    elif wanted.message:
        condition = {"status": "False", "reason": "Unschedulable", "message": wanted.message}
    else:
        return status
    return _updated(status, conditions=_with_condition(conditions, {"type": name, **condition}))


def _group_conditions(status: Fields, wanted: GroupStatus) -> list[Fields]:
    """Return the conditions with at most one of Unschedulable and Scheduled, which contradict each other."""
    condition: Fields = {}
    if wanted.message:
        condition = {"type": "Unschedulable", "reason": wanted.reason, "message": wanted.message}
    elif wanted.phase in ("Running", "Completed"):
        condition = {"type": "Scheduled", "reason": "tasks in gang are ready to be scheduled"}
    outdated = {"Unschedulable", "Scheduled"} - {condition.get("type")}
    kept = [each for each in status.get("conditions") or () if each.get("type") not in outdated]
    return _with_condition(kept, condition | {"status": "True"}) if condition else kept


def _with_condition(conditions: list[Fields], wanted: Fields) -> list[Fields]:
    present = next((each for each in conditions if each.get("type") == wanted["type"]), {})
    since = present.get("lastTransitionTime") if present.get("status") == wanted["status"] else None
    updated = _updated(present, **wanted, lastTransitionTime=since or timestamp())
    return (
        [updated if each is present else each for each in conditions] if present else [*conditions, updated]
    )


def _updated(fields: Fields, **changes: Any) -> Fields:
    """Apply changes, leaving out empty values as the API server does, so that the result can be compared."""
    return {key: value for key, value in (fields | changes).items() if value or key not in changes}
