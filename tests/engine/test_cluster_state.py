import msgspec
import orjson
import pytest

from streams.messages import controls, events, frames
from tests.support.builders import GPU, bound, gang, node, pod
from tests.support.scenario import Scenario


def shown(cluster, name="n1"):
    return orjson.loads(cluster.nodes_table[f"test/{name}"])


@pytest.mark.parametrize("restart", [False, True])
def test_a_node_that_loses_gpus_keeps_its_pods(restart):
    """https://github.com/volcano-sh/volcano/issues/1818"""
    cluster = Scenario(node("n1"), bound(pod("p0", 8), "n1"))
    cluster.apply(node("n1", 6))
    if restart:
        cluster.restart()
    cluster.apply(node("n1", 6, labels={"changed": "yes"}))

    assert cluster.apply(pod("gpu", 2), pod("cpu", 0, cpu=1)).bindings == {"cpu": "n1"}
    assert (shown(cluster)["used"][GPU], shown(cluster)["idle"].get(GPU, 0)) == (8, 0)
    cluster.delete("gpu")
    cluster.finish("p0")
    assert shown(cluster)["idle"][GPU] == 6


@pytest.mark.parametrize("pod_first", [False, True])
def test_a_node_that_comes_back_remembers_its_pods(pod_first):
    """https://github.com/volcano-sh/volcano/issues/4888"""
    cluster = Scenario([] if pod_first else node("n1"), bound(pod("p0", 6), "n1"))
    if not pod_first:
        cluster.delete(node("n1"))
    assert "test/n1" not in cluster.nodes_table

    assert cluster.apply(node("n1"), pod("four", 4)).bindings == {}
    assert (shown(cluster)["used"][GPU], shown(cluster)["idle"][GPU]) == (6, 2)


@pytest.mark.parametrize(("policy", "placed"), [("Always", {}), ("", {"p": "n1"})])
def test_a_sidecar_adds_to_the_request(policy, placed):
    """https://github.com/volcano-sh/volcano/issues/3513"""
    init = {"name": "init", "restartPolicy": policy, "resources": {"limits": {GPU: 1}}}

    assert Scenario(node("n1", 4)).apply(pod("p", 4, initContainers=[init])).bindings == placed


def test_a_deletion_spares_a_newer_object_of_the_same_name():
    old, new = node("n1"), node("n1", 4)
    new["metadata"]["uid"] = "new"
    cluster = Scenario(old)
    cluster.apply(new, time="09:00")
    cluster.delete(old)

    assert shown(cluster)["gpus"] == 4


def test_a_repeated_event_changes_nothing():
    cluster = Scenario(node("n1"), mode="observe")
    waiting, running = pod("p"), bound(pod("p"), "n1", "08:00")
    cluster.apply(waiting, running)
    assert cluster.apply(waiting, running).outputs.records == []

    cluster.delete(running, time="09:00")
    again = [cluster.delete(running, time="10:00"), cluster.apply(running)]

    assert not any(each.outputs.events or each.outputs.records for each in again)
    assert cluster.gpu_hours() == 1


def test_the_tables_hold_nothing_that_was_deleted():
    cluster = Scenario(node("n1"))
    cluster.start(gang("train", 2))
    row = orjson.loads(cluster.jobs_table["test/ml/train"])
    assert (row["tasks"], row["allocated"][GPU], row["ready"]) == ({"Running": 2}, 2, True)

    cluster.delete("train-0", "train-1", node("n1"))

    assert (list(cluster.table), cluster.nodes_table, cluster.jobs_table) == (["test/Cursor/"], {}, {})


def test_jobs_that_share_a_name_share_a_row_until_both_have_gone():
    cluster = Scenario(node("n1"), pod("train"), gang("train", 2), mode="observe")

    cluster.delete("train-0", "train-1")

    assert orjson.loads(cluster.jobs_table["test/ml/train"])["minAvailable"] == 1


def test_a_job_publishes_each_event_once_across_restarts():
    cluster = Scenario(node("n1"))
    cluster.start(gang("train", 2, 4))
    cluster.finish("train-0", time="09:00")
    cluster.delete("train-0")
    cluster.restart()
    cluster.finish("train-1", time="10:00")
    cluster.restart()

    assert [type(each).__name__ for each in cluster.events] == [
        *("Submitted", "Admitted", "Placed", "Bound", "Started", "Finished")
    ]
    assert (cluster.events[-1].data.outcome, cluster.events[-1].data.gpu_hours) == ("succeeded", 12)


def test_later_pods_start_a_new_run():
    cluster = Scenario(node("n1"), mode="observe")
    for name in ("first", "second"):
        cluster.apply(bound(pod(name, owner=("Job", "batch")), "n1"))
        cluster.finish(name, phase="Failed")

    endings = [each.data for each in cluster.events if isinstance(each, events.Finished)]
    assert [(each.job_uid, each.outcome) for each in endings] == [
        ("uid-first", "failed"),
        ("uid-second", "failed"),
    ]


def test_only_a_complete_list_removes_objects_and_an_unreadable_object_counts_as_seen():
    cluster = Scenario(
        node("n1"), [bound(pod(name), "n1") for name in ("gone", "odd", "bad")], mode="observe"
    )
    bad = cluster.event(frames.Put, bound(pod("bad", cpu="many"), "n1"))
    items = (frames.ListBegin("Pod", "x"), frames.Unreadable("Pod", "uid-odd", "too large"), bad)

    short = cluster.send(*items, frames.ListEnd("Pod", "x", 3))
    assert (shown(cluster)["pods"], len(short.of(controls.Relist))) == (3, 1)

    cluster.send(*items)
    cluster.restart()
    cluster.send(frames.ListEnd("Pod", "x", 2))
    assert set(cluster.cluster.nodes["n1"].tasks) == {"uid-odd", "uid-bad"}


def test_a_bad_object_is_set_aside_with_its_place_and_the_rest_is_applied():
    cluster = Scenario(node("n1"))
    bad = frames.Put("Pod", msgspec.Raw(b'{"metadata": {"name": 7}}'))

    outcome = cluster.send(bad, cluster.event(frames.Put, pod("good")))

    (letter,) = outcome.outputs.dead_letters
    assert letter.place.endswith("event 0") and "$.metadata.name" in letter.cause
    assert outcome.bindings == {"good": "n1"}
