"""Computes the `status` that a pod, a PodGroup or a Queue should have, from the one it has."""

from typing import Any

from streams.connector.client.clock import timestamp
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
    asked = (queue.get("spec") or {}).get("state") or status.get("state")
    # The state is also how an administrator opens and closes a queue, which a late write must not undo.
    outdated = (asked in ("Closing", "Closed")) == (wanted.state == "Open")
    state = status.get("state") if outdated else wanted.state
    return _updated(status, state=state, allocated=wanted.allocated, **counts)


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
