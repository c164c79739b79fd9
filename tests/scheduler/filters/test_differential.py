"""slotstream and the real kube-scheduler must find the same nodes feasible."""

from collections import Counter

import pytest

from tests.support.builders import bound, finished
from tests.support.constraints import Probe, claim
from tests.support.random_constraints import KINDS, Generator
from tests.support.scenario import Scenario
from tests.support.servers.extender import refusing_extender
from tools.stack.processes import wait_until

NODES, RESIDENTS = 14, 40


def create(kube, made):
    return kube.create({**made, "metadata": {**made["metadata"], "uid": None}})


def add_residents(kube, generator):
    for index in range(RESIDENTS):
        resident = generator.resident(f"resident{index}")
        created = create(kube, resident)
        if index % 13 == 0:
            kube.patch(created, {"status": finished(resident, "09:00")["status"]}, "status")
        elif index % 5 == 0:
            # The twin stays, because affinity to terminating pods alone is where we differ on purpose.
            twin = generator.pod(f"twin{index}", [])
            twin["metadata"] |= {key: resident["metadata"][key] for key in ("namespace", "labels")}
            create(kube, bound(twin, resident["spec"]["nodeName"]))
            kube.delete(created, grace_seconds=3600)


def add_case(kube, generator, name, kinds):
    made = generator.pod(name, kinds)
    own_claim = None
    if kinds[0] == "volumes" and generator.chance(0.3):
        own_claim = claim(f"{name}-own", "zonal", namespace=made["metadata"]["namespace"])
        made["spec"]["volumes"][0] = {
            "name": "own",
            "ephemeral": {"volumeClaimTemplate": {"spec": own_claim["spec"]}},
        }
    uid = create(kube, made)["metadata"]["uid"]
    if own_claim:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": True}
        own_claim["metadata"]["ownerReferences"] = [owner] if generator.chance(0.65) else []
        create(kube, own_claim)


def without_constraints(made):
    """The same pod in the eyes of others' anti-affinity, but asking for nothing."""
    metadata = {**made["metadata"], "uid": f"plain-{made['metadata']['uid']}"}
    spec = {"containers": [{"name": "main"}], "tolerations": [{"operator": "Exists"}]}
    return {**made, "metadata": metadata, "spec": spec}


@pytest.mark.parametrize("seed", range(2))
def test_feasible_nodes_are_those_of_kube_scheduler(kube, seed):
    generator = Generator(seed, NODES)
    objects = generator.cluster()
    for each in objects:
        create(kube, each)
    add_residents(kube, generator)
    mixes = [[kind] for kind in KINDS] * 16 + [["spread", "selectors"], ["spread", "taints"]] * 20
    mixes += [generator.some(KINDS, 2, 3) for _ in range(40)] + [["volumes"]] * 16
    cases = {f"{'-'.join(mix).replace('_', '')}-{index}": mix for index, mix in enumerate(mixes)}
    for name, mix in cases.items():
        add_case(kube, generator, name, mix)

    def probes():
        return [each for each in kube.items("v1", "Pod") if each["metadata"]["name"] in cases]

    with refusing_extender() as (extender, theirs), kube.scheduler([extender]):
        wait_until(lambda: all(each["status"].get("conditions") for each in probes()), "every verdict")

    kinds = dict.fromkeys([*((each["apiVersion"], each["kind"]) for each in objects), ("v1", "Pod")])
    read_back = [
        each for kind in kinds for each in kube.items(*kind) if each["metadata"]["name"] not in cases
    ]
    cluster = Scenario(read_back, schedulerNames=["default-scheduler"], actions=["enqueue", "allocate"])
    probe, pods = Probe(cluster), probes()
    ours = probe.feasible(pods)

    assert cluster.dead_letters == []
    assert ours == {name: theirs[name] for name in cases}

    # A case says something if its one constraint rules out some of the nodes otherwise open, but not all.
    unconstrained = probe.feasible([without_constraints(each) for each in pods])
    telling = Counter(
        kinds[0]
        for name, kinds in cases.items()
        if len(kinds) == 1 and set() < ours[name] < unconstrained[name]
    )
    assert all(telling[kind] >= 6 for kind in KINDS), telling
    assert sum(0 < len(nodes) < NODES for nodes in ours.values()) > len(cases) / 2
    assert any(len(nodes) < NODES for nodes in unconstrained.values())
