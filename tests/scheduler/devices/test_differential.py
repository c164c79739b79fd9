"""slotstream and the real kube-scheduler must find the same nodes able to serve a pod's claims."""

import os
import time
from collections import Counter
from copy import deepcopy

from tests.support import devices as d
from tests.support.builders import manifest
from tests.support.device_check import DeviceCheck
from tests.support.random_devices import NAMESPACE, DeviceCase
from tests.support.scenario import Scenario
from tests.support.servers.extender import refusing_extender

CASES = int(os.environ.get("SLOTSTREAM_TEST_DEVICE_CASES", "20"))
RESIDENTS, PROBES = 3, 3


class Trial:
    """One case, both in the API server and in an engine."""

    def __init__(self, kube, seed):
        self._kube, self._case = kube, DeviceCase(seed)
        objects = self._create(self._case.cluster())
        self._check = DeviceCheck(objects, self._case.meanings)
        # GPUs are also counted on their nodes, which must rule out nothing more.
        config = {"gpus": {"drivers": [self._case.driver] if seed % 4 else ["other.example.com"]}}
        options = {"schedulerNames": ["default-scheduler"], "actions": ["enqueue", "allocate"]}
        self._cluster = Scenario(objects, config=config, **options)
        self._allocated = []
        self.checked = 0

    def add_resident(self, index):
        """Have the engine allocate some claims. The API server must accept what it decides."""
        name = f"{self._case.name}-resident{index}"
        claims = self._create(self._case.claims(name, judged=False))
        outcome = self._cluster.apply(claims, self._case.pod(name, claims))
        if name not in outcome.bindings:
            self._cluster.delete(name)
            return
        self._judge(self._check, d.placements(outcome)[name])
        written = d.written_claims(self._cluster, outcome)
        self._allocated += [self._kube.patch(each, {"status": each["status"]}, "status") for each in written]
        self._cluster.apply(self._allocated)
        self._cluster.confirm(outcome)

    def probe(self, index):
        """Make a pod for kube-scheduler. Return its name, and the nodes on which the engine would place it."""
        case, name = self._case, f"{self._case.name}-probe{index}"
        extended = (1 if case.has_shareable else 1 + index) * case.chance(0.12)
        claims = case.claims(name, judged=True, extended=bool(extended))
        claims = [] if extended and case.chance(0.6) else self._create(claims)
        claims += self._allocated[:1] if case.chance(0.1) else []
        self._create([case.pod(name, claims, extended)])
        self._cluster.apply(claims)
        feasible = set()
        for node in case.nodes:
            pinned = case.pod(f"{name}-on-{node}", claims, extended)
            pinned["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node}
            for placement in d.placements(self._cluster.apply(pinned)).values():
                self._judge(deepcopy(self._check), placement)
                feasible.add(placement.node)
            self._cluster.delete(pinned)
        assert self._cluster.dead_letters == []
        return name, feasible

    def _create(self, objects):
        return [self._kube.create(d.without_uid(each)) for each in objects]

    def _judge(self, check, placement):
        spec = self._cluster.objects[placement.uid]["spec"]
        extended = int(spec["containers"][0]["resources"]["limits"].get(self._case.resource, 0))
        named = [each["resourceClaimName"] for each in spec["resourceClaims"]]
        assert sorted(each.name for each in placement.resource_claims) == sorted(
            named + [""] * bool(extended)
        )
        for each in placement.resource_claims:
            made = d.claim("", d.exactly(extended, name="container-0-request-0", of=self._case.name))
            claim = self._cluster.objects[each.uid] if each.uid else made
            if not claim.get("status"):
                check.add(claim["spec"], d.allocation_of(each), placement.node)
                self.checked += 1


def test_the_nodes_that_can_serve_a_pod_are_those_of_kube_scheduler(kube):
    kube.create(
        manifest("v1", "Namespace", NAMESPACE, labels={"resource.kubernetes.io/admin-access": "true"})
    )
    ours, checked = {}, 0
    for seed in range(CASES):
        trial = Trial(kube, seed)
        for index in range(seed % (RESIDENTS + 1)):
            trial.add_resident(index)
        ours |= dict(map(trial.probe, range(PROBES)))
        checked += trial.checked

    def all_refused():
        time.sleep(CASES / 50)  # Listing the pods takes time from the scheduler.
        conditions = [each["status"].get("conditions", [{}])[0] for each in kube.items("v1", "Pod")]
        return all(conditions) and conditions

    with refusing_extender() as (extender, theirs), kube.scheduler([extender], dra=True) as process:
        conditions = process.wait_until(all_refused, "every verdict", 120 + CASES)

    sizes = Counter(map(len, ours.values()))
    print(
        f"{len(ours)} pods by their number of nodes: {sorted(sizes.items())}; {checked} allocations checked"
    )
    assert [each for each in conditions if each["reason"] != "Unschedulable"] == []
    assert {name: (nodes, theirs[name]) for name, nodes in ours.items() if nodes != theirs[name]} == {}
    assert min(sizes[count] for count in range(4)) > len(ours) / 20
