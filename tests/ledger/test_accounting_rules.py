import pytest

from streams.messages import events, frames
from streams.messages.records import Gap, Mark, NodeChange
from tests.support.builders import (
    at,
    bound,
    finished,
    manifest,
    members,
    node,
    pod,
    pod_group,
    stamp,
    terminating,
)
from tests.support.scenario import Scenario


def observed(*manifests, **options):
    return Scenario(*manifests, mode="observe", **options)


def namespace(**fields):
    return manifest("v1", "Namespace", "ml", **fields)


@pytest.mark.parametrize("phase", ["Succeeded", "Failed"])
def test_a_finished_pod_stops_paying_and_frees_its_gpus(phase):
    """https://github.com/opencost/opencost/issues/136"""
    cluster = observed(node("n"), bound(pod("train-0", 4), "n", "10:00"), start="10:00")
    cluster.finish("train-0", time="12:00", phase=phase)
    assert cluster.cluster.nodes["n"].used.is_empty()
    cluster.delete("train-0", time="20:00")

    assert cluster.gpu_hours() == 8
    assert cluster.allocations()[0].outcome == phase.lower()


def test_two_pods_of_one_name_are_two_allocations():
    """https://github.com/opencost/opencost/issues/991"""
    cluster = observed(node("n"))
    for uid, start, end in (("u1", "08:00", "11:00"), ("u2", "13:00", "15:00")):
        cluster.apply(bound(pod("nb-0", uid=uid), "n", start), time=start)
        cluster.delete("nb-0", time=end)

    assert [(each.start, each.end) for each in cluster.allocations()] == [
        (at("08:00"), at("11:00")),
        (at("13:00"), at("15:00")),
    ]


def test_a_bound_pod_pays_although_it_never_starts():
    """https://github.com/opencost/opencost/issues/2960"""
    cluster = observed(node("n"), pod("stuck", 8))
    cluster.apply(bound(pod("stuck", 8), "n", "09:00", phase="Pending"), time="09:00")
    assert cluster.cluster.nodes["n"].idle.get("nvidia.com/gpu") == 0
    cluster.delete("stuck", time="12:00")

    assert cluster.gpu_hours() == 24


def test_an_end_before_the_start_counts_as_nothing():
    """https://github.com/determined-ai/determined/pull/6878"""
    reversed_pod = finished(bound(pod("a", 2), "n", "10:00:05"), "10:00:00")
    cluster = observed(
        node("n"), reversed_pod, finished(bound(pod("b"), "n", "10:00"), "13:00"), start="14:00"
    )

    assert cluster.gpu_hours() == 3


def test_a_deletion_missed_in_a_gap_is_closed_by_estimate():
    """https://github.com/volcano-sh/volcano/pull/2784"""
    cluster = observed(node("n"), bound(pod("p0", 4), "n", "09:00"), start="09:00")
    cluster.advance("10:00")
    del cluster.objects["uid-p0"]
    cluster.now = at("10:30")
    cluster.send(healthy=at("10:00"))
    assert cluster.gpu_hours() == 4

    cluster.send(*cluster.listing())
    cluster.advance("12:00")

    assert cluster.gpu_hours() == 4
    assert cluster.allocations()[0].estimated
    assert cluster.cluster.nodes["n"].used.is_empty()
    assert [(each.start, each.end) for each in cluster.records if isinstance(each, Gap)] == [
        (at("10:00"), at("10:30"))
    ]


def test_a_terminating_pod_pays_until_it_has_gone():
    running = bound(pod("p"), "n", "08:00")
    cluster = observed(node("n"), running)
    cluster.apply(terminating(running, "23:00"), time="09:00")
    cluster.delete("p", time="10:00")

    assert cluster.gpu_hours() == 2


def test_a_pod_first_seen_long_failed_is_not_charged_until_now():
    cluster = observed(node("n"), bound(pod("rejected", 8), "n", "01:00", phase="Failed"), start="20:00")

    assert cluster.gpu_hours() == 0
    assert cluster.allocations()[0].estimated


def test_a_better_source_corrects_the_start():
    cluster = observed(node("n"), bound(pod("p"), "n"))
    starts = [cluster.allocations()[0].start]
    started = bound(pod("p"), "n")
    started["status"]["startTime"] = stamp("07:30")
    for better in (started, bound(pod("p"), "n", "07:00"), started):
        cluster.apply(better)
        starts.append(cluster.allocations()[0].start)

    assert starts == [at("08:00"), at("07:30"), at("07:00"), at("07:00")]


def test_a_resize_starts_a_new_allocation():
    cluster = observed(node("n"), bound(pod("p", cpu=2), "n", "08:00"))
    cluster.apply(bound(pod("p", cpu=4), "n", "08:00"), time="09:00")
    cluster.restart()
    (ending,) = cluster.finish("p", time="11:00").of(events.Finished)

    assert [(each.cpu_milli, each.start, each.end) for each in cluster.allocations()] == [
        (2000, at("08:00"), at("09:00")),
        (4000, at("09:00"), at("11:00")),
    ]
    assert ending.data.gpu_hours == cluster.gpu_hours() == 3


def test_the_namespace_names_the_user_before_the_pod_does():
    claims = {"labels": {"slotstream/user": "mallory"}}

    def user(*manifests):
        return observed(*manifests).allocations()[0].user

    assert (
        user(namespace(annotations={"slotstream/user": "alice"}), bound(pod("p", **claims), "n")) == "alice"
    )
    assert user(namespace(), bound(pod("p", **claims), "n")) == "mallory"
    assert user(namespace(), bound(pod("p"), "n")) == "ml"


def test_labels_are_fixed_at_the_start():
    labels = {"app": "llm", "pod-template-hash": "5d8f", "slotstream/user": "bob", "team": "own"}
    made = bound(pod("p", labels=labels, annotations={"slotstream/labels": "nlp, prod,,nlp"}), "n")
    config = {"accounting": {"inheritedKeys": ["team"]}}
    cluster = observed(namespace(labels={"team": "vision", "other": "x"}), node("n"), made, config=config)

    cluster.apply(
        bound(pod("p", labels={"app": "renamed"}), "n"), namespace(labels={"slotstream/user": "eve"})
    )
    cluster.finish("p", time="09:00")

    (record,) = cluster.allocations()
    assert (record.user, record.labels) == ("bob", ["app=llm", "nlp", "prod", "team=vision"])


@pytest.mark.parametrize("restart", [False, True])
def test_what_arrives_after_the_pod_completes_its_record(restart):
    cluster = observed(finished(bound(members("g", 1)[0], "n", "06:00"), "07:00"))
    labels = {"eks.amazonaws.com/nodegroup": "a100", "eks.amazonaws.com/capacityType": "SPOT"}
    late = (
        node("n", labels=labels),
        namespace(labels={"slotstream/user": "alice"}),
        pod_group("g", 1, queue="q"),
    )
    for each in late:
        if restart:
            cluster.restart()
        cluster.apply(each)

    (record,) = cluster.allocations()
    assert (record.pool, record.capacity_type, record.user, record.queue) == ("a100", "spot", "alice", "q")
    assert cluster.gpu_hours() == 1


def test_the_mark_follows_the_rows_that_it_covers():
    cluster = observed(node("n"), bound(pod("p"), "n", "08:00"))
    cluster.finish("p", time="09:00")

    assert cluster.records[-1] == Mark(cluster="test", healthy=at("09:00"), live=True)


def test_node_history_has_one_record_for_each_change():
    cluster = observed(node("n"))
    cluster.apply(node("n"), time="09:00")
    cluster.restart()
    cluster.apply(node("n", unschedulable=True), node("n", ready=False), time="10:00")
    gone = cluster.objects["node--n"]
    cluster.delete(gone, time="11:00")
    cluster.send(cluster.event(frames.Put, gone))

    history = [each for each in cluster.records if isinstance(each, NodeChange)]
    assert [(each.time, each.revision, each.present, each.ready) for each in history] == [
        (at("08:00"), 0, True, True),
        (at("10:00"), 0, True, True),
        (at("10:00"), 1, True, False),
        (at("11:00"), 0, False, False),
        (at("11:00"), 1, True, False),
    ]


@pytest.mark.parametrize("main", [{"running": {"startedAt": stamp("08:00")}}, {"waiting": {}}], ids=str)
@pytest.mark.parametrize("helper_is", ["containerStatuses", "initContainerStatuses"])
def test_a_helpers_end_is_not_the_end_of_a_pod_whose_main_container_gives_none(main, helper_is):
    running = bound(pod("p"), "n", "08:00")
    status = {**running["status"], "phase": "Failed", "containerStatuses": [{"name": "main", "state": main}]}
    status.setdefault(helper_is, []).append(
        {"name": "helper", "state": {"terminated": {"finishedAt": stamp("08:01")}}}
    )
    cluster = observed(node("n"), running)
    cluster.apply({**running, "status": status}, time="11:00")

    assert cluster.gpu_hours() == 3


@pytest.mark.parametrize(("dated", "hours", "set_aside"), [(True, 4, 0), (False, 2, 2)])
def test_pods_of_one_name_without_uids_are_told_apart_or_reported(dated, hours, set_aside):
    cluster = observed(node("n"))
    for start, end in (("08:00", "10:00"), ("13:00", "15:00")):
        made = bound(pod("nb"), "n", start)
        made["metadata"] = {"name": "nb", **({"creationTimestamp": stamp(start)} if dated else {})}
        for time, change in ((start, frames.Put), (end, frames.Delete)):
            cluster.now = at(time)
            cluster.send(cluster.event(change, made))

    assert (cluster.gpu_hours(), len(cluster.dead_letters)) == (hours, set_aside)


def test_a_late_namespace_does_not_bring_in_later_edits_of_the_pod():
    cluster = observed(bound(pod("p", labels={"slotstream/user": "alice"}), "n"))
    cluster.apply(bound(pod("p", labels={"slotstream/user": "bob", "new": "x"}), "n"), namespace())

    assert [(each.user, each.labels) for each in cluster.allocations()] == [("alice", [])]
