"""Bills of pods that ran during an outage, whose claims the engine sees freed before it sees the pods bound."""

import pytest

from streams.messages.frames import Delete, Put
from tests.support import gpus as g
from tests.support.builders import at, stamp
from tests.support.scenario import Scenario

HELD = g.claim("c", ["gpu-0", "gpu-1"], ["p"])
FREED = HELD | {"status": {}}
RUNNING = g.claiming_pod("p", "c")
FINISHED = g.finished(RUNNING, "11:00")
REMOVED = RUNNING | {"metadata": RUNNING["metadata"] | {"deletionTimestamp": stamp("11:00")}}
EXTENDED = g.finished(g.pod("p", {g.GPU: 2}), "11:00")
EXTENDED["status"]["extendedResourceClaimStatus"] = {"resourceClaimName": "c"}


@pytest.fixture
def cluster():
    cluster = Scenario(g.node("n1", {}), g.resource_slice("n1"), mode="observe", start="09:00")
    cluster.now = at("12:00")
    return cluster


def catch_up(cluster, *changes):
    for shape, each in changes:
        cluster.send(cluster.event(shape, each), healthy=at("09:00"))


def gpus(cluster):
    return [each.gpu_numerator / each.gpu_denominator for each in cluster.allocations()]


@pytest.mark.parametrize(
    "release",
    [(Put, FREED), (Delete, HELD), (Put, g.claim("c", ["gpu-0"], ["next"]))],
    ids=["freed", "deleted", "given to another pod"],
)
@pytest.mark.parametrize(
    "life",
    [
        [(Put, RUNNING), (Put, FINISHED)],
        [(Put, FINISHED)],
        [(Put, RUNNING), (Delete, REMOVED)],
        [(Put, EXTENDED)],
    ],
    ids=["finished", "listed finished", "deleted by force", "extended resources"],
)
@pytest.mark.parametrize("restart", [False, True])
def test_a_pod_is_billed_what_its_freed_claim_held(cluster, release, life, restart):
    catch_up(cluster, (Put, HELD), release)
    if restart:
        cluster.restart(healthy=at("09:00"))
    catch_up(cluster, *life)
    cluster.advance(1)
    cluster.restart()
    assert gpus(cluster) == [2]
    assert not [key for key in cluster.table if "ReleasedClaim" in key]


def test_an_allocation_that_was_undone_before_the_binding_is_not_billed(cluster):
    catch_up(cluster, (Put, HELD), (Put, FREED), (Put, RUNNING), (Put, g.claim("c", ["gpu-1"], ["p"])))
    catch_up(cluster, (Put, FREED), (Put, FINISHED))
    assert gpus(cluster) == [1]


@pytest.mark.parametrize("first_knew", ["that it ran", "that it was removed"])
@pytest.mark.parametrize("order", ["in turn", "together"])
def test_an_engine_that_starts_afresh_erases_no_gpus_from_the_history(cluster, warehouse, first_knew, order):
    catch_up(cluster, (Put, HELD), (Put, RUNNING))
    if first_knew == "that it was removed":
        cluster.send(Delete("Pod", cluster.event(Delete, REMOVED).object, at("10:00")))
    afresh = Scenario(
        g.node("n1", {}), g.resource_slice("n1"), FREED, FINISHED, mode="observe", start="12:00"
    )
    known, unknown = cluster.allocations(), afresh.allocations()
    assert (gpus(cluster), gpus(afresh)) == ([2], [0])
    if known[0].end:
        assert known[0].estimated and known[0].version > unknown[0].version

    for batch in (known, unknown) if order == "in turn" else (known + unknown,):
        warehouse.store(batch)
    assert warehouse.query("SELECT gpus, open FROM all_allocations") == [{"gpus": 2, "open": False}]
