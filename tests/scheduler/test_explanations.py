from streams.messages import controls, frames
from streams.messages.records import QueueState, Shortfall
from tests.support.builders import GPU, bound, gang, node, pod
from tests.support.scenario import Scenario


def line(cluster):
    cluster.advance(10)
    return [each for each in cluster.records if isinstance(each, QueueState)][-1].line


def test_the_reason_speaks_of_the_nodes_that_the_job_could_use():
    """https://github.com/volcano-sh/volcano/issues/4723"""
    big = {"pool": "big"}
    small = [node(f"cpu-{index}", 0, cpu=4) for index in range(20)]
    cluster = Scenario(
        node("a", labels=big, unschedulable=True), node("b", labels=big), small, bound(pod("x", 6), "b")
    )

    cluster.apply(pod("p", 4, cpu=16, nodeSelector=big))

    wait = cluster.last_wait("p")
    assert wait.nodes == {
        f"Insufficient {GPU}": 1,
        "node(s) were unschedulable": 1,
        "node(s) didn't match Pod's node affinity/selector": 20,
    }
    assert (wait.usable_nodes, wait.shortfalls) == (1, [Shortfall(GPU, 4, 2, 1)])
    assert wait.message.startswith(
        f"a pod needs 4 {GPU}, and 1 of the 1 node(s) it could use have at most 2 free"
    )
    assert "cpu" not in wait.message
    job = cluster.job("p")
    assert job.nodes_fit_delta["b"].get(GPU) == -2000
    assert "Origin reason is p: 0/22 nodes are available" in job.fit_error()


def test_a_gang_is_told_how_much_of_it_fits_and_all_of_it_is_marked_unschedulable():
    cluster = Scenario(node("a"), node("b"), bound(pod("x"), "b"))

    outcome = cluster.apply(gang("train", 4, 4))

    assert cluster.last_wait("train").message.startswith("3 of the 4 pods that must start together fit")
    (status,) = outcome.of(controls.PodsStatus)
    assert (status.reason, len(status.pods)) == ("Unschedulable", 4)
    assert cluster.cluster.nodes["a"].used.is_empty()


def test_waiting_is_announced_only_when_the_reason_changes():
    cluster = Scenario(node("a", taints=[{"key": "repair", "effect": "NoSchedule"}]), bound(pod("x", 8), "a"))

    steps = [
        cluster.apply(pod("p")),
        cluster.apply(pod("other", 0)),
        cluster.apply(node("a")),
        cluster.advance(600),
    ]

    assert [each.waiting.get("p") for each in steps] == ["NoMatchingNodes", None, "NotEnoughResources", None]


def test_an_incomplete_gang_does_not_ask_for_new_nodes():
    (status,) = Scenario().apply(gang("train", 2)[0]).of(controls.PodsStatus)

    assert status.reason == "NotEnoughTasks"


def test_the_line_is_in_order_and_its_figures_stay_fresh():
    held = [bound(pod(name, 4, priority=99), "n") for name in ("x", "y")]
    cluster = Scenario(node("n"), held, pod("old", 8), pod("new", 8), pod("first", 8, priority=5))
    assert [(each.job_uid, each.shortfalls[0].available) for each in line(cluster)][:2] == [
        ("uid-first", 0),
        ("uid-old", 0),
    ]

    cluster.finish("x")

    assert [each.job_uid for each in line(cluster)] == ["uid-first", "uid-old", "uid-new"]
    assert line(cluster)[0].shortfalls[0].available == 4


def test_a_node_selector_confines_the_scheduler_to_its_pool():
    cluster = Scenario(node("theirs"), node("ours", labels={"pool": "gpu"}), nodeSelector={"pool": "gpu"})

    assert cluster.apply(pod("a", 8), pod("b", 8)).bindings == {"a": "ours"}
    assert cluster.last_wait("b").nodes["node(s) were outside the scheduler's pool"] == 1


def test_a_checkpoint_between_cycles_keeps_the_line_and_disturbs_nothing():
    cluster = Scenario(node("a"), node("b"), bound(pod("x"), "a"), gang("train", 2, 8))
    before = line(cluster)
    cluster.now += 10_000
    changes = [node("c", resources={"example.com/new": "1"}), bound(cluster.pod("train-0"), "b")]
    cluster.engine.apply(cluster.frame(*(cluster.event(frames.Put, each) for each in changes)))

    (state,) = [each for each in cluster.engine.checkpoint().records if isinstance(each, QueueState)]

    assert state.line == before
    assert cluster.send().bindings == {"train-1": "c"}
