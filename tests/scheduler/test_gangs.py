import pytest

from streams.messages import events, frames
from tests.support.builders import bound, finished, gang, members, node, pod, pod_group
from tests.support.scenario import Scenario


def refuse(cluster, outcome, *names, expired=False):
    (placed,) = outcome.of(events.Placed)
    refused = [frames.Refusal(f"uid-{name}", "denied by a webhook") for name in names]
    return cluster.send(frames.BindResult(placed.id, refused, expired))


def test_gang_waits_until_every_member_fits():
    cluster = Scenario(node("a"), node("b"), bound(pod("notebook"), "b"))

    blocked = cluster.apply(gang("train", 2, 8))
    assert blocked.bindings == {}
    assert blocked.waiting == {"train": "NotEnoughResources"}

    cluster.restart()
    freed = cluster.delete("notebook")
    assert freed.bindings == {"train-0": "a", "train-1": "b"}
    assert len(freed.of(events.Placed)) == 1


def test_gangs_whose_pods_arrive_alternately_do_not_block_each_other():
    """https://github.com/kubernetes-sigs/scheduler-plugins/issues/117"""
    cluster = Scenario(node("n1"), node("n2"))
    first, second = gang("a", 12), gang("b", 12)
    names = {each["metadata"]["name"] for each in first}

    placed = [cluster.start(each).bindings for pair in zip(first, second, strict=True) for each in pair]

    assert [set(each) for each in placed if each] == [names]
    assert set(cluster.finish(names).bindings) == {f"b-{index}" for index in range(12)}


def test_bound_is_announced_once_the_watch_shows_every_member():
    cluster = Scenario(node("a"))
    first, second = gang("train", 2)
    cluster.apply(first, second)

    assert not cluster.apply(bound(first, "a")).of(events.Bound)
    (event,) = cluster.apply(bound(second, "a")).of(events.Bound)
    assert [each.pod for each in event.data.placements] == ["train-0", "train-1"]


def test_room_stays_held_however_long_the_binding_takes():
    cluster = Scenario(node("a"))
    slow = pod("slow", 8)
    cluster.apply(slow)

    assert cluster.apply(pod("next", 8), time="12:00").bindings == {}
    assert cluster.apply({**slow, "metadata": {**slow["metadata"], "labels": {"new": "x"}}}).bindings == {}


def test_a_pod_that_never_binds_backs_off_and_blocks_nobody():
    """https://github.com/kai-scheduler/KAI-Scheduler/issues/2075"""
    cluster = Scenario(node("n", 4))
    first = cluster.apply(pod("a", 4), pod("b", 4))
    assert first.bindings == {"a": "n"}

    after = refuse(cluster, first, "a")
    cluster.confirm(after)
    cluster.advance("09:00")

    assert after.bindings == {"b": "n"}
    assert after.waiting == {"a": "BackingOff"}
    assert "denied by a webhook" in after.of(events.BindFailed)[0].data.message
    assert [each.pod for each in cluster.allocations()] == ["b"]
    assert [each.subject for each in cluster.events if isinstance(each, events.Bound)] == ["ml/b"]


def test_back_off_grows_with_each_refusal():
    cluster = Scenario(node("n"))
    refuse(cluster, cluster.apply(pod("a")), "a")
    retry = cluster.advance(2)
    refuse(cluster, retry, "a")

    assert cluster.advance(2).bindings == {}
    assert cluster.advance(2).bindings == retry.bindings == {"a": "n"}


def test_an_expired_decision_is_reported_and_made_again_at_once():
    cluster = Scenario(node("n"))
    first = cluster.apply(pod("a"))

    again = refuse(cluster, first, "a", expired=True)

    assert len(again.of(events.BindFailed)) == 1
    assert again.of(events.Placed)[0].id != first.of(events.Placed)[0].id


def test_a_partly_bound_gang_is_evicted_at_its_deadline_and_backs_off():
    cluster = Scenario(node("n"), gangTimeout="1s")
    first, second = gang("train", 2, 4)
    placed = cluster.apply(first, second)
    cluster.apply(bound(first, "n"))
    refuse(cluster, placed, "train-1")

    overdue = cluster.advance(1)

    assert overdue.victims == {"train-0"}
    assert overdue.of(events.Preempted)[0].data.reason == "GangIncomplete"
    cluster.delete("train-0")
    assert cluster.apply(gang("train", 2, 4, uid="again")[0], time="08:00:30").bindings == {}
    assert len(cluster.advance("08:02").bindings) == 2


def test_a_replacement_pod_goes_before_older_and_more_important_jobs():
    cluster = Scenario(node("a"), node("b"), actions=["allocate"])
    cluster.start(gang("train", 2, 8))
    cluster.apply(pod("urgent", 8, priority=1000))
    cluster.apply(node("b", ready=False))
    cluster.delete("train-1")
    cluster.apply(gang("train", 2, 8, uid="replacement")[1])

    assert cluster.apply(node("c")).bindings == {"train-1": "c"}
    assert cluster.advance("09:00").victims == set()


def test_a_gang_that_cannot_be_repaired_stops_holding_gpus():
    cluster = Scenario(node("a"), node("b"))
    cluster.start(gang("train", 2, 8))
    cluster.apply(node("b", 7))
    cluster.finish("train-1", phase="Failed")
    cluster.apply(gang("train", 2, 8, uid="replacement")[1])

    assert cluster.advance("08:04").victims == set()
    assert cluster.advance("08:05").victims == {"train-0"}


def test_a_gang_whose_finished_members_are_cleaned_up_is_not_short():
    cluster = Scenario(node("a"))
    cluster.start(gang("train", 3))
    cluster.finish("train-0", "train-1")
    cluster.delete("train-0", "train-1")
    cluster.restart()

    assert cluster.advance("10:00").victims == set()


def test_a_second_run_under_the_same_name_must_again_start_whole():
    cluster = Scenario(node("a"))
    cluster.start(gang("nightly", 2))
    cluster.finish("nightly-0", "nightly-1")
    marks = {"slotstream/gang": "nightly", "slotstream/gang-size": "2"}

    assert cluster.apply(pod("again-0", annotations=marks)).waiting == {"nightly": "NotEnoughTasks"}
    cluster.restart()
    assert set(cluster.apply(pod("again-1", annotations=marks)).bindings) == {"again-0", "again-1"}


def test_a_controller_may_replace_the_one_member_that_failed_last():
    cluster = Scenario(node("a"))
    cluster.start(gang("train", 2, owner=("Job", "train")))
    cluster.finish("train-0")
    cluster.finish("train-1", phase="Failed")

    retry = cluster.apply(gang("train", 2, owner=("Job", "train"), uid="retry")[1])

    assert retry.bindings == {"train-1": "a"}


def test_elastic_gang_takes_its_surplus_as_room_allows():
    cluster = Scenario(node("a", 3))

    started = cluster.start(gang("tune", 5, size=2))

    assert len(started.of(events.Placed)) == 1
    assert set(started.bindings) == {"tune-0", "tune-1", "tune-2"}
    assert set(cluster.apply(node("b", 1)).bindings) == {"tune-3"}


def test_each_role_gets_its_minimum():
    cluster = Scenario(node("a", 3), pod_group("tf", 3, minTaskMember={"worker": 2, "ps": 1}))

    assert cluster.apply(members("tf", 4, role="worker")).waiting == {"tf": "NotEnoughPodsOfTask"}
    assert set(cluster.apply(members("tf", 1, role="ps")).bindings) == {
        "tf-ps-0",
        "tf-worker-0",
        "tf-worker-1",
    }


def test_an_optional_member_that_cannot_fit_does_not_hold_up_the_minimum():
    cluster = Scenario(node("a", 4), pod_group("mixed", 2))

    placed = cluster.apply(members("mixed", 1, 8, role="a"), members("mixed", 2, 2, role="small"))

    assert set(placed.bindings) == {"mixed-small-0", "mixed-small-1"}


def test_pods_wait_for_their_group_and_for_their_gates():
    cluster = Scenario(node("a"))
    first, second = members("g", 2)
    gated = members("g", 2, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])[1]

    assert cluster.apply(first, gated).waiting == {"g": "PodGroupNotFound"}
    assert cluster.apply(pod_group("g", 2)).waiting == {"g": "SchedulingGated"}
    assert len(cluster.apply(second).bindings) == 2


def test_what_is_not_understood_is_not_placed():
    outcome = Scenario(node("a")).apply(
        pod("sizeless", annotations={"slotstream/gang": "sizeless"}),
        pod("limit", annotations={"slotstream/time-limit": "soon"}),
        pod_group("hard", 1, networkTopology={"mode": "hard"}),
        members("hard", 1),
    )

    assert outcome.bindings == {}
    assert outcome.waiting == dict.fromkeys(("sizeless", "limit", "hard"), "Unsupported")


def test_only_pods_that_name_this_scheduler_are_bound():
    theirs = pod("theirs", schedulerName="default-scheduler")

    assert Scenario(node("a")).apply(theirs, pod("ours")).bindings == {"ours": "a"}
    assert Scenario(node("a"), mode="shadow").apply(theirs).bindings == {"theirs": "a"}
    assert Scenario(node("a"), mode="observe").apply(pod("ours")).bindings == {}


def test_a_gang_that_is_already_short_when_first_seen_is_left_alone():
    cluster = Scenario(node("a"), bound(gang("train", 4)[0], "a"))

    assert cluster.advance("10:00").victims == set()


def test_a_gang_that_loses_a_member_for_good_is_evicted():
    cluster = Scenario(node("a"), [bound(each, "a") for each in gang("train", 2)])
    cluster.delete("train-1")

    assert cluster.advance("08:05").victims == {"train-0"}


def test_a_pod_that_its_labels_hold_back_does_not_hold_back_its_siblings():
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, "matchLabelKeys": ["shard"]}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster = Scenario(node("a"), bound(pod("old", labels={"shard": "0"}), "a"))

    outcome = cluster.apply(
        [pod(f"db-{n}", labels={"shard": n}, affinity=apart, owner=("StatefulSet", "db")) for n in "01"]
    )

    assert (outcome.bindings, outcome.waiting) == ({"db-1": "a"}, {"db": "NoMatchingNodes"})


def test_an_earlier_runs_pods_in_the_same_list_do_not_count_as_members():
    done = [finished(bound(each, "a", "06:00"), "07:00") for each in gang("g", 4, 4, owner=("Job", "first"))]
    marks = {"slotstream/gang": "g", "slotstream/gang-size": "4"}
    cluster = Scenario(
        node("a"), done, [pod(f"next-{n}", 4, annotations=marks, owner=("Job", "next")) for n in range(4)]
    )

    assert cluster.first.bindings == cluster.restart().bindings == {}
    assert len(cluster.apply(node("b")).bindings) == 4


def test_a_lost_members_room_is_kept_a_moment_for_its_replacement():
    def failing():
        running = [bound(each, name) for each, name in zip(gang("train", 2, 8), "ab", strict=True)]
        cluster = Scenario(node("a"), node("b"), running, pod("other", 8))
        assert cluster.finish("train-0", phase="Failed").bindings == {}
        return cluster

    assert failing().apply(gang("train", 3, 8, size=2)[2], time="08:00:05").bindings == {"train-2": "a"}
    assert failing().advance(30).bindings == {"other": "a"}


@pytest.mark.parametrize(("seen", "victims"), [(True, {"train-1"}), (False, set())])
def test_only_a_loss_that_was_seen_gets_a_gang_evicted_also_after_a_restart(seen, victims):
    cluster = Scenario(node("a"), [bound(each, "a") for each in gang("train", 2)])
    if seen:
        cluster.delete("train-0")
    else:
        del cluster.objects["uid-train-0"]
    cluster.restart()

    assert cluster.advance("08:05").victims == victims


def test_a_corrected_annotation_takes_effect():
    cluster = Scenario(node("a"), pod("p", queue="typo"), gang("g", 2, size=20))

    assert set(cluster.apply(pod("p"), gang("g", 2)).bindings) == {"p", "g-0", "g-1"}


@pytest.mark.parametrize("only", ["a", "b"])
def test_a_choosy_member_gets_its_node(only):
    master = members("g", 1, role="master", nodeSelector={"kubernetes.io/hostname": only})
    cluster = Scenario(node("a"), node("b"), pod_group("g", 2))

    assert cluster.apply(members("g", 1, 8, role="worker"), master).bindings["g-master-0"] == only


def test_an_absurd_time_limit_is_none():
    endless = bound(pod("endless", 8, annotations={"slotstream/time-limit": "99999999d"}), "a")
    cluster = Scenario(node("a"), endless, pod("next", 8))

    assert cluster.last_wait("next").expected_start is None


def test_the_rest_of_a_partly_bound_gang_starts_although_its_first_member_has_finished():
    cluster = Scenario(node("a"), gang("train", 4))
    cluster.objects["uid-train-0"] = finished(bound(cluster.pod("train-0"), "a", "08:00"), "08:01")
    cluster.now += 120_000

    assert set(cluster.restart().bindings) == {"train-1", "train-2", "train-3"}


def test_freed_room_goes_to_the_oldest_of_many_different_requests_and_the_rest_still_wake_later():
    cluster = Scenario(node("a", gpus=1), actions=["enqueue", "allocate"])
    cluster.start(pod("first", gpus=1))
    for number in range(20):
        cluster.advance(1)
        cluster.apply(pod(f"p{number}", gpus=1, cpu=20 - number))

    running = "first"
    for number in range(20):
        freed = cluster.finish(running)
        running = f"p{number}"
        assert freed.bindings == {running: "a"}
        cluster.confirm(freed)
