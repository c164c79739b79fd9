"""Which job a pod belongs to, and the workload that a person would name."""

from msgspec import Struct

from streams.kube.workloads import table
from streams.kube.workloads.table import JOB_SET, KUBEFLOW, KUEUE, LWS
from streams.kubetypes.meta import Metadata, OwnerReference
from streams.kubetypes.pod import PodSpec
from streams.timestamps import DAY, MINUTE, SECOND

GANG = "slotstream/gang"
GANG_SIZE = "slotstream/gang-size"
QUEUE = "slotstream/queue"
MIX_MODELS = "slotstream/mix-gpu-models"
TOPOLOGY = "slotstream/topology"
TOPOLOGY_MODE = "slotstream/topology-mode"
AUTOMATIC_GROUP = "podgroup-"
"""Volcano's controller gives a pod without a PodGroup one of this name, followed by its owner's UID."""

_KUBEFLOW_OPERATORS = {
    "mpi-operator": "MPIJob",
    **{
        f"{row.kind.lower()}-controller": row.kind
        for row in table.WORKLOAD_KINDS
        if row.group == "kubeflow.org"
    },
}
_NAMED_BY_LABEL = (table.JOB_SET_KIND, table.LEADER_WORKER_SET, table.RAY_CLUSTER, table.SPARK_APPLICATION)
_BY_API = {(row.group, row.kind): row for row in table.WORKLOAD_KINDS if row.billed_as}
_GENERATES_GROUP_NAME = ("VolcanoJob", "RayCluster", "RayJob", "SparkApplication")
_ROLE_LABELS = (
    "volcano.sh/task-spec",
    f"{KUBEFLOW}replica-type",
    f"{KUBEFLOW}job-role",
    f"{JOB_SET}replicatedjob-name",
    "ray.io/node-type",
    "spark-role",
)
_NO_OWNER = OwnerReference()
_NO_SPEC = PodSpec()


class Membership(Struct, gc=False):
    """A pod's job (`key`, `name`), the workload that it is billed as, its controller and its role."""

    key: str
    name: str
    workload: str
    workload_kind: str
    owner_uid: str = ""
    owner_kind: str = ""
    role: str = ""
    group: str = ""
    """The PodGroup that the pod names, and may not be placed without."""
    awaits_group: bool = False
    """Volcano's controller, if it runs, is about to give the pod a PodGroup."""
    controller: tuple[str, str] | None = None
    """The kind, as the table of workloads names it, and the name of the object that tells the job's size."""


def gang_key(namespace: str, name: str, api_group: str = "gang") -> str:
    """Return a gang's job key. A Volcano PodGroup, an annotated gang and a Kubeflow job of one name share it."""
    return f"{namespace}/{api_group}/{name}"


def named_queue(metadata: Metadata) -> str:
    """Return the queue that an object's annotations or labels name, if any."""
    annotations, labels = metadata.annotations, metadata.labels
    return (
        annotations.get(QUEUE)
        or labels.get(QUEUE)
        or annotations.get("scheduling.volcano.sh/queue-name")
        or labels.get("kai.scheduler/queue", "")
    )


def controller_of(metadata: Metadata) -> OwnerReference:
    for reference in metadata.owner_references:
        if reference.controller:
            return reference
    return _NO_OWNER


def billed_kind(owner: OwnerReference) -> str:
    row = _BY_API.get((owner.api_version.rpartition("/")[0], owner.kind))
    return row.billed_as if row else owner.kind


def job_kind_of_group(metadata: Metadata) -> str:
    """Return the kind of a PodGroup's job until a pod tells it: its owner's, if that is in the table."""
    kind = billed_kind(controller_of(metadata))
    return kind if kind in table.BY_BILLED_KIND else "PodGroup"


def job_name_of_group(metadata: Metadata) -> str:
    """Return the name of a PodGroup's job: its owner's, where a controller made up the group's own."""
    owner = controller_of(metadata)
    return owner.name if billed_kind(owner) in _GENERATES_GROUP_NAME else metadata.name


def membership(metadata: Metadata, created: int, spec: PodSpec = _NO_SPEC) -> Membership:
    """Work out a pod's job and workload.

    Outside a gang, pods of one owner are one job only if they have the same queue and priority.
    """
    labels, namespace, owner = metadata.labels, metadata.namespace, controller_of(metadata)
    kind, workload = _workload(metadata, owner, created)
    member = Membership("", workload, workload, kind, owner.uid, owner.kind, _role(metadata))
    row = table.BY_BILLED_KIND.get("JobSet" if kind == "TrainJob" else kind)
    if row and row.fields and row.name_label in labels:
        member.controller = (row.name, workload)
    elif owner.kind == "Job" and kind != "VolcanoJob":
        member.controller = (table.JOB.name, owner.name)
    if row is table.JOB_SET_KIND:
        member.owner_uid = labels.get(f"{JOB_SET}jobset-uid", workload)
    automatic = AUTOMATIC_GROUP + (owner.uid or metadata.uid)
    if _join_declared_gang(member, metadata, spec, automatic) or _join_own_gang(member, metadata):
        if kind == "Pod":
            member.workload = member.name
    elif metadata.annotations.get("scheduling.k8s.io/group-name", "").strip() == automatic:
        member.key, member.group = gang_key(namespace, automatic), automatic
    elif spec.scheduler_name == "volcano":
        member.key, member.awaits_group = gang_key(namespace, automatic), True
    elif owner is _NO_OWNER:
        member.key, member.name = f"{namespace}/Pod/{metadata.uid}", metadata.name
    else:
        member.key = (
            f"{namespace}/{owner.kind}/{owner.uid or owner.name}/{spec.priority}/{named_queue(metadata)}"
        )
        member.name = owner.name
    return member


def _join_declared_gang(member: Membership, metadata: Metadata, spec: PodSpec, automatic: str) -> bool:
    """Put the pod in the PodGroup or annotated gang that it names. Return whether it names one."""
    annotations, namespace = metadata.annotations, metadata.namespace
    group = annotations.get("scheduling.k8s.io/group-name", "").strip()
    # The automatic group has a minimum of 1, and would split a JobSet or a LeaderWorkerSet by owner.
    group = ("" if group == automatic else group) or metadata.labels.get("scheduling.x-k8s.io/pod-group", "")
    if name := group or annotations.get(GANG):
        member.key, member.group = gang_key(namespace, name), group
        member.name = member.workload if group and member.workload_kind in _GENERATES_GROUP_NAME else name
        return True
    if spec.scheduling_group and spec.scheduling_group.pod_group_name:
        name = member.group = spec.scheduling_group.pod_group_name
        member.key = gang_key(namespace, name, table.NATIVE_GROUP.group)
    elif reference := spec.workload_ref:
        name = reference.name
        member.key = f"{namespace}/Workload/{name}/{reference.pod_group}/{reference.pod_group_replica_key}"
        member.controller = (table.NATIVE_WORKLOAD.name, name)
    elif name := annotations.get("pod-group-name", ""):
        member.key, member.group = gang_key(namespace, name, table.KAI_GROUP.group), name
    else:
        return False
    if member.workload_kind == "Pod":
        member.name = name
    return True


def _join_own_gang(member: Membership, metadata: Metadata) -> bool:
    """Put the pod with those that its controller runs as one. Return whether its kind has such a unit."""
    labels, namespace, name = metadata.labels, metadata.namespace, member.workload
    if labels.get(f"{KUBEFLOW}job-name"):
        member.key = gang_key(namespace, name)
    elif labels.get(f"{JOB_SET}jobset-name"):
        member.key = f"{namespace}/JobSet/{name}/{labels.get(f'{JOB_SET}restart-attempt', '0')}"
    elif member.workload_kind == "LeaderWorkerSet":
        member.name = f"{name}-{labels.get(f'{LWS}group-index', '0')}"
        member.key = (
            f"{namespace}/LeaderWorkerSet/{member.name}/{labels.get(f'{LWS}template-revision-hash', '')}"
        )
    elif labels.get("ray.io/cluster"):
        member.key = f"{namespace}/RayCluster/{name}"
    elif member.workload_kind == "SparkApplication":
        member.key = f"{namespace}/SparkApplication/{labels.get('spark-app-selector', name)}"
    elif group := kueue_pod_group(metadata):
        member.key = gang_key(namespace, group, table.KUEUE_WORKLOAD.group)
        if member.workload_kind == "Pod":
            member.name = group
    else:
        return False
    return True


def kueue_pod_group(metadata: Metadata) -> str:
    return metadata.labels.get(f"{KUEUE}pod-group-name") or metadata.annotations.get(
        f"{KUEUE}pod-group-name", ""
    )


def pod_index(metadata: Metadata) -> int:
    """Return a pod's number in its role, or 0 if its controller gives it none."""
    labels = metadata.labels
    text = (
        metadata.annotations.get("volcano.sh/task-index")
        or labels.get(f"{KUBEFLOW}replica-index")
        or labels.get("batch.kubernetes.io/job-completion-index")
        or labels.get("apps.kubernetes.io/pod-index")
        or labels.get("spark-exec-id")
    )
    return whole_number(text) if text else 0


def whole_number(text: str) -> int:
    """Read a count from a label or an annotation. What is no count gives 0."""
    text = text.strip()
    return int(text) if text.isdecimal() and len(text) < 8 else 0


def _role(metadata: Metadata) -> str:
    role = metadata.annotations.get("volcano.sh/task-spec")
    if role:
        return role
    labels = metadata.labels
    for key in _ROLE_LABELS:
        if key in labels:
            return labels[key]
    index = labels.get(f"{LWS}worker-index")
    return "" if index is None else "leader" if index == "0" else "worker"


def _looks_like_train_job(labels: dict[str, str]) -> bool:
    # A TrainJob leaves no label of its own on pods, but its runtimes fix the names of its jobs.
    step = labels.get(f"{JOB_SET}replicatedjob-name")
    marked = any(key.startswith("trainer.kubeflow.org/") for key in labels)
    return marked or step in ("node", "dataset-initializer", "model-initializer")


def _workload(metadata: Metadata, owner: OwnerReference, created: int) -> tuple[str, str]:
    labels = metadata.labels
    if labels:
        if name := labels.get(f"{KUBEFLOW}job-name"):
            operator = labels.get(f"{KUBEFLOW}operator-name", "")
            return _KUBEFLOW_OPERATORS.get(operator, owner.kind or "TrainingJob"), name
        for row in _NAMED_BY_LABEL:
            if name := labels.get(row.name_label):
                is_train_job = row is table.JOB_SET_KIND and _looks_like_train_job(labels)
                return "TrainJob" if is_train_job else row.billed_as, name
        if "notebook-name" in labels:
            return "Notebook", labels["notebook-name"]
        if "spark-app-selector" in labels:
            # Made by spark-submit, without the operator.
            return "SparkApplication", labels.get("spark-app-name") or labels["spark-app-selector"]
    if owner is _NO_OWNER:
        return "Pod", metadata.name
    kind = billed_kind(owner)
    stem, _, suffix = owner.name.rpartition("-")
    if kind == "ReplicaSet" and suffix == labels.get("pod-template-hash"):
        return "Deployment", stem
    if kind == "Job" and stem and _is_recent(suffix, 8, MINUTE, created):
        return "CronJob", stem
    if kind == "Workflow" and stem and _is_recent(suffix, 10, SECOND, created):
        return "CronWorkflow", stem
    return kind, owner.name


def _is_recent(suffix: str, digits: int, unit: int, created: int) -> bool:
    """Whether a name ends in its scheduled time, as that of a CronJob's Job does. A date (20260301) does not."""
    return len(suffix) == digits and suffix.isdecimal() and -DAY < created - int(suffix) * unit < 90 * DAY
