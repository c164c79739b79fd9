"""A morning of two teams under the real scheduler. Every name of the second team holds the word RIVAL."""

from streams.messages import events
from streams.messages.records import PolicyChange
from streams.warehouse.queries.gpu_samples import GpuSample, store_samples
from tests.support.builders import at, node, pod, pod_group, queue
from tests.support.scenario import Scenario
from tests.support.warehouse import allocation, store_billing

RIVAL = "rival"
BILLING = {
    "prices": [{"gpuHour": 2}],
    "teams": [
        {"name": "vision", "namespaces": ["ml"], "users": ["alice"]},
        {"name": "rival-team", "namespaces": ["rival-ns"], "users": ["rival-user"]},
    ],
}
BUDGETS = [
    {"user": "*", "gpuHours": 500, "warnAt": [0.001]},
    {"queue": "rival-queue", "gpuHours": 500},
]


def ours(name, gpus, user="alice", queue="shared", **options):
    return pod(name, gpus, queue=queue, labels={"slotstream/user": user, "project": "eyes"}, **options)


def theirs(name, gpus, queue="shared", **options):
    labels = {"slotstream/user": "rival-user", "rival-label": "rival-value"} | options.pop("labels", {})
    return pod(f"rival-{name}", gpus, namespace="rival-ns", queue=queue, labels=labels, **options)


def scheduled_morning():
    kept = {"labels": {"kept-for": "rival-team"}}
    queues = [queue("shared"), queue("rival-queue"), queue("etl", capability={"cpu": "4"})]
    cluster = Scenario(node("n1"), node("n2", **kept), queues, budgets=BUDGETS, gangTimeout="10h")
    cluster.start(theirs("long", 2, "rival-queue"), ours("steady", 2, "carol", priority=99))

    cluster.start(ours("victim", 8), time="08:30")
    cluster.start(theirs("urgent", 8, priority=50), time="09:00")
    cluster.confirm(cluster.delete("victim"))

    first = {"kubernetes.io/hostname": "n1"}
    cluster.start(theirs("large", 8, priority=40, preemptionPolicy="Never", nodeSelector=first), time="09:30")
    cluster.advance(10)
    cluster.start(ours("small", 1), time="10:00")

    # A head, for whose workers the queue's capability is held.
    group = pod_group("rival-spark", 1, "rival-ns", queue="etl", minResources={"cpu": "3"})
    member = {"scheduling.k8s.io/group-name": "rival-spark"}
    cluster.start(
        group, theirs("driver", 0, "etl", cpu=1, labels={"spark-role": "driver"}, annotations=member)
    )
    cluster.start(ours("behind-a-head", 0, cpu=3, queue="etl"))
    cluster.advance("12:00")
    return cluster


def store_two_teams(warehouse):
    cluster = scheduled_morning()
    assert {type(event) for event in cluster.events} >= {events.Preempted, events.BudgetWarning}
    details = {"dialect": "kai", "group": "rival-group", "warnings": ["rival-warning"]}
    names = {"namespace": "rival-ns", "user": "rival-user", "queue": "rival-queue", "role": "rival-role"}
    request = {"resourceClaims": "rival-claim"}
    odd = allocation("rival-odd", at("08:00"), None, 0, gpu_details=details, gpu_request=request, **names)
    changes = ["queues[rival-queue]: added"]
    policy = PolicyChange(
        cluster="test", time=at("08:00"), version=1, source="", changes=changes, scheduling="{}"
    )
    assert not warehouse.store([*cluster.records, odd, policy], cluster.events)
    held = [each for each in cluster.allocations() if each.end is None]
    store_samples(
        warehouse,
        [GpuSample("test", at("12:00"), each.uid, each.segment, at("10:00"), 0, 0) for each in held],
    )
    store_billing(warehouse, BILLING)
