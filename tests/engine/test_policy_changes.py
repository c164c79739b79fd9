"""A policy that comes through the stream."""

import pytest

from streams.engine import Outputs
from streams.messages import events
from streams.messages.frames import Configure, Frame
from streams.messages.records import PolicyChange
from tests.fuzz.corpus import CLUSTERS
from tests.fuzz.session import Session
from tests.support.builders import bound, node, pod
from tests.support.scenario import Scenario


def configure(cluster, version, **scheduling):
    event = Configure(version, cluster.now, cluster.now, "host:/config.yaml", scheduling)
    frame = Frame(cluster="test", term=0, sequence=0, time=cluster.now, events=[event])
    cluster._collect(Outputs(), cluster.engine.apply(frame))
    return cluster.send()


def limit(gpus):
    return [{"name": "vision", "capability": {"gpus": gpus}}]


def test_a_raised_limit_starts_a_job_is_recorded_once_and_outlives_the_worker():
    cluster = Scenario(node("a"), node("b"), pod("first", 8, queue="vision"), queues=limit(4))
    assert configure(cluster, 1, queues=limit(4)).bindings == {}
    raised = configure(cluster, 2, queues=limit(12))
    assert list(raised.bindings) == ["first"]
    cluster.confirm(raised)

    cluster.restart()
    configure(cluster, 1, queues=limit(4))
    configure(cluster, 2, queues=limit(99))
    later = cluster.apply(pod("fits", 4, queue="vision"), pod("over", 5, queue="vision"))
    assert list(later.bindings) == ["fits"]
    changes = [each.changes for each in cluster.records if isinstance(each, PolicyChange)]
    assert changes[1:] == [["queues[vision].capability.gpus: 4 -> 12"]]


def test_nothing_is_decided_until_the_bindings_under_way_have_been_shown():
    cluster = Scenario(node("a"), pod("first", 8), pod("second", 8))
    event = Configure(1, cluster.now, cluster.now, "", {"minRunTime": "1m"})
    cluster.engine.apply(Frame(cluster="test", term=0, sequence=0, time=cluster.now, events=[event]))
    outputs = cluster.engine.schedule()
    assert (outputs.events, [type(each).__name__ for each in outputs.controls]) == ([], ["Epoch"])


@pytest.mark.parametrize(
    "unknown", [{"keyOfALaterRelease": 1}, {"tiers": [["gang", "predicates", "absent"]]}]
)
def test_a_policy_that_cannot_be_built_here_leaves_the_workers_own(unknown):
    cluster = Scenario(node("a"), queues=limit(4))
    configure(cluster, 1, **unknown)
    cluster.restart()
    assert not cluster.engine.policy.is_usable
    assert list(cluster.apply(pod("over", 5, queue="vision"), pod("fits", 4, queue="vision")).bindings) == [
        "fits"
    ]


def test_a_change_evicts_nothing_and_does_not_set_a_short_gangs_clock_back():
    marks = {"slotstream/gang": "g", "slotstream/gang-size": "2"}
    cluster = Scenario(
        node("a"), bound(pod("g-0", 8, annotations=marks), "a"), pod("g-1", 8, annotations=marks)
    )
    cluster.advance(200)
    assert configure(cluster, 1, minRunTime="1s").victims == set()
    assert cluster.advance(110).victims == {"g-0"}


@pytest.mark.parametrize("index", range(len(CLUSTERS)))
def test_changes_leave_the_bill_and_the_jobs_events_as_restarts_do(index):
    def play(interrupt):
        session = Session(index)
        session.confirm(session.apply(CLUSTERS[index]))
        for step, each in enumerate(session.chance.sample(CLUSTERS[index], len(CLUSTERS[index])), 1):
            session.advance(10)
            interrupt(session, step)
            session.delete(session.objects[each["metadata"]["uid"]])
        lives = [each for each in session.events if isinstance(each.data, events.Description)]
        return session.allocations(), lives, session.nodes_table, session.jobs_table

    changed = play(lambda session, step: configure(session, step, decisionTimeout=f"{30 + step}s"))
    assert changed == play(lambda session, _: session.restart())
