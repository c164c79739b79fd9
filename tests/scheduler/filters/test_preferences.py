from collections import Counter

import pytest

from streams.errors import InvalidInputError
from tests.support.builders import bound, gang, node, pod
from tests.support.constraints import HOST, PREFERRED, ZONE, near, spread, term
from tests.support.scenario import Scenario

WEB, DB = {"app": "web"}, {"app": "db"}
SOFT_TAINT = {"key": "spot", "effect": "PreferNoSchedule"}
SOFT_SPREAD = spread(ZONE, WEB, whenUnsatisfiable="ScheduleAnyway")


def wishes(kind, *weighted):
    return {kind: {PREFERRED: [{"weight": weight, "podAffinityTerm": each} for weight, each in weighted]}}


def prefers_zones(**weights):
    terms = [
        {
            "weight": weight,
            "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]},
        }
        for zone, weight in weights.items()
    ]
    return {"nodeAffinity": {PREFERRED: terms}}


def three_zones(*pods, **arguments):
    """Packing alone would choose node a."""
    tiers = [["gang", "predicates", {"name": "nodeorder", "arguments": arguments}, "binpack"]]
    nodes = [node(name, labels={ZONE: name}) for name in "abc"]
    return Scenario(nodes, bound(pod("ballast", 2), "a"), *pods, tiers=tiers)


def test_preferred_node_affinity_goes_by_weight_and_gives_way_when_nodes_are_full():
    cluster = three_zones()

    outcome = cluster.apply([pod(f"p{n}", 5, affinity=prefers_zones(b=30, c=70)) for n in range(3)])

    assert outcome.bindings == {"p0": "c", "p1": "b", "p2": "a"}


def test_soft_taint_is_a_last_resort_unless_it_is_tolerated():
    cluster = Scenario(node("a", taints=[SOFT_TAINT]), node("b"), bound(pod("ballast", 2), "a"))

    assert cluster.apply(pod("tolerant", tolerations=[SOFT_TAINT])).bindings == {"tolerant": "a"}
    assert cluster.apply(pod("first", 5), pod("second", 5)).bindings == {"first": "b", "second": "a"}


def test_preferred_pod_affinity_weighs_each_matching_pod():
    databases = [bound(pod(f"db{n}", 0, labels=DB), "b") for n in range(3)]
    cluster = three_zones(databases, bound(pod("web", 0, labels=WEB), "c"))

    def drawn(name, web_weight):
        return pod(
            name, 0, affinity=wishes("podAffinity", (10, term(ZONE, DB)), (web_weight, term(ZONE, WEB)))
        )

    assert cluster.apply(drawn("mild", 20), drawn("keen", 40)).bindings == {"mild": "b", "keen": "c"}


def test_preferred_anti_affinity_parts_a_gang_as_far_as_it_can():
    members = gang("web", 6, labels=WEB, affinity=wishes("podAntiAffinity", (1, term(HOST, WEB))))

    assert Counter(three_zones().apply(members).bindings.values()) == {"a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize(
    ("affinity", "host", "expected"),
    [
        (wishes("podAffinity", (5, term(ZONE, WEB))), "c", "c"),
        (wishes("podAntiAffinity", (5, term(ZONE, WEB))), "a", "b"),
        (near(term(ZONE, WEB)), "c", "c"),
    ],
    ids=["preferred", "anti", "required"],
)
def test_placed_pods_wishes_bear_on_a_newcomer_while_they_last(affinity, host, expected):
    cluster = three_zones(bound(pod("resident", 0, affinity=affinity), host))

    assert cluster.apply(pod("web", labels=WEB), pod("other")).bindings == {"web": expected, "other": "a"}
    cluster.finish("resident")
    assert cluster.apply(pod("later", labels=WEB)).bindings == {"later": "a"}


def test_schedule_anyway_spreads_and_uses_unlabelled_nodes_last():
    cluster = three_zones(node("unlabelled"))

    def place(name, count, gpus):
        members = gang(name, count, gpus, labels=WEB, topologySpreadConstraints=SOFT_SPREAD)
        return Counter(cluster.apply(members).bindings.values())

    assert place("small", 6, 1) == {"a": 2, "b": 2, "c": 2}
    assert place("large", 3, 6) == {"b": 1, "c": 1, "unlabelled": 1}


@pytest.mark.parametrize(
    ("argument", "spec"),
    [
        ("nodeAffinity", {"affinity": prefers_zones(b=1)}),
        ("podAffinity", {"affinity": wishes("podAntiAffinity", (1, term(ZONE, WEB)))}),
        ("topologySpread", {"topologySpreadConstraints": SOFT_SPREAD}),
    ],
)
def test_weight_of_zero_turns_a_preference_off(argument, spec):
    pods = [bound(pod("resident", 0, labels=WEB), "a"), pod("web", labels=WEB, **spec)]

    assert three_zones(pods).first.bindings == {"web": "b"}
    assert three_zones(pods, **{argument: 0}).first.bindings == {"web": "a"}


def test_negative_weight_is_refused_by_name():
    with pytest.raises(InvalidInputError, match="podAffinity"):
        three_zones(podAffinity=-1)
