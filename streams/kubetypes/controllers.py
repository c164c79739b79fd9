"""The objects that make pods: Jobs, JobSets, LeaderWorkerSets, and those of Ray and Kubeflow Trainer."""

import msgspec

from streams.kubetypes.kubeflow import Count, PodTemplate
from streams.kubetypes.meta import Condition, Fields, KubeObject


class ControllerSpec(Fields):
    suspend: bool = False
    shutdown_after_job_finishes: bool = False


class ControllerStatus(Fields):
    conditions: list[Condition] = []
    job_deployment_status: str = ""
    job_status: str = ""


class Controller(KubeObject):
    """A TrainJob or a RayJob. Its size is read from the JobSet or the RayCluster that it makes."""

    spec: ControllerSpec = msgspec.field(default_factory=ControllerSpec)
    status: ControllerStatus = msgspec.field(default_factory=ControllerStatus)


class FailureRule(Fields):
    action: str = ""
    on_pod_conditions: list[Condition] = []


class FailurePolicy(Fields):
    rules: list[FailureRule] = []


class BatchJobSpec(Fields):
    parallelism: Count = 1
    completions: Count | None = None
    backoff_limit: Count = 6
    backoff_limit_per_index: Count | None = None
    pod_failure_policy: FailurePolicy | None = None


class BatchJobStatus(Fields):
    succeeded: Count = 0
    failed: Count = 0
    conditions: list[Condition] = []


class BatchJob(KubeObject):
    spec: BatchJobSpec = msgspec.field(default_factory=BatchJobSpec)
    status: BatchJobStatus = msgspec.field(default_factory=BatchJobStatus)


class JobTemplate(Fields):
    class Marks(Fields):
        annotations: dict[str, str] = {}

    metadata: Marks = msgspec.field(default_factory=Marks)
    spec: BatchJobSpec = msgspec.field(default_factory=BatchJobSpec)


class Dependency(Fields):
    name: str = ""
    status: str = ""


class ReplicatedJob(Fields):
    name: str = ""
    replicas: Count = 1
    template: JobTemplate = msgspec.field(default_factory=JobTemplate)
    depends_on: list[Dependency] = []


class StartupPolicy(Fields):
    startup_policy_order: str = ""


class JobSetSpec(Fields):
    suspend: bool = False
    replicated_jobs: list[ReplicatedJob] = []
    startup_policy: StartupPolicy = msgspec.field(default_factory=StartupPolicy)


class JobSet(KubeObject):
    spec: JobSetSpec = msgspec.field(default_factory=JobSetSpec)
    status: ControllerStatus = msgspec.field(default_factory=ControllerStatus)


class LeaderWorkerTemplate(Fields):
    worker_template: PodTemplate = msgspec.field(default_factory=PodTemplate)


class LeaderWorkerSetSpec(Fields):
    startup_policy: str = ""
    leader_worker_template: LeaderWorkerTemplate = msgspec.field(default_factory=LeaderWorkerTemplate)


class LeaderWorkerSet(KubeObject):
    spec: LeaderWorkerSetSpec = msgspec.field(default_factory=LeaderWorkerSetSpec)


class HeadGroup(Fields):
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)


class WorkerGroup(Fields):
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)
    replicas: Count | None = None
    min_replicas: Count = 0
    max_replicas: Count = 2**31 - 1
    num_of_hosts: Count = 1
    suspend: bool = False


class RayClusterSpec(Fields):
    enable_in_tree_autoscaling: bool = False
    head_group_spec: HeadGroup = msgspec.field(default_factory=HeadGroup)
    worker_group_specs: list[WorkerGroup] = []


class RayCluster(KubeObject):
    spec: RayClusterSpec = msgspec.field(default_factory=RayClusterSpec)
