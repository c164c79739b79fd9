"""The real workers, standbys and connectors under faults. A failure's seed is in the test's name, and repeats it."""

import os
from collections import Counter
from functools import cache

import orjson
import pytest

from streams.connector.watch.pod_reflector import MAX_HEALTHY_LAG
from streams.messages import events
from streams.messages.frames import Synced, decode_frame
from streams.messages.records import decode_record
from streams.settings.differences import as_written
from tests.faults.simulation import SETTINGS, simulate
from tests.support.scenario import best_allocations

SEEDS = int(os.environ.get("SLOTSTREAM_TEST_SEEDS", "20"))


@cache
def checked(seed):
    """Run and check a seed, and return how often each thing happened."""
    run = simulate(seed)
    assert not run.errors
    assert not run.world.overfilled
    assert not run.world.jobs, "a job never finished: it starved, or its gang stayed partly bound"
    check_ledger(run)
    check_tables(run)
    check_events(run)
    return run.faults.count


def check_ledger(run):
    world = run.world
    rows = best_allocations([decode_record(each.value) for each in run.broker.logs[run.topics.ledger]])
    ledger = {each.uid: each for each in rows}
    assert len(ledger) == len(rows)
    assert world.held.keys() - run.missed <= ledger.keys() <= world.held.keys()
    for uid, row in ledger.items():
        gpus, start, end = world.held[uid]
        assert (row.gpu_numerator, row.start) == (gpus, start)
        assert row.end is not None, f"{uid} is billed for ever"
        if row.estimated:
            assert row.end <= end
        else:
            # A deletion has no time of its own, and is dated by the watch that shows it.
            assert end <= row.end <= end + (0 if uid in world.completed else MAX_HEALTHY_LAG)
    assert not run.broker.logs[run.topics.dead_letters]


def check_tables(run):
    objects, nodes, jobs = map(run.broker.table, run.topics.changelogs)
    # These nodes have no labels, so their deleted pods are kept for a while, to be corrected.
    assert {key.split("/")[1] for key in objects} - {"DeletedPod"} == {
        "Cursor",
        "Namespace",
        "Node",
        "Policy",
    }
    policy = orjson.loads(objects["test/Policy/"])["object"]
    assert policy["scheduling"] == as_written((run.configured or SETTINGS).scheduling)
    assert [each.version for each in run.policy_changes()] == list(range(1, policy["version"] + 1))
    assert [orjson.loads(row)["used"] for row in nodes.values()] == [{}] * len(run.world.nodes)
    assert not jobs


def check_events(run):
    history = run.broker.history
    published = [(events.decode_event(each.value), each) for each in history[run.topics.events]]
    submitted, finished = (
        {event.data.job_uid for event, _ in published if isinstance(event, kind)}
        for kind in (events.Submitted, events.Finished)
    )
    assert submitted == finished
    fences = [each for each in history[run.topics.objects] if each.key.startswith(b"fence")]
    granted = {
        event.epoch: record.time
        for record in reversed(history[run.topics.frames])
        for event in decode_frame(record.value).events
        if isinstance(event, Synced)
    }
    for event, record in published:
        if isinstance(event, events.Placed | events.Preempted):
            owners = [each.writer for each in fences if each.time < granted[event.data.epoch]]
            assert owners[-1] == record.writer, "a deposed worker was given an epoch, and decided in it"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_pipeline_survives(seed):
    checked(seed)


def test_every_fault_does_occur_and_standbys_take_over():
    count = Counter()
    for seed in range(20):
        count.update(
            checked(seed)
        )  # Unlike a sum, this keeps the faults that were possible and did not occur.
    assert not [name for name, times in count.items() if not times]
    # Each seed's first start is counted as cold, although there is nobody to take over from.
    assert count["warm takeover"] > count["cold takeover"] - 20
