"""What the scheduler holds back while a kind that it consults cannot be read."""

from collections.abc import Iterable

from streams.kube.kinds import KINDS, Kind
from streams.kubetypes.devices import DeviceClass
from streams.model import ClusterInfo, JobInfo
from streams.model.task import PENDING, PIPELINED
from streams.scheduler.framework.reasons import Reason
from streams.scheduler.pending.request import Blocker

_DEVICE_CLASS = "DeviceClass.resource.k8s.io"
_CHOOSE_VICTIMS = ("Queue", "PriorityClass", "PodDisruptionBudget")


def first_unavailable(cluster: ClusterInfo, needed: Iterable[str]) -> Blocker | None:
    """Return a blocker that names the first of these kinds which cannot be read."""
    for name in needed:
        if cause := cluster.unavailable.get(name):
            return Blocker(Reason.KIND_UNAVAILABLE, f"{KINDS[name].resource} cannot be read: {cause}")
    return None


def placement_blocker(cluster: ClusterInfo, job: JobInfo) -> Blocker | None:
    """Return why a job can be neither admitted nor placed for want of a kind, if that is so."""
    if not cluster.unavailable:
        return None
    return first_unavailable(
        cluster, (name for name in cluster.unavailable if _needs(cluster, job, KINDS[name]))
    )


def forbids_eviction(cluster: ClusterInfo, job: JobInfo) -> bool:
    """Whether what cannot be read might protect a job's pods."""
    return bool(cluster.unavailable) and (
        (job.blocker is not None and job.blocker[0] == Reason.KIND_UNAVAILABLE)
        or any(KINDS[name].kind in _CHOOSE_VICTIMS for name in cluster.unavailable)
    )


def _needs(cluster: ClusterInfo, job: JobInfo, kind: Kind) -> bool:
    if kind.kind == "Queue":
        return not job.externally_managed
    if kind.kind == "ResourceQuota":
        # The API server itself holds pods to their quota.
        return not job.admitted and bool(job.pod_group or job.priority_class)
    specs = (task.shape.spec for task in job.tasks_in(PENDING, PIPELINED))
    if kind.group == "resource.k8s.io":
        classes = (each for each in cluster.objects[_DEVICE_CLASS].values() if isinstance(each, DeviceClass))
        extended = {each.spec.extended_resource_name for each in classes}
        return any(spec.resource_claims for spec in specs) or any(map(job.total_request.get, extended - {""}))
    if kind.group == "storage.k8s.io" or kind.kind.startswith("PersistentVolume"):
        volumes = (volume for spec in specs for volume in spec.volumes)
        return any(each.persistent_volume_claim or each.ephemeral is not None for each in volumes)
    return False
