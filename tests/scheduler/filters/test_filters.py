"""Ports, pod affinity and spread over time and within gangs. Single verdicts are in test_differential.py."""

import random
from collections import Counter
from itertools import permutations

import pytest

from tests.support.builders import bound, gang, manifest, node, pod, terminating
from tests.support.constraints import HOST, REQUIRED, ZONE, Probe, apart, listening, near, spread, term
from tests.support.random_constraints import KINDS, NAMESPACES, Generator
from tests.support.scenario import Scenario

TRAIN, DB = {"app": "train"}, {"app": "db"}


def zones(**sizes):
    """Nodes such as a0, a1, b0."""
    return [node(f"{zone}{n}", labels={ZONE: zone}) for zone, size in sizes.items() for n in range(size)]


def by_zone(outcome):
    return Counter(name[0] for name in outcome.bindings.values())


@pytest.mark.parametrize(
    "make",
    [
        lambda: [listening(each, 29500) for each in gang("train", 3)],
        lambda: gang("train", 3, labels=TRAIN, affinity=apart(term(HOST, TRAIN))),
        lambda: gang("train", 3, labels=TRAIN, topologySpreadConstraints=spread(HOST, TRAIN, minDomains=3)),
    ],
    ids=["ports", "anti-affinity", "spread"],
)
def test_members_of_a_gang_constrain_each_other(make):
    cluster = Scenario(node("a"), node("b"))

    assert cluster.apply(make()).bindings == {}
    assert "2 of the 3 pods" in cluster.last_wait("train").message
    assert sorted(cluster.apply(node("c")).bindings.values()) == ["a", "b", "c"]


def test_pod_that_is_refused_a_port_holds_up_no_pod_of_the_same_size():
    cluster = Scenario(node("a"), bound(listening(pod("server"), 80), "a"))

    outcome = cluster.apply(listening(pod("second"), 80), pod("plain"))

    assert outcome.bindings == {"plain": "a"}
    assert "didn't have free ports" in cluster.last_wait("second").message
    assert cluster.finish("server").bindings == {"second": "a"}


@pytest.mark.parametrize(
    "make",
    [
        lambda name: listening(pod(name), 80),
        lambda name: pod(name, labels=DB, affinity=apart(term(HOST, DB))),
    ],
    ids=["ports", "anti-affinity"],
)
def test_terminating_pod_stands_in_the_way_until_it_has_gone(make):
    cluster = Scenario(node("a"), terminating(bound(make("old"), "a"), "08:01"))

    outcome = cluster.apply(make("new"))

    assert (outcome.bindings, outcome.waiting) == ({}, {"new": "WaitingForRelease"})
    assert cluster.delete("old").bindings == {"new": "a"}


@pytest.mark.parametrize(
    "make",
    [
        lambda name, gpus: listening(pod(name, gpus), 80),
        lambda name, gpus: pod(name, gpus, labels=DB, affinity=apart(term(HOST, DB)) if gpus else None),
    ],
    ids=["ports", "anti-affinity"],
)
def test_pipelined_pod_is_respected_before_it_has_come(make):
    cluster = Scenario(node("a"), terminating(bound(pod("old", 8), "a"), "08:01"))
    cluster.apply(make("next", 8))

    assert cluster.apply(make("small", 0)).bindings == {}
    assert cluster.delete("old").bindings == {"next": "a"}


def test_pod_waits_for_its_companion_and_does_not_follow_one_that_is_leaving():
    cluster = Scenario(zones(a=1, b=1), terminating(bound(pod("old", labels=DB), "a0"), "08:01"))

    assert cluster.apply(pod("client", affinity=near(term(ZONE, DB)))).bindings == {}
    assert "didn't match pod affinity rules" in cluster.last_wait("client").message
    assert cluster.apply(bound(pod("new", labels=DB), "b0")).bindings == {"client": "b0"}


@pytest.mark.parametrize(
    ("gpus", "more"), [(8, {}), (1, apart(term(HOST, TRAIN)))], ids=["full", "one-a-node"]
)
def test_gang_that_keeps_together_skips_a_domain_that_is_too_small(gpus, more):
    cluster = Scenario(zones(a=2, b=3, c=1))

    outcome = cluster.apply(gang("train", 3, gpus, labels=TRAIN, affinity=near(term(ZONE, TRAIN)) | more))

    assert by_zone(outcome) == {"b": 3}


def test_gang_of_mixed_sizes_skips_a_domain_that_holds_each_size_but_not_both():
    members = gang("train", 3, 8, labels=TRAIN, affinity=near(term(ZONE, TRAIN)))
    members[2]["spec"]["containers"] = pod("smaller", 4)["spec"]["containers"]

    assert by_zone(Scenario(zones(a=2, b=3)).apply(members)) == {"b": 3}


def test_member_that_the_others_must_be_near_goes_first_and_where_they_fit():
    head = {"role": "head"}
    workers = gang("train", 3, 8, affinity=near(term(ZONE, head)))[:2]
    leader = gang("train", 3, 0, cpu=1, labels=head)[2]

    assert by_zone(Scenario(zones(a=1, b=2)).apply(workers, leader)) == {"b": 3}


def test_gang_that_keeps_together_evicts_only_where_all_of_it_fits():
    filling = [bound(pod(f"low-{name}", 8), name) for name in ("b0", "b1")]
    cluster = Scenario(zones(a=1, b=2), filling)

    outcome = cluster.apply(gang("train", 2, 8, priority=10, labels=TRAIN, affinity=near(term(ZONE, TRAIN))))

    assert outcome.victims == {"low-b0", "low-b1"}
    assert by_zone(cluster.delete("low-b0", "low-b1")) == {"b": 2}


def test_nobody_is_evicted_from_a_node_that_a_filter_would_still_refuse():
    keeper = bound(listening(pod("keeper", 0, priority=100), 80), "a")
    cluster = Scenario(node("a"), keeper, bound(pod("low", 8), "a"))

    assert cluster.apply(listening(pod("urgent", 8, priority=10), 80)).victims == set()


def test_spread_evens_out_what_is_already_there():
    cluster = Scenario(zones(a=2, b=2, c=2), [bound(pod(f"old-{n}", labels=TRAIN), "a0") for n in range(2)])

    outcome = cluster.apply(gang("train", 7, labels=TRAIN, topologySpreadConstraints=spread(ZONE, TRAIN)))

    assert by_zone(outcome) == {"a": 1, "b": 3, "c": 3}


def test_spread_ignores_domains_outside_the_pool():
    pool = [node(f"{zone}0", labels={ZONE: zone, "pool": "gpu"}) for zone in "ab"]
    cluster = Scenario(pool, zones(c=1), nodeSelector={"pool": "gpu"})

    outcome = cluster.apply(gang("train", 4, labels=TRAIN, topologySpreadConstraints=spread(ZONE, TRAIN)))

    assert by_zone(outcome) == {"a": 2, "b": 2}


def test_match_label_keys_apply_where_the_api_server_has_not_written_them_in():
    own_run = apart(term(HOST, TRAIN, matchLabelKeys=["run"]))
    cluster = Scenario(node("a"), bound(pod("first", labels=TRAIN | {"run": "1"}), "a"))

    outcome = cluster.apply([pod(f"run-{run}", labels={"run": run}, affinity=own_run) for run in "12"])

    assert outcome.bindings == {"run-2": "a"}


def test_term_keeps_the_value_written_in_at_creation_when_its_pod_is_relabelled():
    selector = {"matchExpressions": [{"key": "run", "operator": "In", "values": ["1"]}]}
    written = apart({"topologyKey": HOST, "labelSelector": selector, "matchLabelKeys": ["run"]})
    cluster = Scenario(node("a"), bound(pod("first", labels={"run": "2"}, affinity=written), "a"))

    assert cluster.apply([pod(f"run-{run}", labels={"run": run}) for run in "12"]).bindings == {"run-2": "a"}


def test_relabelling_a_namespace_changes_a_terms_scope():
    def team(name):
        return manifest("v1", "Namespace", "data", labels={"team": name})

    cluster = Scenario(node("a"), team("theirs"), bound(pod("db", namespace="data", labels=DB), "a"))
    ours = near(term(HOST, DB, namespaceSelector={"matchLabels": {"team": "ours"}}))

    assert cluster.apply(pod("client", affinity=ours)).bindings == {}
    assert cluster.apply(team("ours")).bindings == {"client": "a"}


def change_something(cluster, generator, name):
    def some(kind):
        found = [each for each in cluster.objects.values() if each["kind"] == kind]
        return generator.some(found, 1, 3)

    def renewed(made):
        return made | {"metadata": {**made["metadata"], "labels": generator.labels({"app": ["web", "db"]})}}

    node_name, namespace = generator.choice(generator.node_names), generator.choice(NAMESPACES)
    generator.choice(
        [
            lambda: cluster.apply(generator.resident(name)),
            lambda: cluster.delete(some("Pod")),
            lambda: cluster.apply([terminating(each, "09:00") for each in some("Pod")]),
            lambda: cluster.apply([renewed(each) for each in some("Pod")]),
            lambda: cluster.apply(generator.node(node_name)),
            lambda: cluster.apply(generator.node(name)),
            lambda: cluster.delete(
                some(generator.choice(["Node", "CSINode", "CSIStorageCapacity", "PersistentVolume"]))
            ),
            lambda: cluster.apply(generator.namespace(namespace)),
            lambda: cluster.apply(generator.csi_node(node_name)),
            lambda: cluster.apply(generator.capacity(node_name)),
            lambda: cluster.apply(generator.claim(generator.choice(generator.claims[namespace]), namespace)),
        ]
    )()


@pytest.mark.parametrize(("seed", "nodes", "residents"), [(1, 15, 50), (2, 16, 50), (3, 110, 500)])
def test_what_is_kept_up_to_date_equals_what_is_counted_afresh(seed, nodes, residents):
    generator = Generator(seed, nodes)
    options = {"schedulerNames": ["default-scheduler"], "actions": ["enqueue", "allocate"]}
    cluster = Scenario(generator.cluster(), **options)
    cluster.apply([generator.resident(f"resident{index}") for index in range(residents)])
    probe = Probe(cluster)

    def pods(prefix):
        same = Generator(seed, nodes)
        same.claims = generator.claims
        return [same.pod(f"{prefix}-{n}", [kind]) for n, kind in enumerate((*KINDS[3:], "volumes") * 6)]

    before = list(probe.feasible(pods("first")).values())
    for round_number in range(3):
        for step in range(30):
            change_something(cluster, generator, f"new-{round_number}-{step}")
        afresh = Probe(Scenario(list(cluster.objects.values()), **options))
        found = probe.feasible(pods(f"round{round_number}"))
        assert found == afresh.feasible(pods(f"round{round_number}"))
        assert list(found.values()) != before


def clash(one, other):
    """Whether two placed pods break the port or the anti-affinity of the test below."""
    ports = [each["spec"]["containers"][0].get("ports") for each in (one, other)]
    if all(ports) and one["spec"]["nodeName"] == other["spec"]["nodeName"]:
        return True
    return any(
        each["labelSelector"]["matchLabels"].items() <= other["metadata"]["labels"].items()
        and len(
            {made["spec"]["nodeName"][: 1 if each["topologyKey"] == ZONE else None] for made in (one, other)}
        )
        == 1
        for each in one["spec"]["affinity"].get("podAntiAffinity", {}).get(REQUIRED, ())
    )


@pytest.mark.parametrize("seed", range(5))
def test_constraints_hold_through_eviction_pipelining_and_restarts(seed):
    chance = random.Random(seed)
    cluster = Scenario(zones(a=2, b=3, c=1))
    started = 0

    def submit(name):
        labels = {"app": chance.choice(["train", "db"]), "job": name}
        affinity = chance.choice(
            [{}, apart(term(HOST, {"job": name})), apart(term(chance.choice([HOST, ZONE]), DB))]
        )
        affinity |= chance.choice([{}, near(term(ZONE, {"job": name}))])
        size, gpus, priority = chance.randint(1, 3), chance.choice([2, 4, 8]), chance.randint(0, 3)
        members = gang(name, size, gpus, labels=labels, affinity=affinity, priority=priority)
        return [listening(each, 80) for each in members] if chance.random() < 0.3 else members

    def placed():
        return [each for each in cluster.objects.values() if each["spec"].get("nodeName")]

    for step in range(50):
        leaving = [each for each in placed() if "deletionTimestamp" in each["metadata"]]
        if chance.random() < 0.55 or not placed():
            outcome = cluster.apply(submit(f"job{step}"), time=cluster.now + 1000)
        elif chance.random() < 0.1:
            outcome = cluster.restart()
        else:
            job = chance.choice(leaving or placed())["metadata"]["labels"]["job"]
            outcome = cluster.delete([each for each in placed() if each["metadata"]["labels"]["job"] == job])
        while outcome.bindings or outcome.victims:
            started += len(outcome.bindings)
            outcome = cluster.confirm(outcome)
        for one, other in permutations(placed(), 2):
            assert not clash(one, other)
            if (
                "podAffinity" in one["spec"]["affinity"]
                and one["metadata"]["labels"] == other["metadata"]["labels"]
            ):
                assert one["spec"]["nodeName"][0] == other["spec"]["nodeName"][0]
    assert started > 15
