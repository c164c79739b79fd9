import pytest

from streams.engine import Engine
from streams.ledger import census
from streams.messages import frames
from streams.messages.events import Finished, Submitted
from streams.messages.records import Census, QueueState
from tests.support.builders import at, bound, node, pod
from tests.support.scenario import Scenario
from tests.support.warehouse import allocation, job_event, mark


@pytest.mark.parametrize("one_batch", [False, True])
def test_what_ended_while_the_engines_state_was_lost_is_not_billed_for_ever(
    warehouse, monkeypatch, one_batch
):
    monkeypatch.setattr(census, "_NAMES_PER_RECORD", 2)
    pods = [bound(pod(name), "kept", "08:00") for name in ("a", "b", "c", "d'", "e", "f", "g")]
    cluster = Scenario(node("kept"), node("gone"), pods, mode="observe")
    cluster.advance("09:00")
    earlier, cluster.records = cluster.records, []
    for uid in ("uid-a", "uid-d'", "uid-g", "node--gone"):
        del cluster.objects[uid]

    cluster.engine, cluster.now = Engine("test", cluster.settings), at("10:00")
    cluster.new_connector()
    cluster.send(*cluster.listing("Node"), *cluster.listing(), frames.Synced())
    cluster.apply(bound(pod("later"), "kept", "11:00"), time="11:00")
    cluster.advance("12:00")
    for batch in [earlier + cluster.records] if one_batch else [earlier, cluster.records]:
        warehouse.store(batch)
    warehouse.store(cluster.records)

    assert sum(isinstance(each, Census) and each.of == "pods" for each in cluster.records) == 2
    rows = warehouse.query("SELECT pod, gpu_hours, estimated FROM allocations")
    assert {row["pod"]: (row["gpu_hours"], row["estimated"]) for row in rows} == {
        **dict.fromkeys(("a", "d'", "g"), (1, True)),
        **dict.fromkeys("bcef", (4, False)),
        "later": (1, False),
    }
    capacity = warehouse.query(
        "SELECT node, sum(gpu_hours) AS total FROM node_capacity GROUP BY node ORDER BY node"
    )
    assert capacity == [{"node": "gone", "total": 8}, {"node": "kept", "total": 32}]


def test_any_complete_list_ends_the_pods_jobs_and_queues_that_only_the_history_has(warehouse):
    cluster = Scenario(node("n"), bound(pod("real"), "n", "08:00"), mode="observe")
    cluster.advance("09:00")
    ghosts = [
        allocation("ghost", at("08:00"), job_uid="ghost"),
        QueueState(cluster="test", queue="old", time=1),
    ]
    warehouse.store(
        [*cluster.records, *ghosts], [*cluster.events, job_event(Submitted, "ghost", at("08:00"))]
    )
    cluster.records, cluster.now = [], at("10:00")
    cluster.send(*cluster.listing())
    warehouse.store(cluster.records)

    hours = warehouse.query("SELECT pod, gpu_hours FROM allocations ORDER BY pod")
    assert hours == [{"pod": "ghost", "gpu_hours": 1}, {"pod": "real", "gpu_hours": 2}]
    jobs = warehouse.query("SELECT outcome, finished_ms, gpu_hours FROM jobs ORDER BY job")
    assert [tuple(job.values()) for job in jobs] == [("deleted", at("09:00"), 1), ("", None, None)]
    queues = warehouse.query("SELECT queue FROM queue_states GROUP BY queue HAVING argMax(present, time_ms)")
    assert queues == [{"queue": "default"}]


def test_a_jobs_own_ending_replaces_the_one_that_a_census_inferred(warehouse):
    """The sink reads events and the ledger from different topics, so either may be ahead."""
    censuses = census.take_census("test", "jobs", [], at("10:00"))
    warehouse.store([mark(at("09:00")), *censuses], [job_event(Submitted, "a", at("08:00"))])
    assert warehouse.query("SELECT outcome FROM jobs") == [{"outcome": "deleted"}]
    own = job_event(Finished, "a", at("08:30"))
    own.id = "test/a/finished"
    warehouse.store([], [own])
    assert warehouse.query("SELECT outcome FROM jobs") == [{"outcome": "succeeded"}]


def test_a_pod_bound_just_after_the_list_stays_open(warehouse):
    censuses = census.take_census("test", "pods", [], at("09:00") + 900)
    warehouse.store([mark(at("09:00") + 500), *censuses, allocation("new", at("09:00"))])
    assert warehouse.query("SELECT open FROM allocations") == [{"open": True}]


def test_an_engine_that_starts_afresh_does_not_rewrite_a_nodes_past(warehouse):
    cluster = Scenario(node("n"), mode="observe")
    cluster.advance("09:00")
    warehouse.store(cluster.records)
    [manifest] = cluster.objects.values()
    manifest["spec"] = {"unschedulable": True}

    cluster.engine, cluster.records, cluster.now = Engine("test", cluster.settings), [], at("10:00")
    cluster.new_connector()
    cluster.send(*cluster.listing("Node"), *cluster.listing(), frames.Synced())
    warehouse.store(cluster.records)
    states = warehouse.query("SELECT start_ms, usable_gpus FROM node_capacity ORDER BY start_ms")
    assert [tuple(state.values()) for state in states] == [(at("08:00"), 8), (at("10:00"), 0)]
