import pytest

from streams.kube.controls import MAINTENANCE
from streams.messages.events import Drained, EvictionWarning, NodeMaintenance, Preempted
from tests.controls.test_holds import torch_job
from tests.support.builders import at, bound, gang, node, pod, stamp, terminating
from tests.support.controls import annotated, disruption_budget, limited, maintained
from tests.support.scenario import Scenario


def phases(cluster):
    return [each.data.phase for each in cluster.events if isinstance(each, NodeMaintenance)]


def test_before_a_window_a_node_takes_only_pods_that_end_in_time():
    cluster = Scenario(maintained(node("n")))
    outcome = cluster.start(pod("endless"), limited("long", "2h1s"), limited("short", "2h"))
    assert outcome.bindings == {"short": "n"}
    assert f"maintenance from {stamp('10:00')} to {stamp('12:00')} (planned by root: firmware)" in (
        cluster.last_wait("endless").message
    )
    cluster.finish("short", time="09:00")
    assert cluster.restart().bindings == {}

    assert cluster.engine.next_deadline <= at("10:00")
    tolerant = limited("tolerant", "1m", tolerations=[{"operator": "Exists"}])
    assert cluster.apply(tolerant, time="11:00").bindings == {}
    assert cluster.advance("11:59:59").bindings == {}
    assert set(cluster.advance("12:00").bindings) == {"endless", "long", "tolerant"}
    assert phases(cluster) == ["planned", "started"]


def test_a_queues_max_time_serves_as_the_limit():
    cluster = Scenario(maintained(node("n")), queues=[{"name": "debug", "maxTime": "1h"}])
    assert cluster.apply(pod("endless"), pod("debug", queue="debug")).bindings == {"debug": "n"}


def test_what_is_left_is_warned_and_then_evicted_with_its_gang():
    train, elastic = gang("train", 2), gang("elastic", 2, size=1)
    cluster = Scenario(
        node("a"),
        node("b"),
        [
            bound(each, name, "08:00")
            for pods in (train, elastic)
            for each, name in zip(pods, "ab", strict=True)
        ],
        bound(pod("opted-out", annotations={"volcano.sh/preemptable": "false"}), "a"),
        bound(pod("daemon", 0, owner=("DaemonSet", "agent")), "a"),
        bound(pod("foreign", schedulerName="default-scheduler"), "a"),
        bound(limited("brief", "1h"), "a", "08:00"),
    )
    warnings = cluster.apply(maintained(node("a"))).of(EvictionWarning)
    assert {(each.subject, each.data.due, each.data.author) for each in warnings} == {
        (f"ml/{name}", stamp("10:00"), "root") for name in ("train", "elastic", "opted-out")
    }
    cluster.finish("brief", time="08:30")
    assert cluster.advance("09:59:59").victims == set()
    cluster.now = at("10:00")

    outcome = cluster.restart()
    assert outcome.victims == {"train-0", "train-1", "elastic-0", "opted-out"}
    assert {(e.data.reason, e.data.beneficiary, e.data.note) for e in outcome.of(Preempted)} == {
        ("Maintenance", "", "firmware")
    }
    assert outcome.of(NodeMaintenance)[0].data.left == {"ml/foreign": "it belongs to another scheduler"}
    assert cluster.confirm(outcome).victims | cluster.advance(60).victims == set()


def test_pods_that_a_gang_could_spare_singly_but_not_together_take_it_whole():
    pods = [bound(each, name) for each, name in zip(gang("train", 3, size=2), "abc", strict=True)]
    cluster = Scenario(maintained(node("a")), maintained(node("b")), node("c"), pods)
    assert cluster.advance("10:00").victims == {"train-0", "train-1", "train-2"}


def test_a_job_that_an_evicted_pod_would_fail_is_suspended():
    job, [member] = torch_job()
    job["spec"]["pytorchReplicaSpecs"]["Master"]["restartPolicy"] = "Never"
    member["metadata"]["labels"]["training.kubeflow.org/operator-name"] = "pytorchjob-controller"
    cluster = Scenario(maintained(node("n")), job, bound(member, "n"))
    [event] = cluster.advance("10:00").of(Preempted)
    assert event.data.suspend.kind == "PyTorchJob.kubeflow.org"


def test_a_disruption_budget_lets_replicas_go_one_at_a_time_and_the_wait_is_announced_once():
    labels = {"app": "web"}
    replicas = [
        bound(pod(f"web-{index}", labels=labels, owner=("ReplicaSet", "web")), "n") for index in range(2)
    ]
    cluster = Scenario(maintained(node("n")), disruption_budget(labels, 1), replicas)
    outcome = cluster.advance("10:00")
    assert outcome.victims == {"web-0"}
    assert [each.data.obstacle for each in outcome.of(EvictionWarning)] == ["a disruption budget protects it"]

    cluster.apply(disruption_budget(labels, 0), terminating(cluster.pod("web-0"), "10:01"))
    later = cluster.advance(60)
    assert (later.victims, later.of(EvictionWarning)) == (set(), [])
    assert cluster.apply(disruption_budget(labels, 1)).victims == {"web-1"}


@pytest.mark.parametrize(
    "text",
    [
        "soon",
        stamp("07:00"),
        f"{stamp('07:00')}/",
        f"{stamp('07:00')}/2h",
        f"{stamp('12:00')}/{stamp('07:00')}",
        "2026-03-02T07:00:00/2026-03-02T12:00:00",
        "2026-03-02/2026-03-03",
        f"{stamp('07:00')}/9999-01-01T00:00:00Z",
        "/" * 5000,
    ],
)
def test_a_malformed_window_evicts_nobody_and_is_announced_once(text):
    cluster = Scenario(node("n"), bound(pod("running"), "n"))
    outcome = cluster.apply(annotated(node("n"), {MAINTENANCE: text}), pod("new"))
    cluster.restart()
    assert (outcome.bindings, cluster.advance("10:30").victims | outcome.victims) == ({"new": "n"}, set())
    assert (phases(cluster), cluster.dead_letters) == (["malformed"], [])


def test_cancelling_withdraws_the_warning_and_opens_the_node():
    cluster = Scenario(maintained(node("n")), bound(pod("running"), "n"), pod("waiting"))
    outcome = cluster.apply(node("n"))
    assert ([each.data.due for each in outcome.of(EvictionWarning)], outcome.bindings) == (
        [None],
        {"waiting": "n"},
    )
    assert (cluster.advance("10:00").victims, phases(cluster)) == (set(), ["planned", "cancelled"])


def test_shadow_mode_announces_the_eviction_once():
    cluster = Scenario(maintained(node("n")), bound(pod("running"), "n"), mode="shadow")
    assert [each.data.mode for each in cluster.advance("10:00").of(Preempted)] == ["shadow"]
    assert cluster.advance(60).victims | cluster.advance(60).victims == set()


def test_no_start_is_promised_and_no_node_reserved_where_the_window_would_cut_the_job_short():
    first, second = bound(limited("x", "1h", 7), "a", "08:00"), bound(limited("y", "3h", 8), "b", "08:00")
    cluster = Scenario(maintained(node("a")), node("b"), first, second, limited("large", "90m", 8))
    assert cluster.last_wait("large").expected_start == stamp("11:00")
    assert cluster.apply(limited("small", "2h")).bindings == {"small": "a"}


def test_nobody_is_evicted_for_a_job_that_could_not_use_the_node():
    cluster = Scenario(maintained(node("n")), bound(limited("low", "2h", 8), "n", "08:00"))
    assert cluster.apply(pod("endless", priority=9), limited("tight", "2h", priority=9)).victims == set()
    assert cluster.apply(limited("brief", "1h", priority=9)).victims == {"low"}


def test_a_node_under_maintenance_counts_towards_no_share():
    queues = [{"name": "a"}, {"name": "b"}]
    holders = [bound(pod(f"a-{index}", 4, queue="a"), "m") for index in range(2)]
    cluster = Scenario(maintained(node("n"), "08:00"), node("m"), holders, queues=queues)
    assert len(cluster.apply(pod("b", 4, queue="b")).victims) == 1


@pytest.mark.parametrize(("others", "chosen"), [([], "n"), ([node("m")], "m")])
def test_a_gangs_replacement_uses_the_node_only_as_a_last_resort(others, chosen):
    cluster = Scenario(maintained(node("n")), others, [bound(each, "n") for each in gang("train", 2)])
    cluster.delete("train-1")
    assert cluster.apply(gang("train", 3, size=2)[2]).bindings == {"train-2": chosen}


def evicted(made):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    return terminating({**made, "status": {**made["status"], "conditions": [condition]}}, "10:01")


@pytest.mark.parametrize("mode", ["observe", "shadow", "bind"])
def test_a_drain_is_an_event_and_a_deletion_is_none(mode):
    cluster = Scenario(node("n"), bound(pod("drained"), "n"), bound(pod("deleted"), "n"), mode=mode)
    cluster.apply(evicted(cluster.pod("drained")), terminating(cluster.pod("deleted"), "10:01"))
    cluster.restart()
    cluster.delete("drained", "deleted")
    assert [each.subject for each in cluster.events if isinstance(each, Drained)] == ["ml/drained"]


def test_our_own_eviction_is_no_drain():
    cluster = Scenario(maintained(node("n")), bound(pod("running"), "n"))
    assert cluster.advance("10:00").victims == {"running"}
    assert cluster.apply(evicted(cluster.pod("running"))).of(Drained) == []
    cluster.delete("running")
    assert [each.outcome for each in cluster.allocations()] == ["preempted"]
