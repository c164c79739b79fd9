"""What fuzzing has found, kept in its plainest form."""

import pytest

from streams.errors import InvalidInputError
from tests.support import constraints
from tests.support.builders import bound, node, pod
from tests.support.scenario import Scenario


@pytest.mark.parametrize("gpus", ["20M", "8Ei"])
def test_a_pod_that_asks_for_countless_gpus_only_waits(gpus):
    cluster = Scenario(node("a"), pod("greedy", gpus), pod("modest"))
    assert (cluster.first.bindings, list(cluster.first.waiting)) == ({"modest": "a"}, ["greedy"])


def test_a_node_that_claims_countless_gpus_stops_nothing():
    assert "p" in Scenario(node("a"), node("boastful", 2**31 - 1), pod("p")).first.bindings


@pytest.mark.parametrize(
    "ballast",
    [
        {"annotations": {"slotstream/note": "x" * 262_000}},
        {"labels": {f"key-{index}": "x" * 63 for index in range(5000)}},
        {"tolerations": [{"key": f"key-{index}", "value": "x" * 63} for index in range(5000)]},
    ],
)
def test_a_running_pod_cannot_escape_its_bill_by_being_too_large_to_read(ballast):
    cluster = Scenario(node("a"), bound(pod("large", 8, **ballast), "a", "07:00"), pod("next"))
    assert (cluster.gpu_hours(), cluster.first.bindings) == (8, {})
    if "tolerations" in ballast:
        assert cluster.apply(pod("waiting", **ballast)).waiting == {"waiting": "Unsupported"}
    else:
        with pytest.raises(InvalidInputError, match="256 KiB"):
            cluster.apply(pod("waiting", **ballast))


def test_two_nodes_with_one_uid_leave_nothing_behind():
    first, second = node("a"), node("b")
    second["metadata"]["uid"] = first["metadata"]["uid"]
    cluster = Scenario(first, second)
    assert [letter.cause for letter in cluster.dead_letters] == ["invalid Node: its UID is that of 'a'"]
    cluster.delete(first)
    assert cluster.nodes_table == {}


def test_a_namespace_on_a_node_is_ignored_as_the_api_server_ignores_it():
    first, second = node("a"), node("a", 4)
    second["metadata"] |= {"uid": "second", "namespace": "ml"}
    cluster = Scenario(first, second)
    cluster.delete(first, second)
    assert cluster.nodes_table == {}


@pytest.mark.parametrize(
    ("spoilt", "cause"),
    [
        (pod("p", labels={"name": "\ud800"}), "invalid Pod: it holds bytes that are not text"),
        (constraints.csi_node("a", {"disks": 2**64}), r"<= 2147483647 - at .*allocatable\.count"),
    ],
)
def test_what_no_api_server_would_hold_is_refused_with_its_cause(spoilt, cause):
    with pytest.raises(InvalidInputError, match=cause):
        Scenario(spoilt)
