"""The real engine under a pipeline's faults. A failure's seed is in the test's name, and repeats it."""

import os
import random
from collections import Counter

import orjson
import pytest

from streams.messages import events
from tests.faults.pipeline import Connector, CrashError, Faults, Topics, Worker
from tests.faults.world import World
from tests.support.scenario import best_allocations

SEEDS = int(os.environ.get("SLOTSTREAM_TEST_SEEDS", "200"))
FAULTY_TICKS, CALM_TICKS = 60, 900


class Run:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.world, self.topics, self.faults = World(self.chance), Topics(), Faults(self.chance)
        self.connector = Connector(self.world, self.topics, self.faults)
        self.workers, self._started = [], 0

    def tick(self):
        world, faults = self.world, self.faults
        world.tick()
        if faults.enabled and self.chance.random() < 0.25:
            world.submit()
        if world.held and faults.happens("pod dies", 0.05):
            world.delete(self.chance.choice(sorted(world.held)))
        self.connector.tick()
        if faults.happens("worker deposed", 0.04):
            for worker in self.workers:
                worker.deposed = True
        if all(worker.deposed for worker in self.workers):
            self._started += 1
            self.workers.append(Worker(f"w{self._started}", self.topics, faults))
        for worker in self.chance.sample(self.workers, len(self.workers)):
            try:
                worker.tick()
            except CrashError:
                self.workers.remove(worker)
        self.workers = [each for each in self.workers if not each.deposed or self.chance.random() < 0.8]

    def play(self):
        for _ in range(FAULTY_TICKS):
            self.tick()
        self.faults.enabled = False
        for _ in range(CALM_TICKS):
            self.tick()
            if len(self.world.objects) == len(self.world.nodes) and len(self.workers) == 1:
                break
        # A new worker's list clears whatever a deposed one wrote last.
        self.workers.clear()
        for _ in range(8):
            self.tick()
        return self


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_pipeline_survives(seed):
    run = Run(seed).play()
    world, topics = run.world, run.topics

    assert not world.jobs, "a job never finished: it starved, or its gang stayed partly bound"
    ledger = {each.uid: each for each in best_allocations(topics.ledger)}
    assert len(ledger) == len(best_allocations(topics.ledger))
    assert world.held.keys() - run.connector.missed <= ledger.keys() <= world.held.keys()
    for uid, row in ledger.items():
        gpus, start, end = world.held[uid]
        assert (row.gpu_numerator, row.start) == (gpus, start)
        assert row.end is not None, f"{uid} is billed for ever"
        assert row.end <= end if row.estimated else row.end == end
    # These nodes have no labels, so their deleted pods are kept for a while, to be corrected.
    assert {key.split("/")[1] for key in topics.objects} - {"DeletedPod"} == {"Cursor", "Node"}
    assert [orjson.loads(row)["used"] for row in topics.nodes.values()] == [{}] * len(world.nodes)
    submitted, finished = (
        {each.data.job_uid for each in topics.events if isinstance(each, kind)}
        for kind in (events.Submitted, events.Finished)
    )
    # Nothing here overrules a deposed worker's stale run, so a job may then end under its previous run's UID.
    assert submitted == finished or run.faults.count["worker deposed"]


def test_every_fault_does_occur():
    count = sum((Run(seed).play().faults.count for seed in range(25)), Counter())

    assert len(count) == 17
    assert min(count.values()) >= 1
