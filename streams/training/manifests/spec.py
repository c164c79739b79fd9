"""One spec for every kind of Kubeflow job."""

from typing import Any, Literal

import msgspec

from streams.settings.section import Section
from streams.settings.training import LinkTemplate

CleanPodPolicy = Literal["None", "Running", "All"]


class ReplicaSpec(Section, frozen=True):
    replicas: int | None = None
    """By default 1, or no workers for MPI. A role with none is left out."""
    restart_policy: str | None = None
    template: dict[str, Any] = {}
    """A pod template, as in a manifest."""


class JobLogs(Section, frozen=True, omit_defaults=True):
    """A job's own link templates, and the task variables that any template may use."""

    templates: tuple[LinkTemplate, ...] = ()
    context: dict[str, str] = {}


class KFSpec(Section, frozen=True):
    kind: str
    """`pytorch`, `tensorflow` or `mpi`, or the Kubernetes kind."""
    replica_specs: dict[str, ReplicaSpec] = {}
    backoff_limit: int | None = None
    active_deadline_seconds: int | None = None
    clean_pod_policy: CleanPodPolicy = "Running"
    """The operators default to `None`, under which a finished job keeps its GPUs."""
    ttl_seconds_after_finished: int | None = None
    queue: str = ""
    priority_class: str = ""
    min_available: int | None = None
    """By default an elastic job's least workers, else all the replicas that are created together."""
    user: str = ""
    topology: str = ""
    scheduler_name: str = "slotstream"
    annotations: dict[str, str] = {}
    """For the job and its pods."""
    logs: JobLogs = msgspec.field(default_factory=JobLogs)
    options: dict[str, Any] = {}
    """Further fields of the job's `spec`, such as `elasticPolicy` or `slotsPerWorker`."""
