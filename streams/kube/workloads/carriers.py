"""Kinds outside the table of workloads from which a controller copies a user's name towards pods.

The admission policies trust those controllers, so they must check each of these kinds as well.
"""

from streams.kube.workloads.table import WorkloadKind, kubeflow_kind, ray_groups, ray_templates

_TEMPLATE = ("spec.template",)
_RAY_CRON = "spec.jobTemplate.rayClusterSpec"
_RUNTIME_JOBS = "spec.template.spec.replicatedJobs.*.template"

CARRIER_KINDS = (
    WorkloadKind("", "ReplicationController", "replicationcontrollers", templates=_TEMPLATE),
    WorkloadKind("apps", "Deployment", "deployments", templates=_TEMPLATE),
    WorkloadKind("apps", "ReplicaSet", "replicasets", templates=_TEMPLATE),
    WorkloadKind("apps", "StatefulSet", "statefulsets", templates=_TEMPLATE),
    WorkloadKind("apps", "DaemonSet", "daemonsets", templates=_TEMPLATE),
    # StatefulSets and LeaderWorkerSets make pods from their earlier revisions too.
    WorkloadKind("apps", "ControllerRevision", "controllerrevisions", programs=("data",), free_form=True),
    WorkloadKind("batch", "CronJob", "cronjobs", templates=("spec.jobTemplate.spec.template",)),
    kubeflow_kind("MXJob", "mx"),
    WorkloadKind(
        "trainer.kubeflow.org",
        "TrainingRuntime",
        "trainingruntimes",
        overrides=(
            "spec.template.metadata",
            f"{_RUNTIME_JOBS}.metadata",
            f"{_RUNTIME_JOBS}.spec.template.metadata",
        ),
        shared=True,
    ),
    WorkloadKind(
        "ray.io",
        "RayCronJob",
        "raycronjobs",
        templates=(*ray_templates(_RAY_CRON), "spec.jobTemplate.submitterPodTemplate"),
        overrides=ray_groups(_RAY_CRON),
        programs=("spec.jobTemplate.entrypoint", "spec.jobTemplate.runtimeEnvYAML"),
    ),
    WorkloadKind(
        "sparkoperator.k8s.io",
        "ScheduledSparkApplication",
        "scheduledsparkapplications",
        templates=_TEMPLATE,
        metadata_field="driver",
        overrides=("spec.template.driver.template.metadata",),
    ),
    WorkloadKind(
        "sparkoperator.k8s.io",
        "SparkConnect",
        "sparkconnects",
        templates=("spec.server.template",),
        programs=("spec.image", "spec.sparkConf"),
    ),
    WorkloadKind(
        "argoproj.io",
        "CronWorkflow",
        "cronworkflows",
        templates=("spec.workflowSpec",),
        metadata_field="podMetadata",
        free_form=True,
    ),
    WorkloadKind(
        "argoproj.io",
        "WorkflowTemplate",
        "workflowtemplates",
        programs=("spec",),
        free_form=True,
        shared=True,
    ),
    WorkloadKind(
        "batch.volcano.sh", "CronJob", "cronjobs", templates=("spec.jobTemplate.spec.tasks.*.template",)
    ),
    WorkloadKind(
        "flow.volcano.sh",
        "JobTemplate",
        "jobtemplates",
        overrides=("spec.tasks.*.template.metadata",),
        shared=True,
    ),
    WorkloadKind("flow.volcano.sh", "JobFlow", "jobflows", programs=("spec.flows",), free_form=True),
)
