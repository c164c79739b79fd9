"""The search for members, nodes and victims, and its limits."""

import pytest

from streams.messages import events
from streams.scheduler.placement.attempt import Attempt
from streams.scheduler.preemption import evaluator
from tests.support.builders import GPU, bound, gang, manifest, members, node, pod, pod_group
from tests.support.constraints import HOST, apart, listening, near, spread, term
from tests.support.scenario import Scenario

PRODUCT = "nvidia.com/gpu.product"
WEB = {"app": "web"}


def running(name, gpus, on, since="07:00", **options):
    return bound(pod(name, gpus, **options), on, since)


def unequal(name, sizes, size=None, **options):
    marks = {"slotstream/gang": name, "slotstream/gang-size": str(size or len(sizes))}
    return [pod(f"{name}-{index}", gpus, annotations=marks, **options) for index, gpus in enumerate(sizes)]


@pytest.fixture
def searches(monkeypatch):
    """Counts the searches for victims."""
    made, run = [], evaluator.Evaluator.run
    monkeypatch.setattr(evaluator.Evaluator, "run", lambda self: made.append(self) or run(self))
    return made


def test_a_gang_of_unequal_pods_starts_whenever_some_arrangement_fits():
    assert len(Scenario(node("a", 7), node("b", 7)).apply(unequal("g", [3, 3, 2, 2, 2, 2])).bindings) == 6


def test_an_elastic_gang_starts_with_the_members_that_fit():
    assert set(Scenario(node("n", 4)).apply(unequal("g", [4, 3, 2, 2], size=2)).bindings) == {"g-2", "g-3"}


def test_a_roles_own_minimum_says_how_many_masters_must_start():
    roles = [members("g", 2, role=role, nodeSelector={"for": role}) for role in ("master", "worker")]
    nodes = [node(role, 1, labels={"for": role}) for role in ("master", "worker")]

    placed = Scenario(nodes, pod_group("g", 2, minTaskMember={"master": 1, "worker": 1})).apply(*roles)

    assert set(placed.bindings) == {"g-master-0", "g-worker-0"}


def two_models(h100s, a100s):
    models = ["H100"] * h100s + ["A100"] * a100s
    return Scenario([node(f"{model}-{index}", labels={PRODUCT: model}) for index, model in enumerate(models)])


def test_members_of_one_role_get_one_model():
    assert {name[:4] for name in two_models(1, 2).apply(gang("g", 2, 8)).bindings.values()} == {"A100"}


def test_a_gang_that_only_a_mix_would_hold_says_how_to_allow_one():
    cluster = two_models(1, 1)

    assert cluster.apply(gang("g", 2, 8)).waiting == {"g": "TooLarge"}
    assert "slotstream/mix-gpu-models" in cluster.last_wait("g").message
    assert (
        len(cluster.apply(gang("mixed", 2, 8, annotations={"slotstream/mix-gpu-models": "true"})).bindings)
        == 2
    )


def test_surplus_and_replacements_keep_to_their_roles_model():
    cluster = two_models(2, 1)

    assert len(cluster.start(gang("g", 3, 8, size=2)).bindings) == 2
    assert cluster.apply(pod("other", 8)).bindings == {"other": "A100-2"}


def test_a_gang_with_too_many_different_pods_is_refused():
    marks = {"slotstream/gang": "g", "slotstream/gang-size": "257"}
    pods = [pod(f"g-{index}", 0, cpu=f"{index + 1}m", annotations=marks) for index in range(257)]

    assert Scenario(node("n", pods=300)).apply(pods).waiting == {"g": "Unsupported"}


def test_a_pod_that_a_resident_shuns_holds_up_no_sibling_with_other_labels():
    cluster = Scenario(node("n"), running("resident", 1, "n", affinity=apart(term(HOST, WEB))))
    siblings = [pod(name, owner=("Job", "j"), labels={"app": name}) for name in ("web", "welcome")]

    assert cluster.apply(siblings).bindings == {"welcome": "n"}


def test_the_lowest_priority_goes_first_however_many_pods_that_takes():
    held = [
        running("important", 8, "a", priority=900),
        *(running(f"s{i}", 4, "b", priority=-10) for i in range(2)),
    ]

    assert Scenario(node("a"), node("b"), held).apply(pod("urgent", 8, priority=1000)).victims == {"s0", "s1"}


def test_among_equals_the_least_work_is_lost():
    held = [running(f"p{index}", 8, f"n{index}", "07:59" if index == 29 else "01:00") for index in range(40)]
    cluster = Scenario([node(f"n{index}") for index in range(40)], held)

    assert cluster.apply(pod("urgent", 8, priority=9)).victims == {"p29"}


@pytest.mark.parametrize(
    ("resident", "urgent"),
    [
        (pod("low", affinity=apart(term(HOST, WEB))), pod("urgent", labels=WEB, priority=9)),
        (pod("low", labels=WEB), pod("urgent", affinity=apart(term(HOST, WEB)), priority=9)),
        (listening(pod("low"), 80), listening(pod("urgent", priority=9), 80)),
    ],
    ids=["its anti-affinity", "our anti-affinity", "host port"],
)
def test_an_eviction_may_lift_a_filter(resident, urgent):
    cluster = Scenario(node("n"), bound(resident, "n", "07:00"), running("bystander", 1, "n", "07:59"))

    assert cluster.start(urgent).victims == {"low"}
    assert cluster.delete("low").bindings == {"urgent": "n"}


def test_an_eviction_may_lift_an_anti_affinity_that_spans_a_rack():
    nodes = [node("small", 1, labels={"rack": "r"}), node("large", labels={"rack": "r"})]
    cluster = Scenario(nodes, running("low", 1, "small", labels=WEB))

    assert cluster.apply(pod("urgent", 8, priority=9, affinity=apart(term("rack", WEB)))).victims == {"low"}


@pytest.mark.parametrize(
    ("policy", "healthy", "ready", "victims"),
    [
        ("AlwaysAllow", 0, False, {"web"}),
        ("AlwaysAllow", 1, True, set()),
        ("IfHealthyBudget", 1, False, {"web"}),
        ("IfHealthyBudget", 0, False, set()),
    ],
)
def test_an_unready_pod_is_protected_only_as_the_eviction_api_protects_it(policy, healthy, ready, victims):
    spec = {"selector": {"matchLabels": WEB}, "unhealthyPodEvictionPolicy": policy}
    status = {"disruptionsAllowed": 0, "currentHealthy": healthy, "desiredHealthy": 1}
    budget = manifest("policy/v1", "PodDisruptionBudget", "web", "ml", spec=spec, status=status)
    cluster = Scenario(node("n"), budget, running("web", 8, "n", labels=WEB))
    assert cluster.apply(pod("urgent", 8, priority=9)).victims == set()
    assert cluster.last_wait("urgent").message.endswith("as by a disruption budget or minRunTime")

    web = running("web", 8, "n", labels=WEB)
    web["status"]["conditions"].append({"type": "Ready", "status": str(ready)})

    assert cluster.apply(web).victims == victims


def test_deleting_a_pod_group_protects_nobody():
    group = pod_group("g", 2)
    cluster = Scenario(node("n"), group)
    cluster.start(members("g", 1, 0, role="head"), members("g", 1, 8, role="worker"))
    cluster.delete(group)

    assert cluster.apply(pod("urgent", 8, priority=9)).victims == {"g-worker-0"}


def test_a_gang_that_wants_more_racks_than_there_are_is_not_searched_for(searches):
    nodes = [node(f"n{index}", labels={"rack": str(index // 2)}) for index in range(6)]
    cluster = Scenario(nodes, [running(f"low{index}", 8, f"n{index}") for index in range(6)])

    outcome = cluster.apply(gang("wide", 4, priority=9, labels=WEB, affinity=apart(term("rack", WEB))))

    assert (outcome.waiting, searches) == ({"wide": "TooLarge"}, [])
    assert cluster.last_wait("wide").message.endswith(
        "only 3 of the 4 pods that must start together, one for each rack"
    )


@pytest.mark.parametrize(("size", "victims"), [(5, 5), (6, 0)])
def test_a_spread_gang_evicts_only_if_its_emptiest_rack_lets_all_of_it_start(monkeypatch, size, victims):
    racks = ["a", "b", "b", "b", "c", "c", "c"]
    nodes = [node(f"n{index}", labels={"rack": rack}) for index, rack in enumerate(racks)]
    cluster = Scenario(nodes, [running(f"low{index}", 8, f"n{index}") for index in range(7)])
    if not victims:
        monkeypatch.delattr(evaluator, "VictimSearch")

    wide = gang("wide", size, 8, priority=9, labels=WEB, topologySpreadConstraints=spread("rack", WEB))

    assert len(cluster.apply(wide).victims) == victims


@pytest.mark.parametrize(("size", "victims"), [(3, 3), (4, 0)])
def test_a_gang_that_keeps_together_evicts_only_if_one_rack_holds_it(monkeypatch, size, victims):
    nodes = [node(f"n{index}", labels={"rack": rack}) for index, rack in enumerate("aabbb")]
    cluster = Scenario(nodes, [running(f"low{index}", 8, f"n{index}") for index in range(5)])
    if not victims:
        monkeypatch.delattr(evaluator, "VictimSearch")

    close = gang("close", size, 8, priority=9, labels=WEB, affinity=near(term("rack", WEB)))

    assert len(cluster.apply(close).victims) == victims


@pytest.mark.parametrize("order", ["abbcc", "bbcca", "ccabb"])
def test_a_spread_gang_starts_on_the_nodes_that_were_freed_for_it(order):
    nodes = [node(f"n{index}", labels={"rack": rack}) for index, rack in enumerate(order)]
    holders = [running(f"low{index}", 8, f"n{index}") for index in range(5)]
    cluster = Scenario(nodes, holders)
    cluster.apply(gang("wide", 5, 8, priority=9, labels=WEB, topologySpreadConstraints=spread("rack", WEB)))

    assert len(cluster.delete(holders).bindings) == 5


def test_a_cycle_ends_even_if_nominated_nodes_never_seem_to_do(monkeypatch):
    cluster = Scenario(node("n"), running("low", 8, "n"))
    cluster.apply(gang("urgent", 2, 4, priority=9))
    monkeypatch.setattr(Attempt, "put_on", lambda self, nodes, future: False)

    assert not cluster.apply(node("small", 1)).victims


def test_a_failed_search_is_repeated_only_after_a_change(searches):
    held = [running("low", 4, "n"), running("peer", 4, "n", priority=9)]
    cluster = Scenario(node("n"), held, pod("urgent", 8, priority=9))
    cluster.advance(60)
    before = len(searches)

    for _ in range(10):
        cluster.advance(60)

    assert len(searches) == before > 0
    assert cluster.delete("peer").victims == {"low"}


def test_a_search_that_runs_out_of_steps_goes_on_where_it_stopped(monkeypatch):
    monkeypatch.setattr(evaluator, "_STEPS", 10)
    budget = manifest(
        "policy/v1", "PodDisruptionBudget", "web", "ml", spec={"selector": {"matchLabels": WEB}}
    )
    held = [running(f"p{index}", 8, f"n{index}", "07:59", labels=WEB) for index in range(30)]
    cluster = Scenario(
        [node(f"n{index}") for index in range(31)], budget, held, running("old", 8, "n30", "01:00")
    )

    assert cluster.apply(pod("urgent", 8, priority=9)).victims == set()
    assert set().union(*(cluster.advance(1).victims for _ in range(5))) == {"old"}


def test_too_large_names_the_pod_and_the_resource_that_fit_nowhere_and_is_renewed():
    marks = {"slotstream/gang": "g", "slotstream/gang-size": "2"}
    launcher = pod("launcher", 0, resources={"ephemeral-storage": "500Gi"}, memory="600Gi", annotations=marks)
    cluster = Scenario(
        node("n", resources={"ephemeral-storage": "100Gi"}, memory="1Ti"), running("busy", 8, "n")
    )

    cluster.apply(pod("worker", 8, annotations=marks), launcher)

    wait = cluster.last_wait("g")
    assert (wait.reason, [each.resource for each in wait.shortfalls]) == ("TooLarge", ["ephemeral-storage"])
    assert (
        wait.message.startswith("the pod launcher needs 500Gi ephemeral-storage") and GPU not in wait.message
    )

    (renewed,) = cluster.apply(node("n", resources={"ephemeral-storage": "1Ti"})).of(events.Waiting)

    assert renewed.data.message.startswith("the pod launcher needs 600Gi memory")
