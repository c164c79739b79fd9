"""Packing dynamic MIG: the share of the cards that slotstream's engine and the real kube-scheduler allocate.

Both get the same stream of pods, each with a claim for one A100 profile drawn at random. It asks for as much as the
cards have, and no pod ends. Nodes are in groups and a pod selects one, because kube-scheduler's time for a pod grows
with the devices that it may use. An independent check judges the allocations of both.
"""

import argparse
import asyncio
from collections import Counter
from collections.abc import Iterator
from random import Random

from benchmarks.binding import each_concurrently, until
from benchmarks.report import Result, show
from streams.connector import KubeClient
from tests.support import devices as d
from tests.support.device_check import DeviceCheck
from tests.support.scenario import Scenario
from tools.stack.admin import Manifest
from tools.stack.control_plane import control_plane
from tools.stack.devices import dra_node

CARDS = 8
WHOLE = "7g.40gb"
MULTIPROCESSORS = {profile: sizes[0] for profile, sizes in d.PROFILES.items()}
Allocated = dict[str, tuple[Manifest, str]]
"""By pod name, its claim's allocation and its node."""


def make_cluster(nodes: int, group: int) -> Iterator[Manifest]:
    yield d.device_class()
    for index in range(nodes):
        made = dra_node(f"n{index}", {"group": str(index // group)})
        made["metadata"]["uid"] = f"n{index}"
        yield from (made, *d.mig_cards(f"n{index}", CARDS))


def make_stream(nodes: int, group: int, seed: int) -> dict[str, tuple[str, Manifest, Manifest]]:
    """By pod name, in order: its profile, its claim and itself."""
    random, asked = Random(seed), []
    for number, size in Counter(index // group for index in range(nodes)).items():
        left = size * CARDS * MULTIPROCESSORS[WHOLE]
        while left:
            profile = random.choice([each for each, amount in MULTIPROCESSORS.items() if amount <= left])
            left -= MULTIPROCESSORS[profile]
            asked.append((profile, str(number)))
    random.shuffle(asked)
    stream = {}
    for index, (profile, label) in enumerate(asked):
        name, options = (
            f"p{index:06}",
            {"schedulerName": "default-scheduler", "nodeSelector": {"group": label}},
        )
        claim, pod = d.claimant(name, d.mig(profile), namespace="default", cpu=1, **options)
        pod["spec"]["containers"][0]["image"] = "example.invalid/serve"
        stream[name] = (profile, claim, pod)
    return stream


def slotstream(objects: list[Manifest], stream: dict) -> Allocated:
    cluster = Scenario(objects, schedulerNames=["default-scheduler"], actions=["enqueue", "allocate"])
    allocated = {}
    for name, (_, claim, pod) in stream.items():
        if placement := d.placements(cluster.apply(claim, pod)).get(name):
            allocated[name] = (d.allocation_of(placement.resource_claims[0]), placement.node)
        else:
            cluster.delete(name)
    return allocated


async def kube_scheduler(objects: list[Manifest], stream: dict) -> Allocated:
    with control_plane() as plane:
        async with KubeClient(plane.kubeconfig) as client:
            await each_concurrently(
                client.request("POST", plane.path(each).rpartition("/")[0], d.without_uid(each))
                for each in (*objects, *(each for _, *made in stream.values() for each in made))
            )

        def has_verdict(pod: Manifest) -> bool:
            reasons = [each.get("reason") for each in pod["status"].get("conditions", [])]
            return "nodeName" in pod["spec"] or "Unschedulable" in reasons

        # It takes the pods in the order of their names, in which the API server lists them.
        with plane.scheduler(dra=True) as process:
            pods = [pod for _, _, pod in stream.values()]
            for pod in (*pods[::100], pods[-1]):
                await until(lambda pod=pod: has_verdict(plane.get(pod)), process, pause=1)
            await until(lambda: all(map(has_verdict, plane.items("v1", "Pod"))), process, pause=5)
        claims = {each["metadata"]["name"]: each for each in plane.items(d.API, "ResourceClaim")}
        nodes = {each["metadata"]["name"]: each["spec"].get("nodeName") for each in plane.items("v1", "Pod")}
    return {name: (claims[name]["status"]["allocation"], node) for name, node in nodes.items() if node}


def percentages(objects: list[Manifest], stream: dict, allocated: Allocated) -> tuple[float, float]:
    """Check the allocations. Return the share of the multiprocessors given, and of the whole-card claims served."""
    check = DeviceCheck(objects, d.PROFILE_MEANINGS)
    for name, (allocation, node) in allocated.items():
        check.add(stream[name][1]["spec"], allocation, node)
    asked, served = ([stream[name][0] for name in names] for names in (stream, allocated))
    return (
        100 * sum(map(MULTIPROCESSORS.get, served)) / sum(map(MULTIPROCESSORS.get, asked)),
        100 * served.count(WHOLE) / asked.count(WHOLE),
    )


def measure(nodes: int, group: int, seed: int) -> list[Result]:
    objects, stream = list(make_cluster(nodes, group)), make_stream(nodes, group, seed)
    peer = percentages(objects, stream, asyncio.run(kube_scheduler(objects, stream)))
    ours = percentages(objects, stream, slotstream(objects, stream))
    names = (f"{len(stream):,} MIG claims: cards allocated", "Claims for a whole card that are served")
    return [Result(*each, "%") for each in zip(names, ours, peer, strict=True)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500, help=f"with {CARDS} cards each")
    parser.add_argument("--group", type=int, default=10, help="the nodes among which a pod may choose")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    show(measure(max(2, arguments.nodes), max(1, arguments.group), arguments.seed))
