"""The action `defragment`."""

import pytest

from streams.messages import events, frames
from tests.support.builders import bound, gang, manifest, node, pod
from tests.support.scenario import Scenario

ACTIONS = ["enqueue", "allocate", "backfill", "defragment", "preempt", "reclaim", "reserve"]
MOVABLE = {"slotstream/movable": "true"}


def worker(name, gpus, *, uid=None, marks=MOVABLE, **options):
    return pod(
        name,
        gpus,
        uid=uid or f"first-{name}",
        owner=("Job", name),
        annotations=marks,
        labels={"app": name},
        **options,
    )


def cluster(sizes, *more, since="07:00", marks=MOVABLE, **scheduling):
    """`sizes` has the pods of each node. The pod of 2 GPUs on n1 is called `n1-2`."""
    nodes = {f"n{number}": each for number, each in enumerate(sizes, 1)}
    pods = [
        bound(worker(f"{name}-{gpus}", gpus, marks=marks), name, since)
        for name, each in nodes.items()
        for gpus in each
    ]
    return Scenario(list(map(node, nodes)), pods, *more, **{"actions": ACTIONS, **scheduling})


def moves(outcome):
    evictions = [each.data for each in outcome.of(events.Preempted)]
    assert all(each.reason == "Moved" for each in evictions)
    return {victim.pod: victim.to for each in evictions for victim in each.victims}


def moves_for(scenario, *pods, time="08:05"):
    assert not scenario.apply(*pods).victims
    return scenario.advance(time)


def carry_out(scenario, outcome):
    """Let the victims leave and be replaced, and return all bindings."""
    scenario.confirm(outcome)
    gone = scenario.delete(sorted(outcome.victims))
    scenario.confirm(gone)
    again = [worker(name, int(name[3:]), uid=f"{name}-again") for name in sorted(outcome.victims)]
    return gone.bindings | scenario.start(again).bindings


def budget(app, allowed=0):
    spec, status = {"selector": {"matchLabels": {"app": app}}}, {"disruptionsAllowed": allowed}
    return manifest("policy/v1", "PodDisruptionBudget", app, "ml", spec=spec, status=status)


def test_two_moves_make_room_that_no_single_one_does():
    scenario = cluster([(4, 2, 1), (4, 2), (4, 2, 1)])

    outcome = moves_for(scenario, pod("big", 4))

    assert moves(outcome) == {"n1-2": "n2", "n1-1": "n3"}
    assert carry_out(scenario, outcome) == {"big": "n1", "n1-2": "n2", "n1-1": "n3"}


def test_the_smaller_pod_is_moved():
    assert moves(moves_for(cluster([(1,), (6,)]), pod("big", 8))) == {"n1-1": "n2"}


def test_nothing_is_moved_that_fits_nowhere_else():
    assert not moves_for(cluster([(5,), (5,)]), pod("big", 6), time="20:00").victims


@pytest.mark.parametrize("restarts", [False, True])
def test_a_newcomer_gets_neither_the_freed_node_nor_the_destination(restarts):
    scenario = cluster([(4,), (4,)])
    outcome = moves_for(scenario, pod("big", 8))
    assert moves(outcome) == {"n1-4": "n2"}
    scenario.confirm(outcome)
    if restarts:
        scenario.restart()

    assert not scenario.apply(pod("new", 4)).bindings
    assert scenario.delete("n1-4").bindings == {"big": "n1"}
    assert scenario.apply(worker("n1-4", 4, uid="again")).bindings == {"n1-4": "n2"}


def test_a_pod_that_ends_soon_is_waited_for():
    ending = worker("ending", 1, marks=MOVABLE | {"slotstream/time-limit": "67m"})
    scenario = cluster([(), (6,)], bound(ending, "n1", "07:00"))

    assert not moves_for(scenario, pod("big", 8)).victims
    assert scenario.apply(pod("small", 1)).bindings == {"small": "n2"}
    assert scenario.finish("ending", time="08:07").bindings == {"big": "n1"}


def test_the_larger_pod_is_moved_if_a_budget_protects_the_smaller():
    scenario = cluster([(1,), (6,)], budget("n1-1"))

    assert moves(moves_for(scenario, pod("big", 8))) == {"n2-6": "n1"}


@pytest.mark.parametrize(
    ("checkpoints", "moved"), [({}, False), ({"slotstream/checkpoint-every": "1m"}, True)]
)
def test_a_move_must_save_more_than_it_costs(checkpoints, moved):
    young = bound(worker("young", 1, marks={}), "n1", "07:59")
    scenario = cluster([(), (6,)], young, since="01:00", marks=MOVABLE | checkpoints)

    assert bool(moves_for(scenario, pod("big", 8)).victims) == moved


@pytest.mark.parametrize(
    ("options", "moved"),
    [
        ({"actions": ["allocate", "reserve"]}, False),
        ({"marks": {}}, False),
        ({"marks": {}, "queues": [{"name": "default", "movable": True}]}, True),
        ({"marks": {"slotstream/movable": "false"}, "queues": [{"name": "default", "movable": True}]}, False),
        ({"marks": MOVABLE | {"karpenter.sh/do-not-disrupt": "true"}}, False),
        ({"minRunTime": "2h"}, False),
        ({"defragment": {"after": "6m"}}, False),
        ({"defragment": {"maxGpuHoursPerDay": 1}}, False),
        ({"defragment": {"maxGpuHoursPerDay": 2}}, True),
    ],
)
def test_what_allows_a_move(options, moved):
    assert bool(moves_for(cluster([(1,), (6,)], **options), pod("big", 8)).victims) == moved


def test_a_queue_does_not_opt_in_a_pod_that_nothing_would_replace():
    bare = [bound(pod(name, 4), name, "07:00") for name in ("n1", "n2")]
    scenario = cluster([(), ()], bare, queues=[{"name": "default", "movable": True}])

    assert not moves_for(scenario, pod("big", 8)).victims


IGNORED = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


@pytest.mark.parametrize(
    ("spec", "failed", "moved"),
    [
        ({}, 0, "n1-1"),
        ({"backoffLimit": 0}, 0, "n2-6"),
        ({"backoffLimit": 2}, 2, "n2-6"),
        ({"backoffLimit": 0, "podFailurePolicy": IGNORED}, 0, "n1-1"),
    ],
)
def test_a_job_that_the_eviction_would_fail_stays(spec, failed, moved):
    job = manifest("batch/v1", "Job", "n1-1", "ml", uid="uid-n1-1", spec=spec, status={"failed": failed})
    scenario = cluster([(1,), (6,)], job)
    owned = scenario.pod("n1-1")
    owned["metadata"]["ownerReferences"][0]["apiVersion"] = "batch/v1"
    scenario.apply(owned)

    assert moves_for(scenario, pod("big", 8)).victims == {moved}


def test_a_job_is_not_moved_again_soon_even_after_a_restart():
    fixed = bound(worker("fixed", 6, marks={}), "n2", "07:00")
    scenario = cluster([(1,), ()], fixed)
    carry_out(scenario, moves_for(scenario, pod("big", 8)))
    scenario.delete("big", "fixed")
    scenario.apply(bound(worker("other", 6, marks={}), "n1", "08:05"), pod("next", 8))
    scenario.restart()

    assert not scenario.advance("14:00").victims
    assert moves(scenario.advance("14:06")) == {"n1-1": "n1"}


def test_the_capability_that_a_moved_pod_leaves_is_kept_for_it():
    limited = [bound(worker("n1-1", 1, queue="team"), "n1", "07:00"), pod("mate", 1, queue="team")]
    scenario = cluster([(), (6,)], limited, queues=[{"name": "team", "capability": {"gpus": 1}}])
    scenario.confirm(moves_for(scenario, pod("big", 8)))

    assert scenario.delete("n1-1").bindings == {"big": "n1"}
    assert scenario.apply(worker("n1-1", 1, uid="again", queue="team")).bindings == {"n1-1": "n2"}


def test_a_held_job_is_not_moved():
    held = bound(worker("held", 1, marks=MOVABLE | {"slotstream/hold": "wrong data"}), "n1", "07:00")

    assert moves(moves_for(cluster([(), (6,)], held), pod("big", 8))) == {"n2-6": "n1"}


def test_a_pod_is_not_moved_if_another_job_of_its_user_would_take_its_place():
    own = [bound(worker("n1-1", 1, queue="team"), "n1", "07:00"), pod("next", 1, queue="team")]
    scenario = cluster([(), (6,)], own, queues=[{"name": "team", "perUser": {"jobs": 1}}])

    assert moves(moves_for(scenario, pod("big", 8))) == {"n2-6": "n1"}


def test_a_destination_is_given_up_when_no_replacement_comes():
    scenario = cluster([(4,), (4,)])
    scenario.confirm(moves_for(scenario, pod("big", 8)))
    scenario.confirm(scenario.delete("n1-4"))

    assert not scenario.apply(pod("new", 4), time="08:10").bindings
    assert scenario.advance("08:11").bindings == {"new": "n2"}


def test_a_destination_is_given_up_when_the_eviction_is_refused():
    scenario = cluster([(4,), (4,)])
    (event,) = moves_for(scenario, pod("big", 8)).of(events.Preempted)

    scenario.send(frames.EvictResult(event.id, [frames.Refusal("first-n1-4", "no")]))

    assert moves(scenario.advance("08:07")) == {"n2-4": "n1"}


@pytest.mark.parametrize(("settings", "hour"), [({}, 16), ({"crowdedAfter": None}, 9)])
def test_a_job_that_spans_nodes_collects_destinations_as_they_come_free(settings, hour):
    fixed = [bound(worker(f"fixed{n}", 1, marks={}), "n3", "07:00") for n in range(8)]
    marks = MOVABLE | {"slotstream/checkpoint-every": "30m"}
    scenario = cluster([(1,), (1,), ()], fixed, marks=marks, defragment=settings)
    scenario.apply(gang("big", 2, 8), [pod(f"small{n}", 1) for n in range(3)])

    assert scenario.finish("fixed0", time=f"{hour - 1:02}:30").bindings == {"small0": "n3"}
    scenario.advance(f"{hour:02}:00")
    assert not scenario.finish("fixed1", time=f"{hour:02}:01").bindings
    assert moves(scenario.finish("fixed2", time=f"{hour:02}:05")) == {"n1-1": "n3", "n2-1": "n3"}


def after_a_burst(*more, small=None, waits_until="08:10", **options):
    """A job of one GPU has waited on a full cluster, which is now fragmented, with 9 GPUs free."""
    burst = [bound(pod("burst1", 7), "n1", "07:00"), bound(pod("burst2", 2), "n2", "07:00")]
    scenario = cluster([(1,), (6,)], burst, *more, **options)
    assert not scenario.apply(small or pod("small", 1)).bindings
    scenario.advance(waits_until)
    scenario.delete(["small", "burst1", "burst2"])
    scenario.advance("09:00")
    return scenario


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("actions", [ACTIONS, ["allocate", "defragment"]])
def test_scattered_gpus_are_left_to_small_jobs_until_reserving_has_failed_for_long(actions, restarts):
    scenario = after_a_burst(actions=actions)
    scenario.apply(pod("big", 8))
    if restarts:
        scenario.restart()

    assert not scenario.advance("16:59").victims
    assert moves(scenario.advance("17:00")) == {"n1-1": "n2"}


def test_on_a_crowded_cluster_a_job_waits_for_moves_until_it_has_been_first_in_line():
    scenario = after_a_burst()
    scenario.apply(pod("first", 8, priority=1, preemptionPolicy="Never"), pod("second", 8))
    assert not scenario.advance("18:00").victims

    assert not scenario.delete("first").victims
    assert not scenario.advance(8 * 3600 - 60).victims
    assert moves(scenario.advance(60)) == {"n1-1": "n2"}


def test_crowding_is_forgotten_after_three_days():
    scenario = after_a_burst()
    scenario.advance(70 * 3600)
    scenario.apply(pod("big", 8))

    assert not scenario.advance(69 * 60).victims
    assert moves(scenario.advance(2 * 60)) == {"n1-1": "n2"}


@pytest.mark.parametrize(
    "case",
    [
        {"waits_until": "08:04"},
        {"small": pod("small", 2)},
        {"defragment": {"crowdedAfter": None}},
        {"queues": [{"name": "capped", "capability": {"gpus": 0}}], "small": pod("small", 1, queue="capped")},
    ],
    ids=["a short wait", "a job of two GPUs", "turned off", "a wait for a limit"],
)
def test_what_does_not_count_as_crowding(case):
    outcome = moves_for(after_a_burst(**case), pod("big", 8), time="09:05")

    assert moves(outcome) == {"n1-1": "n2"}


def test_a_wait_for_one_model_does_not_hold_back_moves_on_another():
    other = [
        node("t4", 1, labels={"nvidia.com/gpu.product": "Tesla-T4"}),
        bound(pod("holder", 1), "t4", "07:00"),
    ]
    scenario = after_a_burst(
        other, small=pod("small", 1, nodeSelector={"nvidia.com/gpu.product": "Tesla-T4"})
    )

    assert moves(moves_for(scenario, pod("big", 8), time="09:05")) == {"n1-1": "n2"}
