"""What a queue's `priorityClasses` and `maxTime` demand of a job's waiting pods."""

from collections.abc import Sequence

from streams.kubetypes.policy import PriorityClass
from streams.model import ClusterInfo, JobInfo, QueueInfo
from streams.model.task import PENDING
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.pending.request import Blocker, is_short_gang
from streams.settings.section import format_duration

_PRIORITY_CLASS = "PriorityClass.scheduling.k8s.io"


def broken_rule(cluster: ClusterInfo, job: JobInfo, path: Sequence[QueueInfo]) -> Blocker | None:
    """Return the rule that a job breaks. A running gang may still replace a member, or it would lose the others."""
    ruled = [queue for queue in path if queue.max_time or queue.priority_classes is not None]
    if not ruled or job.externally_managed or is_short_gang(job):
        return None
    shapes = {task.shape for task in job.tasks_in(PENDING) if task.managed}
    named = {job.priority_class, *(shape.spec.priority_class_name for shape in shapes)} - {""}
    # `activeDeadlineSeconds` counts too: its owner expects that much time.
    longest = max((shape.time_limit or 0 for shape in shapes), default=0)
    for queue in ruled:
        allowed = queue.priority_classes
        for name in sorted(named.difference(allowed)) if allowed is not None else ():
            found = cluster.objects[_PRIORITY_CLASS].get(("", name))
            # The API server writes the default class into every pod that names none.
            if not (isinstance(found, PriorityClass) and found.global_default):
                choice = f"it allows {', '.join(allowed)}" if allowed else "it allows none"
                message = f"the queue {queue.name} does not allow the priority class {name}; {choice}"
                return Blocker(Reason.QUEUE_NOT_ALLOWED, message)
        if queue.max_time and longest > queue.max_time:
            asked, most = format_duration(longest), format_duration(queue.max_time)
            message = f"its time limit is {asked}, and the queue {queue.name} allows at most {most}"
            return Blocker(Reason.QUEUE_LIMIT, message)
    return None
