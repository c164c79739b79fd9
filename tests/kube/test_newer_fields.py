import pytest

from streams.model.resource import CPU
from tests.support.builders import bound, node, pod
from tests.support.scenario import Scenario


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"placementPolicy": {"secret": "x"}}, "spec.placementPolicy"),
        ({"affinity": {"rackAffinity": {}}}, "spec.affinity.rackAffinity"),
        ({"topologySpreadConstraints": [{"maxDomains": 2}]}, "spec.topologySpreadConstraints.maxDomains"),
        ({"tolerations": [{"key": "v", "operator": "SemverGt"}]}, "the toleration operator SemverGt"),
    ],
)
def test_a_pod_with_an_unknown_field_waits_and_names_it(spec, named):
    cluster = Scenario(node("n"), pod("p", **spec))

    assert cluster.first.waiting == {"p": "Unsupported"}
    assert cluster.last_wait("p").message.endswith(f"does not know {named}")


def test_a_bound_pod_with_an_unknown_field_is_billed():
    assert len(Scenario(node("n"), bound(pod("p", placementPolicy={}), "n", "08:00")).allocations()) == 1


@pytest.mark.parametrize(
    ("operator", "bound_value", "taint", "placed"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "950", "950", False),
        ("Lt", "5", "-1", True),
        ("Gt", "1", "02", False),
    ],
)
def test_numeric_tolerations_compare_the_taints_value(operator, bound_value, taint, placed):
    tainted = node("n", taints=[{"key": "sla", "value": taint, "effect": "NoSchedule"}])
    tolerant = pod("p", tolerations=[{"key": "sla", "operator": operator, "value": bound_value}])

    assert bool(Scenario(tainted, tolerant).first.bindings) == placed


def test_a_pod_goes_only_to_a_node_that_declares_its_features():
    cluster = Scenario(node("n"), pod("p", hostNetwork=True, hostUsers=False))
    assert cluster.first.bindings == {}

    upgraded = node("n")
    upgraded["status"]["declaredFeatures"] = ["UserNamespacesHostNetworkSupport"]
    assert cluster.apply(upgraded).bindings == {"p": "n"}


def test_a_pod_that_is_being_shrunk_holds_what_its_status_says():
    shrinking = bound(pod("p"), "n", "08:00")
    shrinking["spec"]["resources"] = {"requests": {"cpu": "2"}}
    shrinking["status"]["resources"] = {"requests": {"cpu": "8"}}

    assert Scenario(node("n"), shrinking).cluster.nodes["n"].used.get(CPU) == 8000
