"""What the engine needs to know of a watched Kubeflow job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

from streams.kube.gpu import GpuCatalog
from streams.kube.objects.kubeflow import KubeflowJob


@dataclass(frozen=True, slots=True)
class TrainingJob:
    min_members: int = 1
    """Its `minAvailable`, else the replicas that are created together."""
    late_members: int = 0
    """Pods made only once the others run, such as a waiting MPI launcher. No PodGroup may wait for them."""
    queue: str = ""
    priority_class: str = ""
    gpus: Fraction = Fraction(0)
    finished: bool = False
    summary: Mapping[str, Any] = field(default_factory=dict)
    """JSON for events and history: roles, phase and what log links need."""


def read_training_job(kind: str, job: KubeflowJob, gpus: GpuCatalog) -> TrainingJob:
    """`kind` is PyTorchJob, TFJob or MPIJob."""
    return TrainingJob()
