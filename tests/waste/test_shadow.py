"""Shadow mode beside a scheduler that the tests play."""

import json

import msgspec
import pytest

from streams.access.scope import Viewer
from streams.endpoints.reader import Reader
from streams.endpoints.waste import shadow
from streams.messages import events
from streams.questions.waste import ShadowParameters
from streams.settings import Settings
from streams.warehouse.admin.clusters import RenameCluster
from tests.support.builders import at, bound, finished, node, pod, queue, stamp
from tests.support.scenario import Scenario
from tests.support.warehouse import store_billing

BILLING = {
    "prices": [{"gpuHour": 2}],
    "teams": [{"name": "vision", "namespaces": ["ml"]}, {"name": "speech", "namespaces": ["asr"]}],
}


def on(name, **options):
    return {"nodeSelector": {"kubernetes.io/hostname": name}, **options}


def bind(cluster, name, node_name, time):
    cluster.apply(bound(cluster.pod(name), node_name, time), time=time)


@pytest.fixture
def morning(warehouse):
    nodes = [node(f"n{number}") for number in range(1, 7)]
    before = [bound(pod("victim", 8, namespace="asr"), "n3", "07:00"), bound(pod("first", 8), "n4", "07:00")]
    cluster = Scenario(nodes, before, queue("q", capability={"nvidia.com/gpu": "1"}), mode="shadow")
    cluster.apply(
        pod("late", 4, **on("n1")),
        pod("prompt", 1, **on("n2")),
        pod("capped", 2, queue="q", namespace="asr", **on("n2")),
        pod("second", 8, **on("n4")),
        pod("forgotten", 1, **on("n5")),
        pod("fraction", 0, annotations={"gpu-fraction": "0.5"}, **on("n6")),
    )
    bind(cluster, "prompt", "n2", "08:00:02")
    bind(cluster, "fraction", "n6", "08:00:02")
    cluster.apply(pod("urgent", 8, priority=50, **on("n3")), time="08:30")
    cluster.advance("08:45")
    cluster.restart()
    bind(cluster, "capped", "n2", "09:00")
    cluster.apply(bound(pod("unseen", 1), "n2", "09:00"))
    bind(cluster, "late", "n1", "10:00")
    # The other scheduler fills the room within the frame in which it comes free.
    for leaves, follows, where in ("victim", "urgent", "n3"), ("first", "second", "n4"):
        cluster.now = at("11:00")
        cluster.apply(finished(cluster.pod(leaves), "11:00"), bound(cluster.pod(follows), where, "11:00"))
    cluster.advance("12:00")
    placed = [each.subject for each in cluster.events if isinstance(each, events.Placed)]
    assert placed.count("ml/late") == 2
    for _ in range(2):
        assert not warehouse.store(cluster.records, cluster.events)
    store_billing(warehouse, BILLING)


def test_each_decision_counts_once_and_only_where_it_proves_something(
    warehouse, morning, cli, data_folder, tmp_path
):
    def ask(*options):
        return json.loads(cli("shadow", "report", "--data", data_folder, "-o", "json", *options))

    assert {row["job"]: (row["verdict"], round(row["gpuHours"], 2)) for row in ask("--by", "job")} == {
        "ml/late": ("sooner", 4 * 2),
        "ml/urgent": ("sooner", 8 * 2.5),
        "ml/forgotten": ("sooner", 4),
        "ml/fraction": ("unbindable", 2),
        "asr/capped": ("held", 2 * 3),
        "asr/victim": ("evicted", 8 * 1.5),
    }
    by_team = ask()
    assert [
        (row["team"], row["verdict"], row["jobs"], round(row["cost"]), row["reasons"]) for row in by_team
    ] == [
        ("speech", "held", 1, 12, ["QueueLimit"]),
        ("speech", "evicted", 1, 24, ["Preempted"]),
        ("vision", "sooner", 3, 64, []),
        ("vision", "unbindable", 1, 4, ["it asks for kai GPUs"]),
    ]
    assert [row["verdict"] for row in ask("--from", stamp("08:40"))] == ["held"]
    assert "speech  held" in cli("shadow", "report", "--data", data_folder)

    own = shadow.compute(Reader(warehouse, Settings(), Viewer("team", "vision")), ShadowParameters())
    assert msgspec.to_builtins(own.teams) == by_team[2:]
    assert (own.same_pods, own.undecided_pods) == (1, 2)

    cli("backup", tmp_path / "backup.gz", "--data", data_folder)
    warehouse.change(RenameCluster("test", "twin"))
    cli("restore", tmp_path / "backup.gz", "--data", data_folder)
    assert ask() == by_team


def test_a_pod_that_takes_the_room_we_gave_another_is_held(warehouse, cli, data_folder):
    cluster = Scenario(node("n1"), bound(pod("first", 8), "n1", "08:00"), pod("older", 8), mode="shadow")
    cluster.apply(pod("newer", 8), time="08:10")
    assert cluster.finish("first", time="09:00").bindings == {"older": "n1"}
    bind(cluster, "newer", "n1", "09:00:01")
    cluster.advance("10:00")
    warehouse.store(cluster.records, cluster.events)
    rows = json.loads(cli("shadow", "report", "--by", "job", "--data", data_folder, "-o", "json"))
    assert [(row["job"], row["verdict"]) for row in rows] == [("ml/older", "sooner"), ("ml/newer", "held")]


def test_an_eviction_shows_its_gain_and_a_new_node_proves_nothing(warehouse, cli, data_folder):
    waiting = [pod("urgent", 8, priority=50, **on("n1")), pod("scaled-for", 1, **on("n2"))]
    cluster = Scenario(node("n1"), bound(pod("victim", 8), "n1", "07:00"), waiting, mode="shadow")
    cluster.apply(node("n2"), bound(cluster.pod("scaled-for"), "n2", "09:00"), time="09:00")
    cluster.advance("10:00")
    warehouse.store(cluster.records, cluster.events)
    rows = json.loads(cli("shadow", "report", "--by", "job", "--data", data_folder, "-o", "json"))
    assert [(row["job"], row["verdict"], row["gpuHours"]) for row in rows] == [
        ("ml/urgent", "sooner", 16),
        ("ml/victim", "evicted", 8),
    ]


def test_bind_mode_has_no_verdicts(warehouse, cli, data_folder):
    cluster = Scenario(node("n1"))
    decided = cluster.apply(pod("slow"))
    cluster.advance(20)
    cluster.confirm(decided)
    warehouse.store(cluster.records, cluster.events)
    assert json.loads(cli("shadow", "report", "--data", data_folder, "-o", "json")) == []
