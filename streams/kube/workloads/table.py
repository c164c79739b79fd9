"""The table of workload kinds. A new kind begins with a row here."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from streams.kubetypes import controllers, groups, kubeflow
from streams.kubetypes.meta import KubeObject

KUBEFLOW = "training.kubeflow.org/"
JOB_SET = "jobset.sigs.k8s.io/"
LWS = "leaderworkerset.sigs.k8s.io/"
KUEUE = "kueue.x-k8s.io/"
SPARK = "sparkoperator.k8s.io/"
_RUNTIME_PATCH = "spec.runtimePatches.*.trainingRuntimeSpec.template"


class Gang(Enum):
    """Which pods start together when neither a PodGroup nor an annotation says."""

    NONE = auto()
    REPLICAS = auto()
    """All the replicas that its operator creates at once."""
    STAGE = auto()
    """The Jobs of a JobSet that wait for the same others."""
    GROUP = auto()
    """Each leader with its workers."""
    HEAD_AND_WORKERS = auto()
    """The head, and as many workers as autoscaling never goes below."""
    DECLARED = auto()
    """The object is, or makes, a PodGroup."""


class Evict(Enum):
    """How a job of the kind gives up its nodes and still comes back."""

    PODS = auto()
    """Pods are evicted: the surplus one by one, the rest together."""
    WHOLE = auto()
    """All pods are evicted together, since the loss of one restarts the others."""
    SUSPEND = auto()
    """The object is suspended, since its operator would take an evicted pod for a failure."""
    SUSPEND_FOR_LEADER = auto()
    """Workers are evicted, and the object is suspended if its leader must go."""


@dataclass(frozen=True)
class WorkloadKind:
    group: str
    kind: str
    resource: str
    versions: tuple[str, ...] = ("v1",)
    fields: type[KubeObject] | None = None
    """What is read of the object. None if it is not watched, because its pods say enough."""
    templates: tuple[str, ...] = ()
    """Paths to its pod templates. `*` stands for each item of a list or each value of a map."""
    billed_as: str = ""
    """The workload kind in reports. Empty for a PodGroup, whose pods are billed as their owner."""
    name_label: str = ""
    """The pod label that holds the object's name."""
    gang: Gang = Gang.NONE
    leader: tuple[str, ...] = ()
    """A pod label, then the values of it that mark a pod whose loss ends the job."""
    generated: tuple[str, ...] = ()
    """Prefixes of the pod labels that its controller makes up. They are no billing labels."""
    annotations: tuple[str, ...] = ()
    """Prefixes of the annotations that are read."""
    evict: Evict = Evict.PODS
    suspend_field: str = ""
    metadata_field: str = "metadata"
    """The field of a template that holds its pods' labels and annotations."""
    overrides: tuple[str, ...] = ()
    """Paths to anything else whose `labels` or `annotations` may reach its pods."""
    programs: tuple[str, ...] = ()
    """Paths to what its pods run, where the templates do not say it."""
    free_form: bool = False
    """Pod metadata can be anywhere in its templates and programs, so no list of paths would be whole."""
    shared: bool = False
    """Anyone's job can refer to it, so it may name no user."""

    @cached_property
    def name(self) -> str:
        return f"{self.kind}.{self.group}" if "." in self.group else self.kind


def kubeflow_kind(kind: str, replicas: str, versions: tuple[str, ...] = ("v1",)) -> WorkloadKind:
    return WorkloadKind(
        "kubeflow.org",
        kind,
        f"{kind.lower()}s",
        versions,
        kubeflow.KubeflowJob,
        (f"spec.{replicas}ReplicaSpecs.*.template",),
        billed_as=kind,
        name_label=f"{KUBEFLOW}job-name",
        gang=Gang.REPLICAS,
        leader=(f"{KUBEFLOW}job-role", "master", "chief", "launcher"),
        generated=(KUBEFLOW,),
        evict=Evict.SUSPEND,
        suspend_field="spec.runPolicy.suspend",
    )


def ray_templates(cluster: str) -> tuple[str, ...]:
    return f"{cluster}.headGroupSpec.template", f"{cluster}.workerGroupSpecs.*.template"


def ray_groups(cluster: str) -> tuple[str, ...]:
    return f"{cluster}.headGroupSpec", f"{cluster}.workerGroupSpecs.*"


NATIVE_WORKLOAD = WorkloadKind(
    "scheduling.k8s.io", "Workload", "workloads", ("v1alpha1",), groups.NativeWorkload, gang=Gang.DECLARED
)
NATIVE_GROUP = WorkloadKind(
    "scheduling.k8s.io",
    "PodGroup",
    "podgroups",
    ("v1beta1", "v1alpha3", "v1alpha2"),
    groups.NativePodGroup,
    gang=Gang.DECLARED,
)
KAI_GROUP = WorkloadKind(
    "scheduling.run.ai",
    "PodGroup",
    "podgroups",
    ("v2alpha2",),
    groups.KaiPodGroup,
    gang=Gang.DECLARED,
    generated=("kai.scheduler/subgroup-name", "runai-gpu-group"),
    annotations=("pod-group-name",),
)
KUEUE_WORKLOAD = WorkloadKind(
    "kueue.x-k8s.io",
    "Workload",
    "workloads",
    ("v1beta2", "v1beta1"),
    groups.KueueWorkload,
    # Kueue writes these back into the job when it stops it.
    ("spec.podSets.*.template",),
    gang=Gang.DECLARED,
    generated=(f"{KUEUE}managed", f"{KUEUE}pod", f"{KUEUE}prebuilt-workload-name", f"{KUEUE}tas"),
    annotations=(f"{KUEUE}workload", f"{KUEUE}pod-group-"),
)
JOB = WorkloadKind(
    "batch",
    "Job",
    "jobs",
    fields=controllers.BatchJob,
    templates=("spec.template",),
    billed_as="Job",
    generated=("batch.kubernetes.io/",),
)
JOB_SET_KIND = WorkloadKind(
    "jobset.x-k8s.io",
    "JobSet",
    "jobsets",
    ("v1alpha2",),
    controllers.JobSet,
    ("spec.replicatedJobs.*.template.spec.template",),
    billed_as="JobSet",
    name_label=f"{JOB_SET}jobset-name",
    gang=Gang.STAGE,
    overrides=("spec.replicatedJobs.*.template.metadata",),
    generated=(JOB_SET,),
    annotations=(f"alpha.{JOB_SET}exclusive-topology",),
    evict=Evict.SUSPEND,
    suspend_field="spec.suspend",
)
TRAIN_JOB = WorkloadKind(
    "trainer.kubeflow.org",
    "TrainJob",
    "trainjobs",
    ("v1alpha1",),
    controllers.Controller,
    ("spec.podTemplateOverrides.*",),
    overrides=(
        "spec",
        f"{_RUNTIME_PATCH}.metadata",
        f"{_RUNTIME_PATCH}.spec.replicatedJobs.*.template.metadata",
        f"{_RUNTIME_PATCH}.spec.replicatedJobs.*.template.spec.template.metadata",
    ),
    programs=("spec.runtimeRef", "spec.trainer", "spec.initializer", "spec.runtimePatches"),
    billed_as="TrainJob",
    gang=Gang.STAGE,
    evict=Evict.SUSPEND,
    suspend_field="spec.suspend",
)
LEADER_WORKER_SET = WorkloadKind(
    "leaderworkerset.x-k8s.io",
    "LeaderWorkerSet",
    "leaderworkersets",
    fields=controllers.LeaderWorkerSet,
    templates=("spec.leaderWorkerTemplate.leaderTemplate", "spec.leaderWorkerTemplate.workerTemplate"),
    billed_as="LeaderWorkerSet",
    name_label=f"{LWS}name",
    gang=Gang.GROUP,
    leader=(f"{LWS}worker-index", "0"),
    generated=(LWS,),
    annotations=(f"{LWS}size", f"{LWS}exclusive-topology"),
    evict=Evict.WHOLE,
)
RAY_CLUSTER = WorkloadKind(
    "ray.io",
    "RayCluster",
    "rayclusters",
    fields=controllers.RayCluster,
    templates=ray_templates("spec"),
    overrides=ray_groups("spec"),
    billed_as="RayCluster",
    name_label="ray.io/cluster",
    gang=Gang.HEAD_AND_WORKERS,
    leader=("ray.io/node-type", "head"),
    generated=("ray.io/",),
)
RAY_JOB = WorkloadKind(
    "ray.io",
    "RayJob",
    "rayjobs",
    fields=controllers.Controller,
    templates=(*ray_templates("spec.rayClusterSpec"), "spec.submitterPodTemplate"),
    overrides=ray_groups("spec.rayClusterSpec"),
    programs=("spec.entrypoint", "spec.runtimeEnvYAML"),
    billed_as="RayJob",
    gang=Gang.HEAD_AND_WORKERS,
    evict=Evict.SUSPEND_FOR_LEADER,
    suspend_field="spec.suspend",
)
SPARK_APPLICATION = WorkloadKind(
    "sparkoperator.k8s.io",
    "SparkApplication",
    "sparkapplications",
    ("v1beta2",),
    # The operator makes only the driver. That makes the executors, under an account of its own.
    templates=("spec",),
    metadata_field="driver",
    overrides=("spec.driver.template.metadata",),
    billed_as="SparkApplication",
    name_label=f"{SPARK}app-name",
    leader=("spark-role", "driver"),
    generated=(SPARK, "spark-app-selector", "spark-exec-", "spark-role", "spark-version"),
)

WORKLOAD_KINDS = (
    NATIVE_WORKLOAD,
    NATIVE_GROUP,
    KAI_GROUP,
    KUEUE_WORKLOAD,
    JOB,
    JOB_SET_KIND,
    TRAIN_JOB,
    LEADER_WORKER_SET,
    RAY_CLUSTER,
    RAY_JOB,
    WorkloadKind(
        "ray.io",
        "RayService",
        "rayservices",
        templates=ray_templates("spec.rayClusterConfig"),
        overrides=ray_groups("spec.rayClusterConfig"),
        programs=("spec.serveConfigV2",),
        billed_as="RayService",
        gang=Gang.HEAD_AND_WORKERS,
    ),
    SPARK_APPLICATION,
    WorkloadKind(
        "argoproj.io",
        "Workflow",
        "workflows",
        ("v1alpha1",),
        templates=("spec",),
        metadata_field="podMetadata",
        # A Workflow's status is no subresource, so its author can write these too.
        programs=("status.storedTemplates", "status.storedWorkflowTemplateSpec"),
        free_form=True,
        billed_as="Workflow",
        generated=("workflows.argoproj.io/",),
    ),
    WorkloadKind(
        "batch.volcano.sh",
        "Job",
        "jobs",
        ("v1alpha1",),
        templates=("spec.tasks.*.template",),
        billed_as="VolcanoJob",
        gang=Gang.DECLARED,
        generated=("volcano.sh/",),
    ),
    kubeflow_kind("PyTorchJob", "pytorch"),
    kubeflow_kind("TFJob", "tf"),
    kubeflow_kind("MPIJob", "mpi", ("v2beta1", "v1")),
    kubeflow_kind("XGBoostJob", "xgb"),
    kubeflow_kind("PaddleJob", "paddle"),
    kubeflow_kind("JAXJob", "jax"),
)

BY_NAME = {row.name: row for row in WORKLOAD_KINDS}
BY_BILLED_KIND = {row.billed_as: row for row in WORKLOAD_KINDS if row.billed_as}
GENERATED_LABEL_PREFIXES = tuple({prefix: None for row in WORKLOAD_KINDS for prefix in row.generated})
ANNOTATION_PREFIXES = tuple(prefix for row in WORKLOAD_KINDS for prefix in row.annotations)
SUSPENDABLE = tuple(row for row in WORKLOAD_KINDS if row.suspend_field)
SUSPENDED_BY_US = "slotstream/suspended"
"""An annotation on each object that the connector has suspended and has yet to resume."""

_LEADER_VALUES = {row.leader[0]: row.leader[1:] for row in WORKLOAD_KINDS if row.leader}
_LEADER_ROLES = frozenset(("master", "chief", "launcher", "head", "mpimaster", "driver", "leader"))


def is_leader(role: str, labels: Mapping[str, str]) -> bool:
    """Whether a pod's role or labels mark it as one whose loss ends its job."""
    for label, values in _LEADER_VALUES.items():
        if label in labels and labels[label] in values:
            return True
    return role.lower() in _LEADER_ROLES
