"""A researcher who may touch only jobs and pods asks a real `run`, on a real API server, with a user's token."""

import json

import pytest

from streams.timestamps import HOUR, SECOND, parse_time
from tests.support.servers.kafka import Running
from tests.support.servers.kubernetes import node_of, restricted_kubeconfig
from tests.support.training import KUBEFLOW_CRDS, kubeflow_definition, kubeflow_pods
from tools.stack.manifests import manifest, node, pod

RESEARCHER = [
    {"verbs": ["get", "create"], "apiGroups": ["kubeflow.org", ""], "resources": ["pytorchjobs", "pods"]}
]
CONFIG = {
    "billing": {"prices": [{"gpuHour": 2, "cpuHour": 0.5}]},
    "scheduling": {"budgets": [{"user": "*", "gpuHours": 100}]},
}


@pytest.fixture(params=["alone", "with Kafka"])
def scheduler(request, kube, tmp_path):
    kube.uninstall(*KUBEFLOW_CRDS)
    kube.install(kubeflow_definition("pytorch"))
    config = CONFIG | {"kubernetes": {"leaseName": f"forecast-{request.param_index}"}}
    options = ["--mode", "bind", "--kubeconfig", kube.kubeconfig, "--data", tmp_path / "data"]
    if request.param == "alone":
        (tmp_path / "config.json").write_text(json.dumps(config))
        options += ["--config", tmp_path / "config.json"]
    else:
        options += request.getfixturevalue("kafka").options(**config)
    with Running("scheduler", options, tmp_path) as process:
        yield process
    kube.uninstall(*KUBEFLOW_CRDS)


def test_a_dry_run_is_followed_by_what_it_said(scheduler, kube, cli, tmp_path, monkeypatch):
    kube.create(node("a")), kube.create(node("b"))
    # Admission gives each pod two cores, which the job does not mention.
    kube.create(
        manifest(
            "v1", "LimitRange", "cores", spec={"limits": [{"type": "Container", "default": {"cpu": "2"}}]}
        )
    )
    rival = kube.create(
        pod("rival", 8, annotations={"slotstream/time-limit": "2h", "slotstream/user": "bob"})
    )
    scheduler.wait_until(lambda: node_of(kube, rival))
    bound = parse_time(kube.get(rival)["status"]["conditions"][0]["lastTransitionTime"])
    # The answer comes from the last checkpoint, and only for a cluster that the history knows to be watched.
    marks = ("sql", "SELECT max(mark_ms) AS mark FROM clusters", "-o", "json", "--data", tmp_path / "data")
    scheduler.wait_until(lambda: json.loads(cli(*marks))[0]["mark"] > bound + 3 * SECOND)
    monkeypatch.setenv(
        "SLOTSTREAM_HTTP_TOKEN", cli("token", "create", "--user", "ann", "--data", tmp_path / "data").strip()
    )
    own = restricted_kubeconfig(kube, tmp_path / "researcher", RESEARCHER)
    apply = ["job", "apply", "tune", "--image", "i", "--gpus", 8, "--user", "ann", "--kubeconfig", own]

    later = json.loads(cli(*apply, "--workers", 1, "--dry-run", "--server", scheduler.url, "-o", "json"))
    *_, start, cost, summary = cli(*apply, "--dry-run", "--data", tmp_path / "data").splitlines()

    assert later["verdict"] == "later"
    assert parse_time(later["start"]) == pytest.approx(bound + 2 * HOUR, abs=2 * SECOND)
    assert (start, cost) == (
        "Start: fits now",
        "Cost: 17.00 USD per hour (GPUs 16.00, CPU 1.00, memory 0.00)",
    )
    assert summary == "PyTorchJob default/tune created (dry run): Master 1; 8 GPUs"
    assert [each["metadata"]["name"] for each in kube.items("v1", "Pod")] == ["rival"]
    assert "tune" not in cli("events", "--data", tmp_path / "data")

    cli(*apply)
    [master] = map(kube.create, kubeflow_pods(kube.get(manifest("kubeflow.org/v1", "PyTorchJob", "tune"))))
    scheduler.wait_until(lambda: node_of(kube, master))
