"""Every kind of training job that can be followed, and how its pods are found."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class JobKind:
    name: str
    """As `--kind` takes it."""
    kind: str
    group: str
    versions: tuple[str, ...]
    job_label: str

    @property
    def plural(self) -> str:
        return f"{self.kind.lower()}s"


_KUBEFLOW = "training.kubeflow.org/job-name"
_JOB_SET = "jobset.sigs.k8s.io/jobset-name"

JOB_KINDS = {
    kind.name: kind
    for kind in (
        JobKind("pytorch", "PyTorchJob", "kubeflow.org", ("v1",), _KUBEFLOW),
        JobKind("tensorflow", "TFJob", "kubeflow.org", ("v1",), _KUBEFLOW),
        JobKind("mpi", "MPIJob", "kubeflow.org", ("v2beta1", "v1"), _KUBEFLOW),
        JobKind("trainjob", "TrainJob", "trainer.kubeflow.org", ("v1alpha1",), _JOB_SET),
        JobKind("jobset", "JobSet", "jobset.x-k8s.io", ("v1alpha2",), _JOB_SET),
        JobKind("volcano", "Job", "batch.volcano.sh", ("v1alpha1",), "volcano.sh/job-name"),
    )
}
BY_KIND = {kind.kind: kind for kind in JOB_KINDS.values()}
