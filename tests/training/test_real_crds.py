"""Generated jobs against the CRDs that Kubeflow ships."""

import pytest
import yaml

from tests.support.training import KUBEFLOW_CRDS

FLAGS = (
    *("--image", "train:1", "--workers", 3, "--gpus", 8, "--cpu", 4, "--memory", "1Gi"),
    *("--shared-memory", "1Gi", "-v", "data:/data", "-e", "A=1", "-l", "team=a", "--topology", "rack"),
    *("--queue", "research", "--priority", "system-cluster-critical"),
    *("--backoff-limit", 0, "--deadline", "1h", "--ttl", "1d"),
)


def install(kube, shared_data, *names):
    kube.uninstall(*(f"{name.partition('.')[0]}.kubeflow.org" for name in names))
    paths = (shared_data / "manifests" / "crds" / f"kubeflow.org_{name}.yaml" for name in names)
    kube.install(*(yaml.load(path.read_bytes(), yaml.CSafeLoader) for path in paths))


@pytest.fixture
def remove_crds(kube):
    yield
    kube.uninstall(*KUBEFLOW_CRDS)


def test_every_kind_and_example_is_accepted_and_not_written_twice(
    shared_data, kube, job_command, remove_crds
):
    examples = shared_data / "manifests" / "examples"

    def apply_twice(api_version, kind, name, *arguments):
        arguments = (name, "-n", "default", *arguments)
        manifest = {"apiVersion": f"kubeflow.org/{api_version}", "kind": kind, "metadata": {"name": name}}
        assert " created: " in job_command("apply", *arguments)
        first = kube.get(manifest)
        assert " unchanged: " in job_command("apply", *arguments)
        assert kube.get(manifest)["metadata"]["resourceVersion"] == first["metadata"]["resourceVersion"]
        assert " updated: " in job_command("apply", *arguments, "-l", "round=3")

    def apply_examples(api_version, kind, pattern, expected):
        paths = sorted(examples.glob(pattern))
        assert len(paths) == expected
        for path in paths:
            apply_twice(api_version, kind, path.stem, "-f", path)

    install(kube, shared_data, "pytorchjobs", "tfjobs", "mpijobs.v1")
    apply_twice("v1", "PyTorchJob", "torch", *FLAGS)
    apply_twice("v1", "PyTorchJob", "elastic", *FLAGS, "--min-workers", 2, "--max-workers", 4)
    apply_twice(
        "v1", "TFJob", "flow", *FLAGS, "--kind", "tensorflow", "--chief", "--ps", 2, "--evaluators", 1
    )
    apply_twice("v1", "MPIJob", "mpi", *FLAGS, "--kind", "mpi")
    apply_examples("v1", "PyTorchJob", "pytorchjob-*", 3)
    apply_examples("v1", "TFJob", "tfjob-*", 2)
    apply_examples("v1", "MPIJob", "mpijob-v1-*", 1)

    install(kube, shared_data, "mpijobs.v2beta1")
    apply_twice("v2beta1", "MPIJob", "mpi", *FLAGS, "--kind", "mpi")
    apply_examples("v2beta1", "MPIJob", "mpijob-v2beta1-*", 2)
    assert "/mpi-launcher/job?" in job_command("logs", "mpi")
