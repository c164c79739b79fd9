"""Each of the judge's checks fails on a wrong plan, and its search misses nothing."""

from itertools import combinations, product
from types import SimpleNamespace

import pytest

from tests.judge.cluster import Budget, Cluster, Job, Node, Plan, Pod, Queue
from tests.judge.driver import Driver
from tests.judge.entitlement import Entitlement, divide
from tests.judge.generator import generate
from tests.judge.rules import Reading, Rules
from tests.judge.search import plans
from tests.judge.verdict import judge, judge_rest

ONE, TWO = Node("one", 4), Node("two", 4, "A100")


def full():
    """Queue b holds all 8 GPUs in pods of 2. Queue a is guaranteed 4, and wants 2."""
    jobs = [Job(f"j{n}", "b", [Pod(f"p{n}", 2, node=(ONE, TWO)[n // 2], app="web")], n) for n in range(4)]
    jobs.append(Job("claim", "a", [Pod("new", 2)]))
    return Cluster([ONE, TWO], [Queue("a", guarantee={"gpus": 4}), Queue("b")], jobs)


def faults(cluster, node, *victims):
    claimant = cluster.jobs[-1]
    placement = {claimant.pods[0]: node} if node else {}
    plan = Plan(placement, frozenset(pod for pod in cluster.pods if pod.name in victims))
    return judge(cluster, claimant, plan).faults


@pytest.mark.parametrize(
    ("plan", "checks"),
    [
        ((ONE, "p0"), set()),
        ((ONE, "p0", "p1"), {"needless", "priority"}),
        ((TWO, "p2"), {"priority"}),
        ((TWO, "p0"), {"illegal"}),
        ((None, "p0"), {"illegal"}),
        ((None,), {"missed", "guarantee"}),
    ],
)
def test_only_the_right_plan_passes(plan, checks):
    assert set(faults(full(), *plan)) == checks


@pytest.mark.parametrize(
    ("subject", "change", "reason"),
    [
        ("p0", {"protected": True}, "protected"),
        ("b", {"reclaimable": False}, "not reclaimable"),
        ("b", {"guarantee": {"gpus": 8}}, "no ground"),
        ("b", {"guarantee": {"H100": 4}}, "no ground"),
        ("a", {"guarantee": {}, "weight": 0.01}, "no ground"),
        ("a", {"capability": {"H100": 1}}, "capability"),
        ("j0", {"queue": "a"}, "lower priority"),
        ("new", {"model": "A100"}, "does not suit"),
        ("new", {"avoids": ("name", "web")}, "anti-affinity"),
        ("cluster", {"budgets": [Budget("web", 4)]}, "overdrawn"),
        ("cluster", {"budgets": [Budget("web", 1), Budget("web", 2)]}, "two budgets"),
    ],
)
def test_one_change_makes_the_right_plan_illegal(subject, change, reason):
    cluster = full()
    named = {each.name: each for each in (*cluster.pods, *cluster.jobs, *cluster.queues)}
    vars(named.get(subject, cluster)).update(change)

    assert reason in faults(cluster, ONE, "p0")["illegal"]


def test_a_gang_goes_whole():
    cluster = full()
    cluster.jobs[:2] = [Job("gang", "b", cluster.pods[:2], minimum=2)]

    assert "broken" in faults(cluster, ONE, "p0")["illegal"]
    assert faults(cluster, ONE, "p0", "p1") == {}


def test_free_room_must_be_used():
    cluster = full()
    del cluster.jobs[3]

    assert "idle" in faults(cluster, None)
    assert "needless" in faults(cluster, ONE, "p0")


def test_a_role_gets_one_model():
    job = Job("claim", "a", [Pod("x"), Pod("y")], minimum=2)
    plan = Plan(dict(zip(job.pods, (ONE, TWO), strict=True)))

    assert "another GPU model" in Rules(Cluster([ONE, TWO], [Queue("a")], [job]), job).fault(plan)


def test_a_guarantee_is_not_lent_for_good():
    job = Job("claim", "b", [Pod("new", 2, protected=True)])
    cluster = Cluster([ONE], [Queue("a", guarantee={"gpus": 3}), Queue("b")], [job])

    assert "lent for good" in faults(cluster, ONE)["illegal"]


def test_a_share_does_not_push_a_queue_far_below_its_own():
    node = Node("big", 25)
    jobs = [Job("gang", "b", [Pod("g", 24, node=node)]), Job("j", "b", [Pod("p", 1, node=node)])]
    queues = [Queue("a", deserved={"gpus": 2}), Queue("b", deserved={"gpus": 23})]
    cluster = Cluster([node], queues, [*jobs, Job("claim", "a", [Pod("new", 2)])])

    assert Entitlement(cluster).share("b", frozenset({0})) == 23
    assert "no ground" in faults(cluster, node, "g")["illegal"]


def test_a_floor_is_part_of_the_weighted_share():
    assert divide(12, [12, 12], [[4, 0]], [1, 1]) == [6, 6]
    assert divide(12, [12, 12, 1], [[8, 0, 4]], [1, 1, 1]) == [8, 3, 1]
    assert divide(6, [12, 12], [[8, 4]], [1, 5]) == [4, 2]


def test_each_reach_is_divided_by_itself():
    cluster = full()
    cluster.queues[0].guarantee = {}
    cluster.jobs[-1] = Job("claim", "a", [Pod("new", 4, model="H100")])
    owed = Entitlement(cluster)

    assert [owed.share("a", frozenset(pools)) for pools in ({0}, {1}, {0, 1})] == [2, 0, 4]


@pytest.mark.parametrize(("deserved", "legal"), [(4, True), (0, False)])
def test_a_victim_that_could_claim_its_room_back_is_spared(deserved, legal):
    """Queue b is above its share of both nodes, but the claimant would take all of the one that p can use."""
    jobs = [
        Job("narrow", "b", [Pod("p", 2, node=ONE, model="H100")]),
        Job("ours", "a", [Pod("q", 2, node=ONE)]),
        Job("wide", "b", [Pod("r", 4, node=TWO)]),
        Job("claim", "a", [Pod("new", 2)]),
    ]
    queues = [Queue("a", deserved={"gpus": deserved}), Queue("b")]

    assert ("illegal" not in faults(Cluster([ONE, TWO], queues, jobs), ONE, "p")) == legal


def test_a_claim_for_cpu_does_not_push_a_queue_far_below_its_share():
    jobs = [Job("j", "b", [Pod("p", 0, 16, ONE)]), Job("claim", "a", [Pod("new", 0, 2)])]

    assert "no ground" in faults(Cluster([ONE], [Queue("a"), Queue("b")], jobs), ONE, "p")["illegal"]


def test_a_host_port_is_freed_by_its_holder_only():
    cluster = full()
    cluster.pods[1].host_port = cluster.pods[-1].host_port = 80

    assert "host port" in faults(cluster, ONE, "p0")["illegal"]
    assert faults(cluster, ONE, "p1") == {}


def test_a_guarantee_unmet_at_rest_is_a_fault():
    assert set(judge_rest(full())) == {"guarantee"}


def test_an_engine_that_keeps_evicting_does_not_settle():
    driver = Driver(full())
    again = SimpleNamespace(bindings={"p0": "one"}, victims={"p0"})
    driver.scenario.send = lambda *_: again

    assert not driver.settle(5)


def test_the_search_finds_the_victim_sets_that_plain_enumeration_does():
    small = [case for case in map(generate, range(60)) if len(case.cluster.pods) <= 7]
    found = 0
    for case in small:
        rules = Rules(case.cluster, case.claimant)
        legal = {
            frozenset(victims)
            for size in range(len(rules.running) + 1)
            for victims in combinations(rules.running, size)
            for pods in rules.minimums(case.claimant.pods)
            for nodes in product(case.cluster.nodes, repeat=len(pods))
            if not rules.fault(Plan(dict(zip(pods, nodes, strict=True)), frozenset(victims)), Reading.STRICT)
        }
        assert {plan.victims for plan in plans(rules)} == legal
        found += len(legal)
    assert found > 20
