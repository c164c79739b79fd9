"""Binding on kube-apiserver: slotstream through Kafka, against kube-scheduler and bare Binding calls.

Each contender gets a new cluster in which the pods already wait. A rate runs up to the last bind: for
slotstream from when it has listed the cluster, so that deciding counts, and for the others from their first
bind. kube-scheduler has no gangs, so its run with single pods is the peer of both of ours.
"""

import argparse
import asyncio
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import orjson
import psutil
import urllib3

from benchmarks.report import Result, show
from streams.connector import KubeClient, api_path
from streams.connector.client.tasks import task_group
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
    return sum(sum(each.cpu_times()[:2]) for each in (root, *root.children(recursive=True)))


async def drain(cluster: Cluster, process: Process, launched: float, listed: float | None = None) -> Run:
    await until(lambda: len(cluster.bound) >= cluster.pods, process)
    first, last = min(cluster.bound.values()), max(cluster.bound.values())
    return Run(cluster.pods / (last - min(first, listed or first)), last - launched, cpu_seconds(process))


async def latencies(cluster: Cluster, process: Process, scheduler: str, count: int) -> tuple[float, float]:
    """p50 and p99 in milliseconds, from sending a pod's creation to seeing it bound."""
    began, created = time.monotonic(), {}

    async def arrive(index: int) -> None:
        await asyncio.sleep(began + index / ARRIVALS_PER_SECOND - time.monotonic())
        created[f"late-{index}"] = time.monotonic()
        await cluster.client.request("POST", PODS, pod(f"late-{index}", schedulerName=scheduler))

    await asyncio.gather(*map(arrive, range(count)))
    await until(lambda: len(cluster.bound) >= cluster.pods + count, process)
    waits = [1000 * (cluster.bound[name] - sent) for name, sent in created.items()]
    return statistics.median(waits), statistics.quantiles(waits, n=100, method="inclusive")[98]


async def bare_rate(nodes: int, count: int, at_once: int) -> float:
    async with waiting_cluster(nodes, [pod(f"p{index}") for index in range(count)]) as cluster:
        bindings = (
            cluster.client.request(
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
            await asyncio.sleep(2)
            run.cpu_with_events = cpu_seconds(process)
            run.p50, run.p99 = await latencies(cluster, process, "default-scheduler", arrivals)
            return run


@contextmanager
def slotstream_process(plane: ControlPlane, brokers: str, listen: str) -> Iterator[Process]:
    options = ["--kubeconfig", plane.kubeconfig, "--kafka", brokers, "--data", plane.folder / "data"]
    command = [sys.executable, "-m", "streams", "run", "--mode", "bind", "--listen", listen, *options]
    with Process("slotstream", command, plane.folder) as process:
        yield process


async def slotstream(nodes: int, pods: list[Manifest], arrivals: int) -> Run:
    listen = f"127.0.0.1:{free_ports(1)[0]}"

    def events_are_written() -> bool:
        metrics = urllib3.request("GET", f"http://{listen}/metrics").data
        return b"\nslotstream_connector_waiting_reports 0.0" in metrics

    with kafka() as broker:
        async with waiting_cluster(nodes, pods) as cluster:
            launched, idle_broker = time.monotonic(), cpu_seconds(broker.process)
            with slotstream_process(cluster.plane, broker.address, listen) as process:
                await until(lambda: cluster.bound or "in step with" in process.log.read_text(), process)
                run = await drain(cluster, process, launched, listed=time.monotonic())
                run.cpu_of_broker = cpu_seconds(broker.process) - idle_broker
                if arrivals:
                    await until(events_are_written, process, pause=2)
                    run.cpu_with_events = cpu_seconds(process)
                    run.p50, run.p99 = await latencies(cluster, process, "slotstream", arrivals)
                return run


async def measure(nodes: int) -> list[Result]:
    count, arrivals = nodes * 5 // GANG_SIZE * GANG_SIZE, nodes
    gangs = [member for index in range(count // GANG_SIZE) for member in gang(f"g{index}", GANG_SIZE)]
    ours_at_once = KubernetesSettings().concurrent_binds
    bare, as_many = [await bare_rate(nodes, count, at_once) for at_once in (CONCURRENCY, ours_at_once)]
    peer = await kube_scheduler(nodes, count, arrivals)
    alone = await slotstream(nodes, [pod(f"p{index}") for index in range(count)], arrivals)
    ganged = await slotstream(nodes, gangs, arrivals=0)
    results = []
    for name, run in (("Single pods", alone), (f"Gangs of {GANG_SIZE}", ganged)):
        results += [
            Result(f"{name}: rate against kube-scheduler", run.rate, peer.rate, "binds/s"),
            Result(f"{name}: rate against bare Bindings", run.rate, bare, "binds/s"),
            Result(f"{name}: the same, {ours_at_once} at a time as ours", run.rate, as_many, "binds/s"),
            Result(f"{name}: launch to last bind", run.seconds_from_launch, peer.seconds_from_launch, "s"),
            Result(f"{name}: CPU, launch to last bind", run.cpu_from_launch, peer.cpu_from_launch, "s"),
            Result(f"{name}: the broker's CPU meanwhile", run.cpu_of_broker, peer.cpu_from_launch, "s"),
        ]
    return [
        *results,
        Result(
            "Single pods: CPU until all Events are written", alone.cpu_with_events, peer.cpu_with_events, "s"
        ),
        Result(f"Creation to binding at {ARRIVALS_PER_SECOND} pods/s, p50", alone.p50, peer.p50, "ms"),
        Result(f"Creation to binding at {ARRIVALS_PER_SECOND} pods/s, p99", alone.p99, peer.p99, "ms"),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="with five pods each")
    show(asyncio.run(measure(max(2, parser.parse_args().nodes))))
