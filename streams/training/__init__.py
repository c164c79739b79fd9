"""Kubeflow training jobs: manifests, reconciliation, conditions and log links."""

from streams.kube.kubeflow import job_phase
from streams.messages.training import JobPhase
from streams.settings.training import LinkSettings, LinkTemplate
from streams.training.conditions import JobCondition, common_condition_from_mpi
from streams.training.logs.links import TaskLog, get_logs
from streams.training.manifests.generate import (
    generate_job,
    generate_mpi_job,
    generate_pytorch_job,
    generate_tf_job,
)
from streams.training.manifests.reconcile import (
    copy_job_fields,
    copy_mpi_job_fields,
    copy_pytorch_job_fields,
    copy_tf_job_fields,
)
from streams.training.manifests.spec import JobLogs, KFSpec, ReplicaSpec

__all__ = [
    "JobCondition",
    "JobLogs",
    "JobPhase",
    "KFSpec",
    "LinkSettings",
    "LinkTemplate",
    "ReplicaSpec",
    "TaskLog",
    "common_condition_from_mpi",
    "copy_job_fields",
    "copy_mpi_job_fields",
    "copy_pytorch_job_fields",
    "copy_tf_job_fields",
    "generate_job",
    "generate_mpi_job",
    "generate_pytorch_job",
    "generate_tf_job",
    "get_logs",
    "job_phase",
]
