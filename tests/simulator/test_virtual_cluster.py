from functools import partial

import msgspec
import pytest

from streams.kubetypes.pod import Pod
from streams.messages.events import Bound
from streams.messages.records import Allocation
from streams.settings import Settings
from streams.simulator.virtual_cluster import VirtualCluster, VirtualPod
from streams.timestamps import MINUTE, parse_time
from tests.support.builders import node

START = parse_time("2026-03-01T00:00:00Z")


def whole_node_pod(name, minutes, priority=0, **behaviour):
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    spec = {"priority": priority, "containers": [container]}
    template = msgspec.convert(
        {"metadata": {"name": name, "namespace": "ml", "uid": name}, "spec": spec}, Pod
    )
    return VirtualPod(template, minutes * MINUTE, **behaviour)


def spells(steps):
    held = {each.uid: each for step in steps for each in step.records if isinstance(each, Allocation)}
    return {
        uid: ((each.start - START) / MINUTE, each.end and (each.end - START) / MINUTE, each.outcome)
        for uid, each in held.items()
    }


@pytest.mark.parametrize(("keeps_progress", "end"), [(False, 91), (True, 81)])
def test_a_preempted_pod_leaves_after_the_delay_and_is_replaced(keeps_progress, end):
    cluster = VirtualCluster("test", Settings(), START, eviction_delay=MINUTE)
    cluster.put(node("a", gpus=8))
    cluster.submit([whole_node_pod("low", 60, keeps_progress=keeps_progress)])
    cluster.at(
        START + 10 * MINUTE, partial(cluster.submit, [whole_node_pod("high", 20, 100, succeeds=False)])
    )

    assert spells(cluster.run()) == {
        "low": (0, 11, "preempted"),
        "high": (11, 31, "failed"),
        "low.1": (31, end, "succeeded"),
    }


def test_stopping_early_leaves_pods_running_and_the_mark_at_that_time():
    cluster = VirtualCluster("test", Settings(), START)
    cluster.put(node("a", gpus=8))
    cluster.submit([whole_node_pod("first", 60), whole_node_pod("second", 60)])

    assert list(spells(cluster.run(START + 30 * MINUTE)).values()) == [(0, None, "")]
    mark = cluster.engine.checkpoint().records[-1]
    assert (mark.healthy, mark.live) == (START + 30 * MINUTE, False)


def test_decisions_are_made_and_confirmed_in_bind_mode():
    cluster = VirtualCluster("test", Settings(), START)
    cluster.put(node("a", gpus=8))
    cluster.submit([whole_node_pod("first", 60)])

    [bound] = [each.data for step in cluster.run() for each in step.events if isinstance(each, Bound)]
    assert (bound.mode, bound.placements[0].node) == ("bind", "a")
