"""Kubeflow's training jobs. As with pods, `env`, `command` and `args` must never be declared."""

from typing import Annotated

import msgspec

from streams.kubetypes.meta import Condition, Fields, KubeObject
from streams.kubetypes.pod import PodSpec

Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class TemplateMetadata(Fields):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class PodTemplate(Fields):
    metadata: TemplateMetadata = msgspec.field(default_factory=TemplateMetadata)
    spec: PodSpec = msgspec.field(default_factory=PodSpec)


class Replicas(Fields):
    replicas: Count | None = None
    restart_policy: str = ""
    template: PodTemplate = msgspec.field(default_factory=PodTemplate)


class SchedulingPolicy(Fields):
    min_available: Count | None = None
    queue: str = ""
    priority_class: str = ""


class RunPolicy(Fields):
    suspend: bool = False
    scheduling_policy: SchedulingPolicy = msgspec.field(default_factory=SchedulingPolicy)


class KubeflowSpec(Fields):
    pytorch_replica_specs: dict[str, Replicas] = {}
    tf_replica_specs: dict[str, Replicas] = {}
    mpi_replica_specs: dict[str, Replicas] = {}
    xgb_replica_specs: dict[str, Replicas] = {}
    paddle_replica_specs: dict[str, Replicas] = {}
    jax_replica_specs: dict[str, Replicas] = {}
    run_policy: RunPolicy = msgspec.field(default_factory=RunPolicy)
    main_container: str = ""
    launcher_creation_policy: str = ""
    mpi_implementation: str = ""

    @property
    def replica_specs(self) -> dict[str, Replicas]:
        """By role. Each kind has its own field for them."""
        return (
            self.pytorch_replica_specs
            or self.tf_replica_specs
            or self.mpi_replica_specs
            or self.xgb_replica_specs
            or self.paddle_replica_specs
            or self.jax_replica_specs
        )


class KubeflowStatus(Fields):
    conditions: list[Condition] = []
    completion_time: str | None = None


class KubeflowJob(KubeObject):
    spec: KubeflowSpec = msgspec.field(default_factory=KubeflowSpec)
    status: KubeflowStatus = msgspec.field(default_factory=KubeflowStatus)
