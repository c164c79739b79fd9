"""Which job a pod belongs to, and the workload that a person would name."""

from msgspec import Struct

from streams.kube.workloads.table import is_leader
from streams.kubetypes.meta import Metadata, OwnerReference
from streams.timestamps import DAY, MINUTE

GANG = "slotstream/gang"
GANG_SIZE = "slotstream/gang-size"
QUEUE = "slotstream/queue"
TOPOLOGY = "slotstream/topology"
TOPOLOGY_MODE = "slotstream/topology-mode"

_KUBEFLOW = "training.kubeflow.org/"
_KUBEFLOW_JOB_NAME = f"{_KUBEFLOW}job-name"
_KUBEFLOW_KINDS = {
    "pytorchjob-controller": "PyTorchJob",
    "tfjob-controller": "TFJob",
    "mpijob-controller": "MPIJob",
    "mpi-operator": "MPIJob",
    "xgboostjob-controller": "XGBoostJob",
    "paddlejob-controller": "PaddleJob",
    "jaxjob-controller": "JAXJob",
}
_ROLE_LABELS = (
    "volcano.sh/task-spec",
    f"{_KUBEFLOW}replica-type",
    f"{_KUBEFLOW}job-role",
    "jobset.sigs.k8s.io/replicatedjob-name",
    "ray.io/node-type",
)
_NO_OWNER = OwnerReference()


class Membership(Struct, gc=False):
    """A pod's job (`key`, `name`), the workload that it is billed as, its controller and its role."""

    key: str
    name: str
    workload: str
    workload_kind: str
    owner_uid: str = ""
    owner_kind: str = ""
    role: str = ""
    needs_group: bool = False
    """The pod names a PodGroup, and may not be placed without it."""
    kubeflow: bool = False


def gang_key(namespace: str, name: str) -> str:
    """Return a gang's job key. A PodGroup, an annotated gang and a Kubeflow job of one name share it."""
    return f"{namespace}/gang/{name}"


def named_queue(metadata: Metadata) -> str:
    """Return the queue that an object's annotations or labels name, if any."""
    annotations = metadata.annotations
    return (
        annotations.get(QUEUE)
        or metadata.labels.get(QUEUE)
        or annotations.get("scheduling.volcano.sh/queue-name", "")
    )


def membership(metadata: Metadata, created: int, priority: int | None = None) -> Membership:
    """Work out a pod's job and workload.

    Outside a gang, pods of one owner are one job only if they have the same queue and priority.
    """
    labels, annotations = metadata.labels, metadata.annotations
    owner = _NO_OWNER
    for reference in metadata.owner_references:
        if reference.controller:
            owner = reference
    training_job = labels.get(_KUBEFLOW_JOB_NAME)
    job_set = labels.get("jobset.sigs.k8s.io/jobset-name")
    if training_job:
        kind = _KUBEFLOW_KINDS.get(labels.get(f"{_KUBEFLOW}operator-name", ""), owner.kind or "TrainingJob")
        workload = training_job
    elif job_set:
        kind, workload = _job_set_kind(labels), job_set
    else:
        kind, workload = _workload(metadata, owner, created)
    group = annotations.get("scheduling.k8s.io/group-name", "").strip() or labels.get(
        "scheduling.x-k8s.io/pod-group"
    )
    name = group or annotations.get(GANG) or training_job
    if name:
        key = gang_key(metadata.namespace, name)
    elif job_set:
        key, name = f"{metadata.namespace}/JobSet/{job_set}/{priority}/{named_queue(metadata)}", job_set
    elif owner is not _NO_OWNER:
        key = (
            f"{metadata.namespace}/{owner.kind}/{owner.uid or owner.name}/{priority}/{named_queue(metadata)}"
        )
        name = owner.name
    else:
        key, name = f"{metadata.namespace}/Pod/{metadata.uid}", metadata.name
    controller = labels.get("jobset.sigs.k8s.io/jobset-uid", job_set) if job_set else owner.uid
    if kind == "Pod":
        workload = name
    return Membership(
        key, name, workload, kind, controller, owner.kind, _role(metadata), bool(group), bool(training_job)
    )


def _role(metadata: Metadata) -> str:
    role = metadata.annotations.get("volcano.sh/task-spec")
    if role:
        return role
    labels = metadata.labels
    for key in _ROLE_LABELS:
        if key in labels:
            return labels[key]
    return ""


leads_its_job = is_leader


def _job_set_kind(labels: dict[str, str]) -> str:
    # A TrainJob leaves no label of its own on pods, but its runtimes fix the names of its jobs.
    step = labels.get("jobset.sigs.k8s.io/replicatedjob-name")
    marked = any(key.startswith("trainer.kubeflow.org/") for key in labels)
    return "TrainJob" if marked or step in ("node", "dataset-initializer", "model-initializer") else "JobSet"


def _workload(metadata: Metadata, owner: OwnerReference, created: int) -> tuple[str, str]:
    labels = metadata.labels
    if "notebook-name" in labels:
        return "Notebook", labels["notebook-name"]
    if "ray.io/cluster" in labels:
        return "RayCluster", labels["ray.io/cluster"]
    if owner is _NO_OWNER:
        return "Pod", metadata.name
    if owner.api_version.startswith("batch.volcano.sh/"):
        return "VolcanoJob", owner.name
    stem, _, suffix = owner.name.rpartition("-")
    if owner.kind == "ReplicaSet" and suffix == labels.get("pod-template-hash"):
        return "Deployment", stem
    if owner.kind == "Job" and stem and _is_recent_minute(suffix, created):
        return "CronJob", stem
    return owner.kind, owner.name


def _is_recent_minute(suffix: str, created: int) -> bool:
    """Whether a Job's name ends in its scheduled minute, as a CronJob's does. A date (20260301) does not."""
    return len(suffix) == 8 and suffix.isdecimal() and -DAY < created - int(suffix) * MINUTE < 90 * DAY
