"""Random gangs come, go and evict each other, while the claims are cleared late."""

import os
from random import Random

import pytest

from streams.messages import events
from tests.support import devices as d
from tests.support.builders import node, queue
from tests.support.device_check import DeviceCheck
from tests.support.scenario import Scenario

SEEDS = int(os.environ.get("SLOTSTREAM_TEST_DEVICE_CASES", "20")) // 4


class Churn:
    def __init__(self, seed):
        self.random = Random(seed)
        self._objects = [d.device_class()]
        for name in ("n1", "n2"):
            self._objects += [node(name, 0), *d.mig_cards(name, 2)]
        queues = queue("a"), queue("b", guarantee={"resource": {"gpus": "1"}})
        self.cluster = Scenario(self._objects, *queues)
        self.allocated, self.running, self.leaving, self.uncleared = {}, {}, [], []
        self.evicted_for = set()

    def submit(self, name):
        pick = self.random.choice
        request = d.mig(pick(list(d.PROFILES)))
        options = {"queue": pick("ab"), "priority": pick((0, 0, 5))}
        self.act(self.cluster.apply(d.gang_with_claims(name, pick((1, 1, 2)), request, **options)))

    def act(self, outcome):
        """Carry decisions out, and check every claim that is allocated then."""
        self.evicted_for |= {each.data.beneficiary for each in outcome.of(events.Preempted)}
        self.leaving += sorted(outcome.victims)
        for event in outcome.of(events.Placed):
            self.running[event.subject] = [each.pod for each in event.data.placements]
        for name, placement in d.placements(outcome).items():
            (decided,) = placement.resource_claims
            spec = self.cluster.objects[decided.uid]["spec"]
            self.allocated[name] = (spec, d.allocation_of(decided), placement.node)
        check = DeviceCheck(self._objects, d.PROFILE_MEANINGS)
        for each in self.allocated.values():
            check.add(*each)
        if outcome.bindings or outcome.victims:
            later = self.cluster.apply(d.written_claims(self.cluster, outcome)), self.cluster.confirm(outcome)
            for each in later:
                self.act(each)

    def end_a_job(self):
        names = self.random.choice(list(self.running.values()))
        self.leaving += [
            name for name in names if name in self.allocated.keys() - {*self.leaving, *self.uncleared}
        ]

    def remove_pods(self):
        names, self.leaving = sorted(set(self.leaving)), []
        self.uncleared += names
        self.act(self.cluster.delete(names))

    def clear_a_claim(self):
        name = self.uncleared.pop(self.random.randrange(len(self.uncleared)))
        del self.allocated[name]
        self.act(self.cluster.apply(d.cleared(self.cluster, name)))

    def settle(self):
        while self.leaving or self.uncleared:
            self.remove_pods()
            while self.uncleared:
                self.clear_a_claim()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_partitions_overlap_and_whoever_evicts_starts(seed):
    churn = Churn(seed)
    for step in range(40):
        churn.submit(f"job{step}")
        if churn.running and churn.random.random() < 0.5:
            churn.end_a_job()
            churn.remove_pods()
        churn.act(churn.cluster.advance(5))
        churn.settle()
        assert churn.evicted_for <= churn.running.keys()
        churn.act(churn.cluster.advance(120))
        churn.settle()
    assert churn.evicted_for
    assert churn.cluster.dead_letters == []
