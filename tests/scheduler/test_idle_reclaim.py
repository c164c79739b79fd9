"""Warning and evicting idle holders."""

import pytest

from streams.messages import events, frames
from streams.timestamps import HOUR, MINUTE
from tests.support.builders import at, bound, gang, node, pod
from tests.support.scenario import Scenario

RECLAIM = {"queues": ["lab"], "after": "2h", "grace": "30m"}


def notebook(name, gpus=4, **options):
    return pod(name, gpus, queue="lab", owner=("StatefulSet", name), **options)


def lab(*pods, reclaim=RECLAIM, queue=None, **scheduling):
    pods = [bound(each, "n1", "05:00") for each in pods or (notebook("a"), notebook("b"))]
    queues = [{"name": "lab", "guarantee": {"gpus": 8}, **(queue or {})}]
    return Scenario(node("n1"), pods, queues=queues, idleReclaim=reclaim, **scheduling)


def sample(scenario, time, *idle, peak=0.0):
    pods = [frames.IdlePod(f"uid-{name}", "n1", peak) for name in idle]
    snapshot = frames.IdleSnapshot(at(time) - 2 * HOUR, at(time), at(time) + 8 * MINUTE, 0.05, pods)
    scenario.engine.apply(frames.Frame(cluster="test", term=0, sequence=0, time=at(time), events=[snapshot]))
    return scenario.advance(time)


def overdue(scenario, *idle, peak=0.0):
    sample(scenario, "08:00", *idle, peak=peak)
    return sample(scenario, "08:30", *idle, peak=peak)


def test_a_holder_is_warned_once_and_evicted_after_the_grace_through_a_restart():
    scenario = lab()
    scenario.apply(pod("train", 4))

    (warning,) = sample(scenario, "08:00", "a").of(events.IdleWarning)
    assert (warning.subject, warning.data.evictable_from[11:16]) == ("ml/a", "08:30")
    scenario.restart()
    early = sample(scenario, "08:25", "a")
    assert not early.victims and not early.of(events.IdleWarning)

    (eviction,) = sample(scenario, "08:30", "a").of(events.Preempted)
    assert (eviction.subject, eviction.data.reason, eviction.data.beneficiary) == ("ml/a", "Idle", "ml/train")


@pytest.mark.parametrize(("idle", "gpus", "victims"), [("ab", 4, 1), ("ab", 8, 2), ("a", 8, 0), ("ab", 0, 0)])
def test_only_as_many_go_as_let_a_waiting_job_start(idle, gpus, victims):
    scenario = lab()

    assert not overdue(scenario, *idle).victims
    assert len(scenario.apply(pod("train", gpus)).victims) == victims


def test_stale_metrics_do_not_count():
    scenario = lab()
    overdue(scenario, "a")

    assert not scenario.apply(pod("train", 4), time="08:38").victims
    assert sample(scenario, "08:40", "a").victims == {"a"}


def test_a_holder_that_is_busy_or_unmeasured_once_starts_over():
    scenario = lab()
    overdue(scenario, "a")
    sample(scenario, "08:35")
    scenario.apply(pod("train", 4))

    outcome = sample(scenario, "10:35", "a")
    assert outcome.of(events.IdleWarning) and not outcome.victims


def test_one_working_gpu_among_many_is_not_idle():
    scenario = lab(notebook("a", 8))
    overdue(scenario, "a", peak=0.3 / 8)

    assert not scenario.apply(pod("train", 4)).victims


@pytest.mark.parametrize(
    ("options", "evicted"),
    [
        ({"reclaim": {}}, False),
        ({"reclaim": {"queues": ["other"], "kinds": ["Job"]}}, False),
        ({"reclaim": {"kinds": ["StatefulSet"]}}, True),
        ({"reclaim": RECLAIM | {"after": "4h"}}, False),
        ({"minRunTime": "4h"}, False),
    ],
)
def test_whom_it_applies_to(options, evicted):
    scenario = lab(**options)
    overdue(scenario, "a")

    assert bool(scenario.apply(pod("train", 4)).victims) == evicted


def test_a_protected_holder_stays():
    scenario = lab(notebook("a", 8, annotations={"karpenter.sh/do-not-disrupt": "true"}))
    overdue(scenario, "a")

    assert not scenario.apply(pod("train", 4)).victims


@pytest.mark.parametrize("idle", [["g-0"], ["g-0", "g-1"]])
def test_a_gang_goes_whole_and_only_if_all_of_it_is_idle(idle):
    scenario = lab(*gang("g", 2, 4, queue="lab"))
    overdue(scenario, *idle)

    assert scenario.apply(pod("train", 4)).victims == (set(idle) if len(idle) == 2 else set())


def test_an_idle_holder_yields_its_queues_capability():
    scenario = lab(notebook("a"), queue={"guarantee": {}, "capability": {"gpus": 4}})
    overdue(scenario, "a")

    assert scenario.apply(pod("mate", 4, queue="lab")).victims == {"a"}


def test_the_replacement_of_an_idle_pod_evicts_nobody_but_a_later_pod_does():
    scenario = lab()
    overdue(scenario, "a")
    scenario.start(pod("train", 4))
    scenario.confirm(scenario.delete("a"))

    assert not scenario.apply(notebook("a", uid="again")).victims
    scenario.delete("a", time="09:00")
    assert scenario.apply(notebook("a", uid="by-hand")).victims == {"train"}
