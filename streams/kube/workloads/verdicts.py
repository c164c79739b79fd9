"""What a controller's object says of how its job ended."""

from typing import Literal

from streams.kubetypes.controllers import BatchJob, Controller, JobSet
from streams.kubetypes.groups import KueueWorkload
from streams.kubetypes.meta import KubeObject

Verdict = Literal["", "succeeded", "failed"]

_CONDITIONS: dict[str, Verdict] = {"Complete": "succeeded", "Completed": "succeeded", "Failed": "failed"}
_RAY_STATUSES: dict[str, Verdict] = {"SUCCEEDED": "succeeded", "FAILED": "failed"}


def verdict_of(found: KubeObject | None) -> Verdict:
    """Return the verdict of a Job, JobSet, TrainJob or RayJob, or "" while it has none."""
    if not isinstance(found, BatchJob | JobSet | Controller):
        return ""
    if isinstance(found, Controller):
        # A RayJob that will be retried has a failed `jobStatus` too, so its deployment's status comes first.
        if found.status.job_deployment_status == "Failed":
            return "failed"
        if found.status.job_deployment_status == "Complete":
            return _RAY_STATUSES.get(found.status.job_status, "")
    for each in found.status.conditions:
        if each.status == "True" and each.type in _CONDITIONS:
            return _CONDITIONS[each.type]
    return ""


def is_on_last_try(job: BatchJob) -> bool:
    """Whether a Job might fail if all its pods were evicted."""
    spec = job.spec
    for rule in spec.pod_failure_policy.rules if spec.pod_failure_policy else ():
        if any(each.type == "DisruptionTarget" for each in rule.on_pod_conditions):
            if rule.action != "Count":
                return rule.action != "Ignore"
            break
        # An earlier rule on exit codes may match the code of an evicted pod.
        if rule.action in ("FailJob", "FailIndex"):
            return True
    if spec.backoff_limit_per_index is not None and job.status.failed >= spec.backoff_limit_per_index:
        return True
    return job.status.failed + spec.parallelism > spec.backoff_limit


def is_preempted(workload: KueueWorkload) -> bool:
    """Whether Kueue has evicted a Workload for another's sake, and has yet to admit it again."""
    return any(
        (each.type, each.status, each.reason) == ("Evicted", "True", "Preempted")
        for each in workload.status.conditions
    )
