"""What the random states do not cover, and what a viewer with a scope is told."""

from datetime import datetime
from itertools import product

import msgspec
import pytest

from streams.access.scope import ADMIN, Viewer
from streams.cli.commands.job._forecast import describe_forecast
from streams.endpoints.forecast import forecast
from streams.endpoints.reader import Reader
from streams.errors import ForbiddenError, InvalidInputError
from streams.forecast.lookahead import look_ahead
from streams.forecast.messages import Question
from streams.settings import Settings
from streams.simulator.cluster_copy import ClusterCopy
from streams.timestamps import DAY
from streams.training import generate_job
from streams.training.manifests.device_claims import claim_templates
from streams.training.manifests.jobfile import JobFile
from streams.training.manifests.shorthand import expand
from tests.support import devices
from tests.support.builders import GPU, at, manifest, node, pod
from tests.support.scenario import Scenario
from tests.support.two_teams import RIVAL, scheduled_morning, store_two_teams
from tests.support.warehouse import store_billing

TWO_HOURS = {"slotstream/time-limit": "2h"}


def job(namespace="ml", **fields):
    spec = expand(
        msgspec.convert({"image": "i", "gpus": 8, "user": "alice", **fields}, JobFile), {}, "slotstream"
    )
    return generate_job("tune", namespace, {}, spec)


def ask(cluster, made, mode="bind", **options):
    templates = {each["metadata"]["name"]: each["spec"]["spec"] for each in claim_templates(made)}
    copy = ClusterCopy("test", cluster.settings, list(cluster.table.items()))
    return look_ahead(copy, mode, Question(job=made, claim_templates=templates), **options)


def quota(hard, used):
    amounts = {"hard": {f"requests.{GPU}": str(hard)}, "used": {f"requests.{GPU}": str(used)}}
    return manifest("v1", "ResourceQuota", "lab", "ml", spec={"hard": amounts["hard"]}, status=amounts)


@pytest.mark.parametrize(
    ("fields", "present", "verdict", "words"),
    [
        ({"workers": 81}, [], "never", "even empty nodes would hold only 2 of the 82 pods"),
        ({"queue": "visoin"}, [], "never", "the queue visoin does not exist"),
        ({"volumes": ["data:/d"]}, [], "never", "the claim data does not exist"),
        ({"gpuModel": "H100"}, [], "never", "no known GPU model"),
        ({}, [quota(4, 0)], "never", "4 can be had in the ResourceQuota lab"),
        ({}, [quota(16, 10)], "unknown", "6 can be had in the ResourceQuota lab"),
        (
            {"cpu": 64},
            [pod(f"agent-{n}", 0, cpu=1, owner=("DaemonSet", "agent"), nodeName=n) for n in "ab"],
            "never",
            "cpu",
        ),
        ({"cpu": 64}, [pod(f"other-{n}", 0, cpu=1, nodeName=n) for n in "ab"], "unknown", "cpu"),
        ({"schedulerName": "volcano"}, [], "unknown", "left to the scheduler volcano"),
        ({"options": {"runPolicy": {"suspend": True}}}, [], "unknown", "it is suspended"),
        ({"template": {"spec": {"volumes": [{"name": "scratch", "ephemeral": {}}]}}}, [], "now", ""),
        (
            {"kind": "mpi", "workers": 2, "options": {"launcherCreationPolicy": "WaitForWorkersReady"}},
            [],
            "now",
            "",
        ),
        ({"minWorkers": 2, "maxWorkers": 9, "workers": 9}, [], "now", ""),
    ],
)
def test_the_verdict_and_its_cause(fields, present, verdict, words):
    outlook = ask(Scenario(node("a"), node("b"), present), job(**fields))
    assert outlook.verdict == verdict
    assert words in outlook.message


def test_a_scheduler_that_does_not_bind_starts_nothing():
    outlook = ask(Scenario(node("a"), mode="shadow"), job(), "shadow")
    assert (outlook.verdict, outlook.reason) == ("never", "NotBinding")


def test_a_spent_budget_is_waited_out_unless_time_is_short():
    cluster = Scenario(
        node("a"), budgets=[{"user": "alice", "gpuHours": 8, "period": "daily", "whenSpent": "stop"}]
    )
    cluster.start(pod("earlier", 8, annotations={"slotstream/user": "alice"}))
    cluster.finish("earlier", time="10:00")
    outlook = ask(cluster, job())
    assert (outlook.verdict, outlook.reason, outlook.start) == ("later", "BudgetSpent", at("00:00") + DAY)
    assert ask(cluster, job(), out_of_time=lambda: True).verdict == "unknown"


def test_devices_are_freed_with_the_claim_that_holds_them():
    cluster = Scenario(node("a", 0), devices.device_class(), devices.cards("a", 4))
    placed = cluster.apply(devices.claimant("earlier", devices.exactly(3), annotations=TWO_HOURS))
    cluster.apply(devices.written_claims(cluster, placed))
    cluster.confirm(placed)
    starts = [ask(cluster, job(gpus=count, deviceClass="gpu")) for count in (1, 2, 5)]
    assert [(each.verdict, each.start) for each in starts] == [
        ("now", at("08:00")),
        ("later", at("10:00")),
        ("never", None),
    ]
    assert starts[1].holdings[0][0].amounts["gpu"] == 2


@pytest.mark.parametrize(
    "change",
    [
        {"kind": "Pod"},
        {"metadata": {"name": "tune"}},
        {"spec": {}},
        {"spec": {"pytorchReplicaSpecs": []}},
        {"spec": {"pytorchReplicaSpecs": {"Worker": {"replicas": 10**9, "template": {"spec": {}}}}}},
        {"spec": {"pytorchReplicaSpecs": {"Worker": {"template": {"spec": {"containers": 1}}}}}},
    ],
)
def test_a_malformed_job_is_refused(change):
    copy = ClusterCopy("test", Settings(), list(Scenario(node("a")).table.items()))
    with pytest.raises(InvalidInputError):
        look_ahead(copy, "bind", Question(job=job() | change))


def test_the_answer_in_words(warehouse):
    prices = [{"gpuHour": 2, "cpuHour": 0.1, "memoryGibHour": 0.01}, {"model": "H100", "gpuHour": 4}]
    store_billing(warehouse, {"prices": prices})
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=9)
    cluster = Scenario(
        [node(each.lower(), labels={"nvidia.com/gpu.product": each}) for each in ("A100", "H100")], urgent
    )
    cluster.start(pod("old", 8, nodeSelector={"kubernetes.io/hostname": "h100"}, annotations=TWO_HOURS))

    def words(**fields):
        made = job(**fields)
        answer = forecast(Reader(warehouse, Settings(), ADMIN), "test", ask(cluster, made))
        return list(describe_forecast(answer, made, exists=False))

    def clock(time):
        return f"at about {datetime.fromtimestamp(at(time) / 1000).astimezone():%H:%M %Z}"

    assert words() == ["Start: fits now", "Cost: 16.00 to 32.00 USD per hour, depending on its nodes"]
    start, deadline, cost = words(gpuModel="H100", cpu=10, memory="50Gi", activeDeadlineSeconds=3600)
    assert start.startswith(f"Start: {clock('10:00')}")
    assert "Until then it would wait, because a pod needs 8 nvidia.com/gpu" in start
    assert deadline == "Deadline: its 1h0m count from submission, so it would fail first"
    assert cost == "Cost: 33.50 USD per hour (GPUs 32.00, CPU 1.00, memory 0.50)"
    assert words(gpuModel="H100", priorityClass="urgent")[0] == (
        f"Start: fits now, by evicting 1 pod with 8 GPUs, of ml/old;"
        f" it would start once they have stopped, {clock('08:00')}"
    )


def test_a_viewer_with_a_scope_hears_no_name_of_another_team(warehouse):
    store_two_teams(warehouse)
    cluster = scheduled_morning()
    cluster.apply(manifest("scheduling.k8s.io/v1", "PriorityClass", "top", value=60))
    cluster.apply(quota(0, 0) | manifest("v1", "ResourceQuota", "rival-quota", "rival-ns"))
    questions = {
        "victim": job(queue="shared", priorityClass="top"),
        "reservation": job(queue="shared", gpus=1),
        "quota": job("rival-ns", queue="shared"),
    }
    outlooks = {name: ask(cluster, made) for name, made in questions.items()}

    def told(viewer, name):
        answer = forecast(Reader(warehouse, Settings(), viewer), "test", outlooks[name])
        return msgspec.json.encode(answer).decode().replace("jobs in rival-ns", "")

    team, user = Viewer("team", "vision"), Viewer("user", "alice")
    assert all(RIVAL in told(ADMIN, name) for name in questions)
    for viewer, name in product((team, user), ("victim", "reservation")):
        assert RIVAL not in told(viewer, name)
        assert "another job" in told(viewer, name)
    assert RIVAL not in told(user, "quota")
    assert "rival-quota" in told(Viewer("team", "rival-team"), "quota")
    with pytest.raises(ForbiddenError):
        told(team, "quota")
