"""Binding on kube-apiserver: slotstream with Kafka and without, against kube-scheduler and bare Binding calls.

Each contender gets a new cluster in which the pods already wait. A rate runs up to the last bind: for
slotstream from when it has listed the cluster, so that deciding counts, and for the others from their first
bind. kube-scheduler has no gangs, so its run with single pods is the peer of all of ours.
"""

import argparse
import asyncio
import compileall
import random
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate

import orjson
import psutil

import streams
from benchmarks.report import Result, show
from streams.connector import KubeClient, api_path
from streams.connector.client.tasks import task_group
from streams.connector.execute.writer import FencedWriter
from streams.settings.kubernetes import KubernetesSettings
from tools.stack.admin import Manifest
from tools.stack.control_plane import ControlPlane, control_plane
from tools.stack.kafka import kafka
from tools.stack.manifests import gang, manifest, node, pod
from tools.stack.processes import Process, free_ports

CONCURRENCY = 32
GANG_SIZE = 8
ARRIVALS_PER_SECOND = 50
PODS = api_path("v1", "pods", "default")
EVENTS = api_path("v1", "events", "default")
# The sink gathers rows for a few seconds, and storing them is part of the cost.
SETTLE_SECONDS = 6


@dataclass
class Cluster:
    plane: ControlPlane
    client: KubeClient
    pods: int
    bound: dict[str, float]
    """When the watch showed each pod on a node."""


@dataclass
class Run:
    rate: float
    seconds_from_launch: float
    cpu_from_launch: float
    cpu_of_broker: float = 0
    cpu_of_start: float = 0
    cpu_with_events: float = 0
    p50: float = 0
    p99: float = 0


async def each_concurrently(requests_: Iterable[Awaitable[object]], at_once: int = CONCURRENCY) -> None:
    async def work(pending: Iterator[Awaitable[object]]) -> None:
        for request in pending:
            await request

    shared = iter(requests_)
    await asyncio.gather(*(work(shared) for _ in range(at_once)))


async def watch_binds(client: KubeClient, bound: dict[str, float]) -> None:
    # The server drops a watcher that falls behind; the next watch then begins with all bound pods.
    query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "resourceVersion": "0"}
    while True:
        async with client.stream(PODS, query) as body:
            async for line in body:
                event = orjson.loads(line)
                if event["type"] != "ERROR":
                    bound.setdefault(event["object"]["metadata"]["name"], time.monotonic())


@asynccontextmanager
async def waiting_cluster(nodes: int, pods: list[Manifest]) -> AsyncIterator[Cluster]:
    with control_plane() as plane:
        async with KubeClient(plane.kubeconfig) as client, task_group() as tasks:
            path = api_path("v1", "nodes")
            await each_concurrently(client.request("POST", path, node(f"n{index}")) for index in range(nodes))
            await each_concurrently(client.request("POST", PODS, each) for each in pods)
            cluster = Cluster(plane, client, len(pods), {})
            watching = tasks.create_task(watch_binds(client, cluster.bound))
            yield cluster
            watching.cancel()


async def until(done: Callable[[], object], process: Process | None = None, pause: float = 0.02) -> None:
    async with asyncio.timeout(900):
        while not done():
            if process:
                process.check()
            await asyncio.sleep(pause)


def cpu_seconds(process: Process) -> float:
    root = psutil.Process(process.pid)
    return sum(sum(each.cpu_times()[:4]) for each in (root, *root.children(recursive=True)))


async def drain(cluster: Cluster, process: Process, launched: float, listed: float | None = None) -> Run:
    await until(lambda: len(cluster.bound) >= cluster.pods, process)
    first, last = min(cluster.bound.values()), max(cluster.bound.values())
    return Run(cluster.pods / (last - min(first, listed or first)), last - launched, cpu_seconds(process))


async def cpu_with_events(cluster: Cluster, process: Process) -> float:
    """CPU seconds from launch until the API server holds a `Scheduled` Event for each pod, and all has settled."""
    async with asyncio.timeout(900):
        while await count_events(cluster) < cluster.pods:
            process.check()
            await asyncio.sleep(0.5)
    await asyncio.sleep(SETTLE_SECONDS)
    seconds = cpu_seconds(process)
    events = cluster.client.items(EVENTS, {"fieldSelector": "reason=Scheduled"})
    if missing := cluster.bound.keys() - {each["involvedObject"]["name"] async for each in events}:
        raise AssertionError(f"{process.name} wrote no Scheduled Event for {len(missing)} pods")
    return seconds


async def count_events(cluster: Cluster) -> int:
    page = await cluster.client.request("GET", EVENTS, query={"limit": 1})
    return len(page["items"]) + int(page["metadata"].get("remainingItemCount", 0))


async def latencies(cluster: Cluster, process: Process, scheduler: str, count: int) -> tuple[float, float]:
    """p50 and p99 in milliseconds, from sending a pod's creation to seeing it bound.

    The pods come at random, the same for each contender. Even gaps would hide a wait that is shorter than they are.
    """
    began, created, chance = time.monotonic(), {}, random.Random(0)
    moments = list(accumulate(chance.expovariate(ARRIVALS_PER_SECOND) for _ in range(count)))

    async def arrive(index: int) -> None:
        await asyncio.sleep(began + moments[index] - time.monotonic())
        created[f"late-{index}"] = time.monotonic()
        await cluster.client.request("POST", PODS, pod(f"late-{index}", schedulerName=scheduler))

    await asyncio.gather(*map(arrive, range(count)))
    await until(lambda: len(cluster.bound) >= cluster.pods + count, process)
    waits = [1000 * (cluster.bound[name] - sent) for name, sent in created.items()]
    return statistics.median(waits), statistics.quantiles(waits, n=100, method="inclusive")[98]


async def bare_rate(nodes: int, count: int, at_once: int, fenced: bool = False) -> float:
    """Plain calls through aiohttp, or with `fenced` the very writes that slotstream makes."""
    async with waiting_cluster(nodes, [pod(f"p{index}") for index in range(count)]) as cluster:
        write = FencedWriter(cluster.client, None).write if fenced else cluster.client.request
        bindings = (
            write(
                "POST",
                f"{PODS}/p{index}/binding",
                manifest("v1", "Binding", f"p{index}", target={"name": f"n{index % nodes}"}),
            )
            for index in range(count)
        )
        await each_concurrently(bindings, at_once)
        await until(lambda: len(cluster.bound) >= count)
        return count / (max(cluster.bound.values()) - min(cluster.bound.values()))


async def kube_scheduler(nodes: int, count: int, arrivals: int) -> Run:
    pods = [pod(f"p{index}", schedulerName="default-scheduler") for index in range(count)]
    async with waiting_cluster(nodes, pods) as cluster:
        launched = time.monotonic()
        with cluster.plane.scheduler() as process:
            run = await drain(cluster, process, launched)
            run.cpu_with_events = await cpu_with_events(cluster, process)
            run.p50, run.p99 = await latencies(cluster, process, "default-scheduler", arrivals)
            return run


@contextmanager
def slotstream_process(plane: ControlPlane, brokers: str | None, listen: str) -> Iterator[Process]:
    options = ["--kubeconfig", plane.kubeconfig, "--data", plane.folder / "data"]
    options += ["--kafka", brokers] if brokers else []
    command = [sys.executable, "-m", "streams", "run", "--mode", "bind", "--listen", listen, *options]
    with Process("slotstream", command, plane.folder) as process:
        yield process


async def slotstream(nodes: int, pods: list[Manifest], arrivals: int, with_kafka: bool = True) -> Run:
    with kafka() if with_kafka else nullcontext() as broker:
        async with waiting_cluster(nodes, pods) as cluster:
            launched, idle_broker = time.monotonic(), cpu_seconds(broker.process) if broker else 0
            listen = f"127.0.0.1:{free_ports(1)[0]}"
            with slotstream_process(cluster.plane, broker.address if broker else None, listen) as process:
                await until(lambda: "holding the Lease" in process.log.read_text(), process)
                cpu_of_start = cpu_seconds(process)
                await until(lambda: cluster.bound or "in step with" in process.log.read_text(), process)
                run = await drain(cluster, process, launched, listed=time.monotonic())
                run.cpu_of_start = cpu_of_start
                run.cpu_of_broker = cpu_seconds(broker.process) - idle_broker if broker else 0
                if arrivals:
                    run.cpu_with_events = await cpu_with_events(cluster, process)
                    run.p50, run.p99 = await latencies(cluster, process, "slotstream", arrivals)
                return run


async def measure(nodes: int) -> list[Result]:
    # As pip does when it installs. A checkout may otherwise be compiled anew at each launch.
    compileall.compile_dir(streams.__path__[0], quiet=1)
    count, arrivals = nodes * 5 // GANG_SIZE * GANG_SIZE, nodes
    singles = [pod(f"p{index}") for index in range(count)]
    gangs = [member for index in range(count // GANG_SIZE) for member in gang(f"g{index}", GANG_SIZE)]
    at_once = KubernetesSettings().concurrent_binds
    bare = {
        f"bare calls, {at_once} at a time as ours": await bare_rate(nodes, count, at_once),
        f"bare calls, {CONCURRENCY} at a time": await bare_rate(nodes, count, CONCURRENCY),
        "our own writes, with nothing to decide": await bare_rate(nodes, count, at_once, fenced=True),
    }
    peer = await kube_scheduler(nodes, count, arrivals)
    runs = {
        "Single pods": await slotstream(nodes, singles, arrivals),
        f"Gangs of {GANG_SIZE}": await slotstream(nodes, gangs, arrivals=0),
        "Without Kafka": await slotstream(nodes, singles, arrivals, with_kafka=False),
    }
    rates = {"kube-scheduler": peer.rate, **bare}
    results = []
    for name, run in runs.items():
        arriving = f"creation to binding at {ARRIVALS_PER_SECOND} pods/s"
        figures = [
            *((f"rate against {other}", run.rate, rate, "binds/s") for other, rate in rates.items()),
            ("launch to last bind", run.seconds_from_launch, peer.seconds_from_launch, "s"),
            ("CPU, launch to last bind", run.cpu_from_launch, peer.cpu_from_launch, "s"),
            ("the broker's CPU meanwhile", run.cpu_of_broker, peer.cpu_from_launch, "s"),
            ("CPU until all Events are written", run.cpu_with_events, peer.cpu_with_events, "s"),
            ("CPU of starting, before any list", run.cpu_of_start, None, "s"),
            (f"{arriving}, p50", run.p50, peer.p50, "ms"),
            (f"{arriving}, p99", run.p99, peer.p99, "ms"),
        ]
        results += [
            Result(f"{name}: {what}", ours, theirs, unit) for what, ours, theirs, unit in figures if ours
        ]
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="with five pods each")
    show(asyncio.run(measure(max(2, parser.parse_args().nodes))))
