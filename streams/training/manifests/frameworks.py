"""How the kinds of job that slotstream generates differ from one another."""

from dataclasses import dataclass
from typing import Any, Literal

from streams.errors import InvalidInputError
from streams.kube.kubeflow import CONTAINER_NAMES

Manifest = dict[str, Any]
"""A Kubernetes object as JSON."""
MpiVersion = Literal["v1", "v2beta1"]


@dataclass(frozen=True, slots=True)
class Framework:
    name: str
    kind: str
    version: str
    replica_field: str
    roles: tuple[str, ...]
    own_fields: tuple[str, ...]
    """What its `spec` has besides the replicas and the run policy."""
    restart_policies: tuple[str, ...] = ("Never", "OnFailure", "Always", "ExitCode")

    @property
    def api_version(self) -> str:
        return f"kubeflow.org/{self.version}"

    @property
    def container(self) -> str:
        return CONTAINER_NAMES[self.kind]


PYTORCH = Framework(
    "pytorch",
    "PyTorchJob",
    "v1",
    "pytorchReplicaSpecs",
    ("Master", "Worker"),
    ("elasticPolicy", "nprocPerNode"),
)
TENSORFLOW = Framework(
    "tensorflow",
    "TFJob",
    "v1",
    "tfReplicaSpecs",
    ("Chief", "Master", "Worker", "PS", "Evaluator"),
    ("enableDynamicWorker", "successPolicy"),
)
MPI_V1 = Framework(
    "mpi",
    "MPIJob",
    "v1",
    "mpiReplicaSpecs",
    ("Launcher", "Worker"),
    ("mainContainer", "slotsPerWorker"),
)
MPI_V2 = Framework(
    "mpi",
    "MPIJob",
    "v2beta1",
    "mpiReplicaSpecs",
    ("Launcher", "Worker"),
    (
        "launcherCreationPolicy",
        "mpiImplementation",
        "runLauncherAsWorker",
        "slotsPerWorker",
        "sshAuthMountPath",
    ),
    ("Never", "OnFailure"),
)


def framework_of(kind: str, mpi_version: str = "v2beta1") -> Framework:
    """Find a framework by its name or its Kubernetes kind, in any letter case."""
    if mpi_version not in (MPI_V1.version, MPI_V2.version):
        raise InvalidInputError(f"MPIJob {mpi_version[:40]!r} is not supported: use v1 or v2beta1")
    for framework in (PYTORCH, TENSORFLOW, MPI_V1 if mpi_version == MPI_V1.version else MPI_V2):
        if kind.lower() in (framework.name, framework.kind.lower()):
            return framework
    raise InvalidInputError(f"the kind {kind[:40]!r} cannot be generated: use pytorch, tensorflow or mpi")


def replica_specs(job: Manifest) -> dict[str, Manifest]:
    """Return the roles of a Kubeflow job by name. A job of another operator has none."""
    return next((roles for key, roles in job.get("spec", {}).items() if key.endswith("ReplicaSpecs")), {})
