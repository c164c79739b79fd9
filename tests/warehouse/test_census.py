import pytest

from streams.engine import Engine
from streams.ledger import census
from streams.messages import frames
from streams.messages.records import Census
from tests.support.builders import at, bound, node, pod
from tests.support.scenario import Scenario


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

    assert sum(isinstance(each, Census) for each in cluster.records) == 3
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
