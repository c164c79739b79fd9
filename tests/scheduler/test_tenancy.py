"""Who may use a queue or a priority class, what is admitted, and what one pod may ask for."""

import pytest

from streams.kube import limits
from streams.messages.events import Admitted, NodePassedOver
from tests.support.builders import GPU, bound, manifest, members, node, pod, pod_group, queue
from tests.support.scenario import Scenario

URGENT = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000)


def admitted(outcome):
    return {each.subject.partition("/")[2] for each in outcome.of(Admitted)}


@pytest.mark.parametrize(
    ("namespace", "name", "allowed"),
    [
        ("cv", "vision", True),
        ("cv", "speech", True),
        ("cv", "shared", True),
        ("cv", "free", False),
        ("nlp", "vision", False),
        ("nlp", "free", True),
        *(("stranger", name, False) for name in ("vision", "speech", "language")),
        *(("stranger", name, True) for name in ("free", "shared", "default")),
    ],
)
def test_a_granted_queue_is_closed_to_other_namespaces(namespace, name, allowed):
    queues = [{"name": each} for each in ("vision", "language", "audio", "free", "shared")]
    namespaces = {
        "cv": {"defaultQueue": "vision", "allowedQueues": ["audio", "default"]},
        "nlp": {"defaultQueue": "language"},
        "*": {"allowedQueues": ["shared"]},
    }
    cluster = Scenario(
        node("n"), queues=[*queues, {"name": "speech", "parent": "audio"}], namespaces=namespaces
    )
    outcome = cluster.apply(pod("p", namespace=namespace, queue=name))
    assert (outcome.bindings, outcome.waiting) == (
        ({"p": "n"}, {}) if allowed else ({}, {"p": "QueueNotAllowed"})
    )


def class_quota(hard, operator="In", values=("urgent",)):
    scope = {"scopeName": "PriorityClass", "operator": operator, "values": list(values)}
    spec = {"hard": hard, "scopeSelector": {"matchExpressions": [scope]}}
    return manifest("v1", "ResourceQuota", "classes", "ml", spec=spec)


@pytest.mark.parametrize("scope", [("In", ["urgent"]), ("NotIn", ["", "low"]), ("Exists", [])])
@pytest.mark.parametrize("hard", [{"pods": "0"}, {f"requests.{GPU}": "4"}])
def test_a_group_cannot_evict_with_a_class_that_its_quota_forbids(hard, scope):
    quota = class_quota(hard, *scope)
    cluster = Scenario(node("n"), URGENT, quota, bound(pod("victim", 8, namespace="other"), "n", "08:00"))
    outcome = cluster.apply(pod_group("g", 1, priorityClassName="urgent"), members("g", 1, 8))
    assert (outcome.victims, outcome.waiting) == (set(), {"g": "ResourceQuota"})
    assert cluster.delete(quota).victims == {"victim"}


def test_groups_share_the_quota_of_their_class():
    cluster = Scenario(node("n"), URGENT, class_quota({f"requests.{GPU}": "4"}))
    groups = [
        each
        for name in "ab"
        for each in (pod_group(name, 1, priorityClassName="urgent"), *members(name, 1, 3))
    ]
    assert set(cluster.start(groups).bindings) == {"a-0"}
    assert cluster.restart().bindings == {}
    assert set(cluster.finish("a-0").bindings) == {"b-0"}


def test_a_forbidden_class_does_not_protect_a_running_group():
    running = [pod_group("g", 1, priorityClassName="urgent"), bound(members("g", 1, 8)[0], "n", "08:00")]
    cluster = Scenario(node("n"), URGENT, running, class_quota({"pods": "0"}))
    assert cluster.apply(pod("p", namespace="other", priority=10)).victims == {"g-0"}


@pytest.mark.parametrize("resource", [GPU, "gpus", "gpus/H100"])
def test_admission_counts_the_admitted(resource):
    queues = [queue("top", capability={resource: "4"}), queue("x", parent="top"), queue("y", parent="top")]
    cluster = Scenario(node("n", labels={"nvidia.com/gpu.product": "NVIDIA-H100-PCIe"}), queues, URGENT)
    a, b = (pod_group(name, 1, queue=each, minResources={GPU: "4"}) for name, each in ("ax", "by"))
    outcome = cluster.apply(a, b)
    assert (admitted(outcome), outcome.waiting["b"]) == ({"a"}, "QueueLimit")
    cluster.start(members("a", 1, 4))
    assert admitted(cluster.advance("09:00")) == set()
    assert admitted(cluster.delete(a, "a-0")) == {"b"}


def test_admission_keeps_out_no_job_that_could_evict():
    queues = [
        {"name": "top", "capability": {"gpus": 4}},
        {"name": "x", "parent": "top"},
        {"name": "y", "parent": "top", "guarantee": {"gpus": 3}},
    ]
    cluster = Scenario(
        node("n"), URGENT, pod_group("a", 1, queue="x", minResources={GPU: "4"}), queues=queues
    )
    urgent = pod_group("urgent", 1, queue="x", minResources={GPU: "4"}, priorityClassName="urgent")
    assert admitted(cluster.apply(urgent)) == {"urgent"}
    assert admitted(cluster.apply(pod_group("owed", 1, queue="y", minResources={GPU: "3"}))) == {"owed"}


def test_a_group_that_makes_no_pods_stops_counting():
    groups = [pod_group(name, 1, queue="x", minResources={GPU: "4"}) for name in "ab"]
    cluster = Scenario(node("n"), queue("x", capability={GPU: "4"}), groups)
    assert admitted(cluster.advance("08:04:59")) == set()
    assert admitted(cluster.advance("08:05")) == {"b"}


def user_pod(name, user, **options):
    return pod(name, labels={"slotstream/user": user}, **options)


def test_a_named_budget_overrides_the_one_for_each_user():
    budgets = [{"user": "*", "gpuHours": 0, "whenSpent": "stop"}, {"user": "ann", "gpuHours": 9}]
    outcome = Scenario(node("n"), user_pod("a", "ann"), user_pod("b", "bob"), budgets=budgets).first
    assert (outcome.bindings, outcome.waiting) == ({"a": "n"}, {"b": "BudgetSpent"})


def test_a_spent_budget_lets_a_service_replace_replicas_but_not_grow():
    def replica(name, revision="5d", service="web"):
        made = user_pod(name, "ann", owner=("ReplicaSet", f"{service}-{revision}"))
        made["metadata"]["labels"]["pod-template-hash"] = revision
        return made

    running = [bound(replica(name), "n", "08:00") for name in "ab"]
    cluster = Scenario(node("n"), running, budgets=[{"user": "*", "gpuHours": 1, "whenSpent": "stop"}])
    cluster.advance("10:00")
    assert cluster.apply(replica("c"), replica("d"), replica("new", service="api")).bindings == {}
    assert set(cluster.delete("a").bindings) == {"c"}
    assert set(cluster.apply(replica("rolled", "6e")).bindings) == {"rolled"}


@pytest.mark.parametrize("policy", [{}, {"tiers": [["gang", "predicates", "binpack"]]}])
def test_a_rejecting_node_is_the_last_resort_for_a_while(policy):
    cluster = Scenario(node("bad"), node("good"), bound(pod("old"), "bad", "08:00"), **policy)
    for number in range(20):
        made = bound(pod(f"web-{number}"), "bad")
        cluster.advance(60)
        cluster.apply(made | {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}})
    [event] = [each.data for each in cluster.events if isinstance(each, NodePassedOver)]
    assert (event.node, event.reason) == ("bad", "UnexpectedAdmissionError")
    assert cluster.start(pod("next", 2)).bindings == {"next": "good"}
    assert cluster.start(pod("large", 7)).bindings == {"large": "bad"}
    cluster.delete("next", "large")
    assert cluster.apply(pod("later"), time="08:31").bindings == {"later": "bad"}


def anti_affinity(count):
    terms = [{"topologyKey": f"k{n}", "labelSelector": {"matchLabels": {"app": "x"}}} for n in range(count)]
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


def spread(count):
    each = {"whenUnsatisfiable": "ScheduleAnyway", "labelSelector": {}}
    return {"topologySpreadConstraints": [{"topologyKey": f"k{n}", **each} for n in range(count)]}


@pytest.mark.parametrize(
    ("rules", "limit"),
    [
        (anti_affinity, limits.MAX_AFFINITY_TERMS),
        (spread, limits.MAX_SPREAD_CONSTRAINTS),
        (lambda count: {"nodeSelector": {f"k{n}": "v" for n in range(count)}}, limits.MAX_REQUIREMENTS),
        (lambda count: {"tolerations": [{"key": f"k{n}"} for n in range(count)]}, limits.MAX_TOLERATIONS),
        (
            lambda count: {"annotations": {"slotstream/topology": ",".join(f"k{n}" for n in range(count))}},
            limits.MAX_TOPOLOGY_KEYS,
        ),
    ],
)
def test_a_pod_past_a_limit_waits_as_unsupported(rules, limit):
    cluster = Scenario(node("n", labels={f"k{n}": "v" for n in range(limit + 1)}))
    outcome = cluster.apply(pod("over", **rules(limit + 1)), pod("huge", **rules(20_000)))
    assert outcome.waiting == {"over": "Unsupported", "huge": "Unsupported"}
    assert str(limit) in cluster.last_wait("huge").message
    cluster.apply(bound(pod("placed", **rules(20_000)), "n", "08:00"))
    assert cluster.apply(pod("at", labels={"app": "x"}, **rules(limit))).bindings == {"at": "n"}
    assert [each.pod for each in cluster.allocations()] == ["placed"]
