import pytest

from tests.support.servers.kubernetes import definition
from tests.support.training import KUBEFLOW_CRDS, kubeflow_definition


@pytest.fixture(scope="module")
def small_crds(kubernetes_server):
    """PyTorchJob, MPIJob v1 and the other operators' kinds. TFJob is missing."""
    others = [
        definition("trainer.kubeflow.org/v1alpha1", "TrainJob"),
        definition("trainer.kubeflow.org/v1alpha1", "ClusterTrainingRuntime", namespaced=False),
        definition("jobset.x-k8s.io/v1alpha2", "JobSet"),
    ]
    kubernetes_server.uninstall(*KUBEFLOW_CRDS)
    kubernetes_server.install(kubeflow_definition("pytorch"), kubeflow_definition("mpi"), *others)
    yield
    kubernetes_server.uninstall(*KUBEFLOW_CRDS, *(each["metadata"]["name"] for each in others))


@pytest.fixture
def job_command(cli, kube, tmp_path):
    """`slotstream job ...` against the test's API server, with a dashboard to link to."""
    (config := tmp_path / "dashboard.yaml").write_text(
        "training: {links: {dashboardUrl: https://dash.example}}"
    )
    options = ("--kubeconfig", kube.kubeconfig, "--config", config)
    return lambda verb, *arguments: cli("job", verb, *options, *arguments)
