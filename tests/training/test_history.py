"""From watch events through the engine and ClickHouse to `job status` and `job logs`."""

import json

import msgspec
import pytest

from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.training import JobLogs, LinkTemplate
from streams.training.history import job_log_links
from tests.support.builders import bound, manifest, node
from tests.support.scenario import Scenario
from tests.support.training import conditions, job, kubeflow_pods, template, volcano_job_pods, with_uids

TIMES = "https://l.example/{{.podName}}/{{.containerID}}?{{.podRFC3339StartTime}}&{{.podRFC3339FinishTime}}"
DASHBOARD = {"training": {"links": {"dashboardUrl": "https://dash.example"}}}


def mpi_job(generation=1):
    logs = JobLogs((LinkTemplate("Own", (TIMES,)),))
    [made] = with_uids(
        [job("mpi", {"Launcher": 1, "Worker": 2}, 4, user="ann", logs=logs, mpi_version="v1")], generation
    )
    return made, with_uids(kubeflow_pods(made), generation)


def running(pod, since):
    made = bound(pod, "a", since)
    made["status"]["containerStatuses"] = [
        {"name": "mpi", "containerID": f"containerd://{since.replace(':', '')}"}
    ]
    return made


@pytest.fixture
def ask(cli, warehouse, data_folder, tmp_path):
    """Store what a scenario has said so far, and run a command on it."""
    config = tmp_path / "config.json"
    prices = [{"gpuHour": 2}, {"gpuHour": 3, "from": "2026-03-03"}]
    config.write_text(json.dumps({"billing": {"prices": prices}}))

    def run(cluster, *arguments):
        assert warehouse.store(cluster.records, cluster.events) == []
        return json.loads(cli(*arguments, "--data", data_folder, "--config", config, "-o", "json"))

    return run


def test_a_job_is_followed_from_before_its_pods_to_after_their_deletion(ask, warehouse):
    made, (launcher, *workers) = mpi_job()
    cluster = Scenario(node("a"), made, mode="observe")
    status = ask(cluster, "job", "status", "tune", "--offline")
    assert [status[key] for key in ("kind", "phase", "user", "gpus", "gpuHours")] == [
        "MPIJob",
        "Created",
        "ann",
        8,
        0,
    ]
    [listed] = ask(cluster, "job", "list", "--offline")
    assert [listed[key] for key in ("name", "phase", "roles", "user")] == [
        "tune",
        "Created",
        "Launcher:1,Worker:2",
        "ann",
    ]
    [run] = warehouse.query("SELECT job_uid FROM jobs")
    expected = job_log_links(warehouse, msgspec.convert(DASHBOARD, Settings), "test", run["job_uid"])
    assert [link.pod for link in expected.links] == ["tune-launcher", "tune-worker-0", "tune-worker-1"]
    assert expected.withheld == ["Own: withheld where containerID is not known"]

    cluster.apply([running(pod, "09:00") for pod in (launcher, *workers)], time="09:00")
    cluster.delete("tune-worker-1", time="10:00")
    replacement = mpi_job(2)[1][2]
    cluster.apply(running(replacement, "10:30"), time="10:30")
    cluster.finish("tune-launcher", time="11:00")
    cluster.apply(made | {"status": {"conditions": conditions("Succeeded")}})
    cluster.advance("12:00")
    status = ask(cluster, "job", "status", "tune", "--offline")
    assert (status["phase"], status["holdsGpusAfterFinishing"], status["heldGpus"]) == ("Succeeded", True, 8)
    assert (status["gpuHours"], status["cost"]) == (4 * (3 + 1 + 1.5), 44)
    [listed] = ask(cluster, "job", "list", "--offline")
    assert (listed["phase"], listed["gpuHours"]) == ("Succeeded", status["gpuHours"])
    [top] = ask(cluster, "top", "job")
    assert [top[key] for key in ("kind", "phase", "holdsGpusAfterFinishing", "gpuHours")] == [
        "MPIJob",
        "Succeeded",
        True,
        22,
    ]

    cluster.delete("tune-launcher", "tune-worker-0", "tune-worker-1", made, time="13:00")
    status = ask(cluster, "job", "status", "tune")
    assert (status["phase"], status["holdsGpusAfterFinishing"], status["gpuHours"]) == (
        "Succeeded",
        False,
        30,
    )
    links = ask(cluster, "job", "logs", "tune", "--role", "worker")
    assert [link["uri"].replace("2026-03-02T", "").replace("%3A00Z", "") for link in links] == [
        "https://l.example/tune-worker-0/0900?09%3A00&13%3A00",
        "https://l.example/tune-worker-1/0900?09%3A00&10%3A00",
        "https://l.example/tune-worker-1/1030?10%3A30&13%3A00",
    ]
    stored = job_log_links(warehouse, Settings(), "test", run["job_uid"])
    assert [link.uri for link in stored.links if link.role == "Worker"] == [link["uri"] for link in links]


def test_the_phase_written_after_the_last_pod_ended_reaches_the_history(ask):
    made, pods = mpi_job()
    cluster = Scenario(node("a"), made, [running(pod, "08:00") for pod in pods], mode="observe")
    cluster.apply(made | {"status": {"conditions": conditions("Running")}})
    cluster.finish([pod["metadata"]["name"] for pod in pods], time="09:00", phase="Failed")
    cluster.apply(made | {"status": {"conditions": conditions("Running=False", "Failed")}}, time="09:00:02")
    status = ask(cluster, "job", "status", "tune", "--offline")
    assert (status["phase"], status["reason"]) == ("Failed", "JobFailed")


def test_cost_follows_a_price_change_and_leaves_out_an_earlier_namesake(ask):
    first, first_pods = mpi_job()
    cluster = Scenario(node("a"), first, [running(pod, "08:00") for pod in first_pods], mode="observe")
    cluster.delete(first, first_pods, time="09:00")
    assert ask(cluster, "job", "status", "tune", "--offline")["phase"] == "Deleted"

    second, second_pods = mpi_job(2)
    cluster.apply(second, [running(pod, "23:00") for pod in second_pods], time="23:00")
    cluster.advance(2 * 3600)
    status = ask(cluster, "job", "status", "tune", "--offline")
    assert (status["gpuHours"], status["cost"], len(status["pods"])) == (16, 8 * 2 + 8 * 3, 3)


def test_a_job_that_is_not_watched_is_known_by_its_pods(ask):
    tasks = [
        {"name": "ps", "replicas": 1, "template": template("c")},
        {"name": "worker", "replicas": 2, "template": template("c", 2)},
    ]
    made = manifest("batch.volcano.sh/v1alpha1", "Job", "tune", "ml", spec={"tasks": tasks})
    pods = [bound(pod, "a", "08:00") for pod in with_uids(volcano_job_pods(made))]
    cluster = Scenario(node("a"), pods, mode="observe")
    cluster.advance("09:00")
    status = ask(cluster, "job", "status", "ml/tune", "--offline")
    assert (status["kind"], status["phase"], status["gpuHours"]) == ("VolcanoJob", "Running", 4)
    assert [(role["role"], role["replicas"]) for role in status["roles"]] == [("Worker", 2), ("PS", 1)]
    with pytest.raises(
        InvalidInputError, match="no training job default/tune was found; the cluster could not be asked"
    ):
        ask(cluster, "job", "status", "tune")
