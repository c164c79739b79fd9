"""The engine alone: how fast it places, and what one event costs behind a long backlog."""

import argparse
import random
import statistics
import time
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from benchmarks.report import Result, show
from streams.engine import Engine, Outputs
from streams.kube.kinds import KINDS
from streams.kube.pruning import Pruner
from streams.messages.events import Placed
from streams.messages.frames import Delete, Frame, FrameEvent, Put, Synced
from streams.pipeline.gc_tuning import relax_garbage_collection
from streams.settings import Settings
from tools.stack.manifests import gang, node, pod

Manifest = dict[str, Any]

_FRAME_SIZE = 500
_SHAPES = [(1, "4", "32Gi")] * 6 + [
    (1, "8", "48Gi"),
    (2, "12", "96Gi"),
    (4, "24", "128Gi"),
    (8, "48", "384Gi"),
]


class Driver:
    """A cluster in shadow mode, which decides as bind mode does but needs no handshake."""

    def __init__(self, nodes: int) -> None:
        self._engine = Engine("bench", Settings(), "shadow")
        self._pruner = Pruner(Settings())
        self._sequence, self.now = 0, 1_800_000_000_000
        self.step([*self.events(Put, (node(f"node-{index}", 8) for index in range(nodes))), Synced()])

    def events(self, shape: type[Put | Delete], manifests: Iterable[Manifest]) -> list[FrameEvent]:
        return [
            shape(each["kind"], msgspec.Raw(self._pruner.prune(KINDS[each["kind"]], each)))
            for each in manifests
        ]

    def step(self, events: list[FrameEvent], after: int = 1) -> tuple[Outputs, float, float]:
        """A frame and its cycle, with the CPU seconds of each."""
        self._sequence += 1
        now = self.now = self.now + after
        frame = Frame(cluster="bench", term=1, sequence=self._sequence, time=now, healthy=now, events=events)
        began = time.process_time()
        self._engine.apply(frame)
        applied = time.process_time()
        outputs = self._engine.schedule()
        return outputs, applied - began, time.process_time() - applied


def _single(count: int) -> Iterator[Manifest]:
    return (pod(f"pod-{index}", 1) for index in range(count))


def _gangs(count: int) -> Iterator[Manifest]:
    return (member for index in range(count // 8) for member in gang(f"gang-{index}", 8))


def _varied(count: int) -> Iterator[Manifest]:
    """Each of 500 users has a request of their own."""
    for index in range(count):
        yield pod(
            f"pod-{index}", namespace=f"user-{index % 500}", resources={"cpu": f"{2000 + index % 500}m"}
        )


def _mixed(count: int, users: int = 50) -> Iterator[Manifest]:
    rng = random.Random(1)
    for index in range(count):
        gpus, cpu, memory = rng.choice(_SHAPES)
        namespace = f"team-{rng.randrange(users)}"
        yield pod(f"pod-{index}", gpus, namespace=namespace, resources={"cpu": cpu, "memory": memory})


def placing(name: str, nodes: int, manifests: Iterable[Manifest]) -> list[Result]:
    driver = Driver(nodes)
    events = driver.events(Put, manifests)
    placed, reading, deciding = 0, 0.0, 0.0
    for start in range(0, len(events), _FRAME_SIZE):
        outputs, read, decided = driver.step(events[start : start + _FRAME_SIZE])
        placed += sum(len(each.data.placements) for each in outputs.events if isinstance(each, Placed))
        reading, deciding = reading + read, deciding + decided
    if placed != len(events):
        raise SystemExit(f"{name}: only {placed} of {len(events)} pods were placed")
    return [
        Result(f"Placing {name}", placed / deciding, None, "pods/s"),
        Result("  with the reading of their events", placed / (reading + deciding), None, "pods/s"),
    ]


def backlog(what: str, nodes: int, waiting: Iterable[Manifest]) -> list[Result]:
    """On a full cluster: a pod ends, which lets others start, or one more arrives."""
    driver = Driver(nodes)
    holders = [pod(f"holder-{index}", 8, nodeName=f"node-{index}") for index in range(nodes)]
    driver.step(driver.events(Put, holders))
    driver.step(driver.events(Put, waiting))
    kinds = {
        "a pod ends": driver.events(Delete, holders[:200]),
        "a pod arrives": driver.events(Put, (pod(f"late-{index}", 8) for index in range(200))),
    }
    results = []
    for name, events in kinds.items():
        costs = [1000 * sum(driver.step([event])[1:]) for event in events]
        results.append(Result(f"{what} wait, {name}: mean", statistics.mean(costs), None, "ms"))
        results.append(Result("  p99", statistics.quantiles(costs, n=100)[98], None, "ms"))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    nodes = parser.parse_args().nodes
    relax_garbage_collection()
    show(
        [
            *placing("one-GPU pods", nodes, _single(4 * nodes)),
            *placing("gangs of 8", nodes, _gangs(4 * nodes)),
            *placing("5 shapes from 50 namespaces", nodes, _mixed(2 * nodes)),
            *backlog(f"{4 * nodes:,} pods of 5 shapes", nodes, _mixed(4 * nodes)),
            *backlog(f"{4 * nodes:,} pods of 500 shapes", nodes, _varied(4 * nodes)),
        ]
    )


if __name__ == "__main__":
    main()
