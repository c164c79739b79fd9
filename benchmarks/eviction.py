"""What the hardest decisions cost the engine on a full cluster, in CPU time."""

import argparse
from collections.abc import Callable, Iterator

from benchmarks.engine import Driver, Manifest
from benchmarks.report import Result, show
from streams.engine import Outputs
from streams.messages.events import Placed, Preempted
from streams.messages.frames import Put
from streams.pipeline.gc_tuning import relax_garbage_collection
from streams.timestamps import SECOND, format_time
from tools.stack.manifests import gang, node, pod

_NODES_IN_A_RACK = 8


def _full_cluster(nodes: int, queue_of: Callable[[int], str] = lambda index: "default") -> Driver:
    """Nodes in racks, each with eight running pods of one GPU, of all ages up to a day."""
    driver = Driver(0)
    racks = [
        node(f"node-{index}", 8, labels={"rack": str(index // _NODES_IN_A_RACK)}) for index in range(nodes)
    ]
    holders = [
        _in_queue(pod(f"holder-{index}", 1, nodeName=f"node-{index // 8}", priority=0), queue_of(index))
        for index in range(8 * nodes)
    ]
    for index, holder in enumerate(holders):
        started = format_time(driver.now - index * 7919 % 86_400 * SECOND)
        holder["status"] = {"phase": "Running", "startTime": started}
    driver.step(driver.events(Put, racks + holders))
    return driver


def _in_queue(manifest: Manifest, name: str) -> Manifest:
    manifest["metadata"].setdefault("annotations", {})["slotstream/queue"] = name
    return manifest


def _queues(driver: Driver, count: int, parents: int) -> None:
    specs = {f"p{index}": {} for index in range(parents)}
    specs |= {f"q{index}": {"parent": f"p{index % parents}"} if parents else {} for index in range(count)}
    kind = "Queue.scheduling.volcano.sh"
    driver.step(
        driver.events(
            Put, ({"kind": kind, "metadata": {"name": name}, "spec": spec} for name, spec in specs.items())
        )
    )


def _count(outputs: Outputs) -> tuple[int, int]:
    """The pods placed, and the pods evicted."""
    placed = sum(len(each.data.placements) for each in outputs.events if isinstance(each, Placed))
    return placed, sum(len(each.data.victims) for each in outputs.events if isinstance(each, Preempted))


def _cost(driver: Driver, manifests: list[Manifest], expected: tuple[int, int]) -> float:
    outputs, _, seconds = driver.step(driver.events(Put, manifests))
    if _count(outputs) != expected:
        raise SystemExit(f"{_count(outputs)} pods were placed and evicted, and not {expected}")
    return seconds


def hopeless(nodes: int) -> Iterator[Result]:
    """Gangs that no eviction can start."""
    racks, selector = (
        nodes // _NODES_IN_A_RACK,
        {"labelSelector": {"matchLabels": {"app": "wide"}}, "topologyKey": "rack"},
    )
    constraints = {
        "one pod a rack, and more pods than racks": {
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [selector]}}
        },
        "the same by a spread constraint": {
            "topologySpreadConstraints": [{**selector, "maxSkew": 1, "minDomains": racks + 1}]
        },
        "all in one rack by pod affinity": {
            "affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [selector]}}
        },
    }
    for name, spec in constraints.items():
        driver, members = _full_cluster(nodes), gang("wide", racks + 1, priority=100, **spec)
        for member in members:
            member["metadata"]["labels"] = {"app": "wide"}
        yield Result(f"A hopeless gang: {name}", _cost(driver, members, (0, 0)), None, "s")
        idle = sum(driver.step([], after=5 * SECOND)[2] for _ in range(120))
        yield Result("  and in the next ten idle minutes", idle, None, "s")


def preempting(nodes: int) -> Iterator[Result]:
    cases = {
        "100 preempting pods of one GPU": ([pod(f"p{index}", 1, priority=9) for index in range(100)], 100),
        "  each of its own size and priority": (
            [
                pod(f"p{index}", 1, priority=9 + index, resources={"cpu": f"{100 + index}m"})
                for index in range(100)
            ],
            100,
        ),
        "  of eight GPUs": ([pod(f"p{index}", 8, priority=9) for index in range(100)], 800),
        "  reclaiming for another queue": (
            [_in_queue(pod(f"p{index}", 1), "q0") for index in range(100)],
            100,
        ),
        "A gang of 64 whole nodes that reclaims": (
            [_in_queue(each, "q0") for each in gang("g", 64, gpus=8)],
            512,
        ),
    }
    for name, (manifests, victims) in cases.items():
        driver = _full_cluster(nodes)
        _queues(driver, 1, 0)
        yield Result(name, _cost(driver, manifests, (0, victims)), None, "s")


def many_queues(nodes: int) -> Iterator[Result]:
    """One pod for each queue. The peer is the same with a fifth of the queues, so 5 is linear."""
    for name, parents, full in (
        ("on free nodes", 0, False),
        ("under two parents", 2, False),
        ("that all reclaim", 0, True),
    ):
        seconds = []
        for count in (5 * nodes, nodes):
            driver = _full_cluster(nodes) if full else Driver(nodes)
            _queues(driver, count, parents)
            pods = [_in_queue(pod(f"p{index}", 1), f"q{index}") for index in range(count)]
            seconds.append(_cost(driver, pods, (0, count) if full else (count, 0)))
        yield Result(f"{5 * nodes:,} queues {name}, against {nodes:,}", seconds[0], seconds[1], "s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    nodes = parser.parse_args().nodes
    relax_garbage_collection()
    show([*hopeless(nodes), *preempting(nodes), *many_queues(nodes)])


if __name__ == "__main__":
    main()
