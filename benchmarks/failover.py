"""How long scheduling stands still when workers come, go and die, on a large cluster with default settings.

A pod is created ten times a second throughout. A pause is the longest wait of any such pod for its binding, and
a takeover lasts from the signal until that pod is bound.
"""

import argparse
import asyncio
import base64
import os
import signal
import sys
import time
from collections.abc import Awaitable, Iterator
from contextlib import ExitStack, suppress
from itertools import count, islice

import orjson
import psutil
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import worker_load
from benchmarks.binding import PODS, Cluster, until, waiting_cluster
from benchmarks.report import Result, show
from streams.connector import api_path
from streams.connector.client.tasks import task_group
from tools.stack.admin import Manifest
from tools.stack.kafka import kafka
from tools.stack.manifests import manifest, pod
from tools.stack.processes import Process, free_ports

PODS_PER_NODE = 30
GPUS_IN_USE_PER_NODE = 4
ARRIVAL_SECONDS = 0.1
MIB = 2**20
_SETTLE_SECONDS = 4
_PUTS_PER_TRANSACTION = 128


class Slotstream(Process):
    def __init__(self, cluster: Cluster, brokers: str, name: str, *options: object) -> None:
        self._address = f"127.0.0.1:{free_ports(1)[0]}"
        shared = ["--kafka", brokers, "--listen", self._address]
        command = [sys.executable, "-m", "streams", "run", *shared, *map(str, options)]
        super().__init__(name, command, cluster.plane.folder)

    async def get(self, path: str) -> urllib3.BaseHTTPResponse | None:
        with suppress(urllib3.exceptions.HTTPError):
            return await asyncio.to_thread(
                urllib3.request, "GET", f"http://{self._address}{path}", retries=False
            )
        return None

    async def total(self, counter: str) -> float:
        answer = await self.get("/metrics")
        assert answer
        families = text_string_to_metric_families(answer.data.decode())
        return sum(each.value for family in families for each in family.samples if each.name == counter)

    async def join(self) -> None:
        """Start, and wait until it is ready, which for a standby means that its engines are built."""
        self.start()
        while not ((answer := await self.get("/readyz")) and answer.status == 200):
            self.check()
            await asyncio.sleep(0.5)

    async def end(self, number: signal.Signals) -> None:
        os.kill(self.pid, number)
        await until(lambda: self.status is not None)

    async def restart(self) -> None:
        await self.end(signal.SIGKILL)
        await self.join()


class Arrivals:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._created: dict[str, float] = {}

    async def run(self) -> None:
        for index in count():
            self._created[name := f"late-{index}"] = time.monotonic()
            await self._cluster.client.request("POST", PODS, pod(name))
            await asyncio.sleep(self._created[name] + ARRIVAL_SECONDS - time.monotonic())

    async def during(self, action: Awaitable[None]) -> tuple[float, float]:
        """Return the longest wait of a pod, and how long after the action's start that pod was bound."""
        began, bound = time.monotonic(), self._cluster.bound
        await action
        for _ in range(2):
            names = [name for name, created in self._created.items() if created >= began]
            await until(lambda names=names: all(name in bound for name in names))
            await asyncio.sleep(_SETTLE_SECONDS / 2)
        waits = {name: bound[name] - self._created[name] for name in names}
        worst = max(waits, key=waits.__getitem__)
        print(f"longest wait {waits[worst]:.2f} s, over after {bound[worst] - began:.2f} s", file=sys.stderr)
        return waits[worst], bound[worst] - began


async def add_running_pods(cluster: Cluster, nodes: int) -> None:
    """Write them straight to etcd, which takes seconds where the API server would take minutes."""
    for name in worker_load.NAMESPACES:
        await cluster.client.request("POST", api_path("v1", "namespaces"), manifest("v1", "Namespace", name))

    def puts() -> Iterator[Manifest]:
        for number in range(nodes * PODS_PER_NODE):
            made = worker_load.pod(number, nodes, "running", int(number < GPUS_IN_USE_PER_NODE * nodes))
            made["spec"]["nodeName"] = f"n{number % nodes}"
            key = "/registry/pods/{namespace}/{name}".format_map(made["metadata"]).encode()
            key, value = (base64.b64encode(each).decode() for each in (key, orjson.dumps(made)))
            yield {"requestPut": {"key": key, "value": value}}

    rest = puts()
    while batch := list(islice(rest, _PUTS_PER_TRANSACTION)):
        body = orjson.dumps({"success": batch})
        answer = urllib3.request("POST", f"{cluster.plane.etcd_url}/v3/kv/txn", body=body, timeout=60)
        assert answer.status == 200, answer.data


async def watch_memory(workers: list[Slotstream], samples: list[int]) -> None:
    while True:
        for worker in workers:
            with suppress(psutil.Error, AssertionError):  # It is not running.
                samples.append(psutil.Process(worker.pid).memory_info().rss)
        await asyncio.sleep(0.1)


async def disturb(arrivals: Arrivals, connector: Slotstream, a: Slotstream, b: Slotstream) -> list[Result]:
    """`a` owns the cluster at first."""
    usual, _ = await arrivals.during(asyncio.sleep(_SETTLE_SECONDS))
    lists = await connector.total("slotstream_connector_lists_total")
    joining, _ = await arrivals.during(b.join())
    _, stopped = await arrivals.during(a.end(signal.SIGTERM))
    rejoining, _ = await arrivals.during(a.join())
    _, killed = await arrivals.during(b.end(signal.SIGKILL))
    last_joining, _ = await arrivals.during(b.join())
    crashing, _ = await arrivals.during(b.restart())
    leaving, _ = await arrivals.during(b.end(signal.SIGTERM))
    _, alone = await arrivals.during(a.restart())
    lists = await connector.total("slotstream_connector_lists_total") - lists
    return [
        Result("From kill -9 to the next bind, with a standby", killed, None, "s"),
        Result("From SIGTERM to the next bind, with a standby", stopped, None, "s"),
        Result("From kill -9 to the next bind, restarted with no standby", alone, None, "s"),
        Result(
            "Longest pause as a standby joins, worst of 3", max(joining, rejoining, last_joining), usual, "s"
        ),
        Result("Longest pause as a standby is killed and restarted", crashing, usual, "s"),
        Result("Longest pause as a standby leaves", leaving, usual, "s"),
        Result("Lists of any kind in all of that", lists, None, "lists"),
    ]


async def measure(brokers: str, nodes: int) -> list[Result]:
    async with waiting_cluster(nodes, [pod("first")]) as cluster, task_group() as tasks:
        await add_running_pods(cluster, nodes)
        options = ("--role", "connector", "--mode", "bind", "--kubeconfig", cluster.plane.kubeconfig)
        workers = [Slotstream(cluster, brokers, f"worker-{name}", "--role", "worker") for name in "ab"]
        with ExitStack() as held:
            connector = held.enter_context(Slotstream(cluster, brokers, "connector", *options))
            for worker in workers:
                held.callback(worker.kill)
            arrivals, memory = Arrivals(cluster), [0]
            background = [tasks.create_task(watch_memory(workers, memory))]
            await workers[0].join()
            await until(lambda: cluster.bound, connector)
            background.append(tasks.create_task(arrivals.run()))
            await arrivals.during(asyncio.sleep(_SETTLE_SECONDS))
            results = await disturb(arrivals, connector, *workers)
            for task in background:
                task.cancel()
            return [*results, Result("Peak memory of a worker", max(memory) / MIB, None, "MiB")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help=f"with {PODS_PER_NODE} running pods each")
    size = parser.parse_args().nodes
    with kafka() as server:
        show(asyncio.run(measure(server.address, size)))
