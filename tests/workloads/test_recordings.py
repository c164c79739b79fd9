"""What real controllers did under `run --mode bind`, saved by `record`. docs/workloads.md has their versions.

In each recording the job `lab/train` waits, starts, is preempted, comes back and ends.
"""

import gzip
import json
from pathlib import Path

import pytest

from streams.kube.workloads.table import SUSPENDED_BY_US
from streams.messages import controls
from streams.messages.events import Submitted
from streams.timestamps import HOUR, parse_time
from tests.support.builders import GPU
from tests.support.scenario import Scenario

RECORDINGS = Path(__file__).with_name("recordings")


def read(name):
    with gzip.open(RECORDINGS / f"{name}.jsonl.gz") as file:
        return [json.loads(line) for line in file]


def gpu_hours_of_pods(name):
    """From binding to exit, by each pod's last status."""
    objects = {each["object"]["metadata"]["uid"]: each["object"] for each in read(name)}
    total = 0
    for pod in objects.values():
        if pod["kind"] == "Pod" and pod["metadata"]["name"].startswith("train") and "nodeName" in pod["spec"]:
            status = pod["status"]
            (bound,) = (each for each in status["conditions"] if each["type"] == "PodScheduled")
            exited = status["containerStatuses"][0]["state"]["terminated"]["finishedAt"]
            gpus = int(pod["spec"]["containers"][0]["resources"]["limits"].get(GPU, 0))
            total += gpus * (parse_time(exited) - parse_time(bound["lastTransitionTime"])) / HOUR
    return total


@pytest.mark.parametrize(
    ("name", "kind", "queue", "outcome"),
    [
        ("pytorchjob", "PyTorchJob", "default", "succeeded"),
        ("tfjob", "TFJob", "default", "succeeded"),
        ("mpijob", "MPIJob", "default", "succeeded"),
        ("volcano-job", "VolcanoJob", "default", "succeeded"),
        ("volcano-deployment", "Deployment", "default", "deleted"),
        ("jobset", "JobSet", "default", "succeeded"),
        ("leaderworkerset", "LeaderWorkerSet", "default", "deleted"),
        ("leader-ready", "LeaderWorkerSet", "default", "deleted"),
        ("raycluster", "RayCluster", "default", "deleted"),
        ("rayjob", "RayJob", "default", "succeeded"),
        ("kueue", "Job", "research", "succeeded"),
    ],
)
def test_a_job_is_one_workload_with_the_hours_of_its_pods(cli, tmp_path, name, kind, queue, outcome):
    data, events = ("--data", tmp_path / "data"), tmp_path / "events.jsonl"
    cli("replay", RECORDINGS / f"{name}.jsonl.gz", "--events", events, *data)
    rows = json.loads(cli("usage", "--by", "workload", "--by", "kind", "--by", "queue", "-o", "json", *data))

    (row,) = (each for each in rows if each["key"].startswith("lab/train"))
    assert row["key"] == f"lab/train / {kind} / {queue}"
    assert row["gpuHours"] == pytest.approx(gpu_hours_of_pods(name))
    endings = [
        event["data"]
        for event in map(json.loads, events.read_text().splitlines())
        if event["type"].endswith(".finished") and event["data"]["workload"] == "train"
    ]
    assert (endings[-1]["outcome"], endings[-1]["gpus"]) == (outcome, 16)


def play(name):
    """Show each recorded object to an engine in bind mode, and yield the cluster, the object and the outcome."""
    lines = read(name)
    cluster = Scenario(schedulerNames=["nobody"])
    for line in lines:
        show = cluster.delete if line["type"] == "DELETED" else cluster.apply
        yield cluster, line["object"], show(line["object"], time=parse_time(line["time"]))


@pytest.mark.parametrize("name", ["tfjob", "mpijob", "jobset", "rayjob"])
def test_each_operator_reports_a_suspension_so_that_the_job_is_resumed(name):
    marked = False
    for _, shown, outcome in play(name):
        if shown["metadata"]["name"] == "train" and shown["kind"].lower() == name:
            is_marked = SUSPENDED_BY_US in shown["metadata"].get("annotations", {})
            assert is_marked or not marked, "the recorded resumption came first"
            marked = is_marked
        if resumes := outcome.of(controls.ResumeJob):
            assert marked and [each.job.name for each in resumes] == ["train"]
            return
    pytest.fail("the job was never resumed")


def test_the_pods_that_kueue_preempts_are_billed_as_preempted():
    *_, (cluster, _, _) = play("kueue")
    outcomes = [each.outcome for each in cluster.allocations() if each.workload == "train"]
    assert sorted(outcomes) == ["preempted", "preempted", "succeeded", "succeeded"]


def test_a_volcano_job_is_submitted_as_such_before_it_has_pods():
    submitted = next(
        event.data
        for _, _, outcome in play("volcano-job")
        for event in outcome.of(Submitted)
        if event.subject == "lab/train"
    )
    assert (submitted.kind, submitted.pods, submitted.gpus) == ("VolcanoJob", 2, 16)
