"""How soon scheduling resumes after kill -9 of the worker that holds a cluster, with default settings."""

import argparse
import asyncio
import sys
import time
from contextlib import ExitStack

from benchmarks.binding import PODS, Cluster, each_concurrently, until, waiting_cluster
from benchmarks.report import Result, show
from tools.stack.kafka import kafka
from tools.stack.manifests import gang, pod
from tools.stack.processes import Process, free_ports

PODS_PER_NODE = 5
GANG_SIZE = 8
KILLS = 3
_TAKE_UP = "Took up cluster"
_SETTLE_SECONDS = 10


def slotstream(cluster: Cluster, brokers: str, name: str, *options: object) -> Process:
    shared = ["--kafka", brokers, "--listen", str(free_ports(1)[0])]
    return Process(
        name, [sys.executable, "-m", "streams", "run", *shared, *map(str, options)], cluster.plane.folder
    )


async def seconds_to_bind(cluster: Cluster, name: str) -> float:
    """Submit a gang, and time it until all its pods are bound."""
    began, members = time.monotonic(), gang(name, GANG_SIZE)
    await each_concurrently(cluster.client.request("POST", PODS, member) for member in members)
    await until(lambda: all(member["metadata"]["name"] in cluster.bound for member in members))
    return time.monotonic() - began


async def seconds_to_resume(cluster: Cluster, workers: list[Process], name: str) -> float:
    """Kill the active worker and time the next gang. Without a standby it restarts at once, as under a kubelet."""
    await asyncio.sleep(_SETTLE_SECONDS)
    await seconds_to_bind(cluster, f"before-{name}")
    holder = max(workers, key=_last_take_up)
    holder.kill()
    if len(workers) == 1:
        holder.start()
    seconds = await seconds_to_bind(cluster, name)
    if len(workers) > 1:
        holder.start()
    return seconds


def _last_take_up(worker: Process) -> str:
    """The last log line in which the worker took up the cluster.

    Lines begin with their time, so they sort by it.
    """
    return max((line for line in worker.log.read_text().splitlines() if _TAKE_UP in line), default="")


async def measure(brokers: str, nodes: int) -> list[Result]:
    running = [pod(f"p{index}", nodeName=f"n{index % nodes}") for index in range(nodes * PODS_PER_NODE)]
    async with waiting_cluster(nodes, running) as cluster:
        with ExitStack() as held:
            options = ("--role", "connector", "--mode", "bind", "--kubeconfig", cluster.plane.kubeconfig)
            held.enter_context(slotstream(cluster, brokers, "connector", *options))
            workers, results = [], []
            for case in "restarted", "with a standby":
                number = len(workers)
                workers.append(
                    held.enter_context(slotstream(cluster, brokers, f"worker-{number}", "--role", "worker"))
                )
                times = [
                    await seconds_to_resume(cluster, workers, f"gang-{number}-{kill}")
                    for kill in range(KILLS)
                ]
                title = f"Worker's kill -9 to a bound gang, {nodes:,} nodes, {case}, worst of {KILLS}"
                results.append(Result(title, max(times), None, "s"))
            return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    size = parser.parse_args().nodes
    with kafka() as server:
        show(asyncio.run(measure(server.address, size)))
