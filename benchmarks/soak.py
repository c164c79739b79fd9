"""A worker's memory and tables over an hour's events at ten times the usual rate, on Apache Kafka.

Usual is taken to be 2 pods a second, about 170,000 a day, of five events each. The hour that is measured
follows half an hour like it, in which the bounded caches fill. Time is simulated, so it takes minutes.
"""

import argparse
import asyncio
from pathlib import Path

import psutil

from benchmarks.report import Result, show
from benchmarks.soak_load import CLUSTER, BusyCluster
from benchmarks.worker import MIB, Subject, worker
from streams.kafka.changelog import ChangelogPartition
from streams.kafka.transport import KafkaTransport
from streams.messages.base import encode
from streams.pipeline.tasks import run_together
from tools.stack.kafka import kafka
from tools.stack.processes import scratch_folder

PODS_PER_SECOND = 10 * 2
NODES = 700
_FRAMES_AT_ONCE = 30
# The engine keeps some deleted pods on purpose, in case their node's cards must be counted anew.
_KEPT = "DeletedPod/"


async def peak_memory(subject: Subject, cluster: BusyCluster) -> float:
    """Feed ten simulated minutes, and return the worker's peak resident memory in MiB."""
    peak = 0
    for _ in range(600 // _FRAMES_AT_ONCE):
        await subject.consume([encode(cluster.next_frame()) for _ in range(_FRAMES_AT_ONCE)])
        peak = max(peak, psutil.Process(subject.process.pid).memory_info().rss)
    print(
        f"{subject.mode}, minute {cluster.second // 60}: {peak / MIB:.1f} MiB, {cluster.events:,} events,"
        f" {cluster.binds:,} of {cluster.pods:,} pods placed",
        flush=True,
    )
    return peak / MIB


async def table_keys(subject: Subject, topic: str) -> list[str]:
    table = ChangelogPartition(subject.client, subject.client.partition_of(topic, CLUSTER))
    await table.load()
    return [key.removeprefix(f"{CLUSTER}/") for key in table.keys_of(CLUSTER)]


async def rows_of_deleted_objects(subject: Subject, cluster: BusyCluster) -> int:
    topics, live = subject.client.topics, cluster.live
    names = {each["metadata"]["name"] for each in live.values()}
    names |= {each["metadata"].get("annotations", {}).get("slotstream/gang") for each in live.values()}
    # A key without a name is one of the engine's own, such as its cursor.
    objects = [key for key in await table_keys(subject, topics.objects) if not key.endswith("/")]
    stored = {key.partition("/")[2] for key in objects if not key.startswith(("Run/", _KEPT))}
    if missing := live.keys() - stored:
        raise AssertionError(f"the objects table lacks {len(missing)} objects that exist")
    runs = [key for key in objects if key.startswith("Run/")]
    named = [*runs, *await table_keys(subject, topics.nodes), *await table_keys(subject, topics.jobs)]
    return len(stored - live.keys()) + sum(key.rpartition("/")[2] not in names for key in named)


async def soak(address: str, folder: Path, mode: str) -> list[Result]:
    cluster, results = BusyCluster(NODES, PODS_PER_SECOND), []

    async def measure() -> None:
        before = max([await peak_memory(subject, cluster) for _ in range(3)])
        during = max([await peak_memory(subject, cluster) for _ in range(6)])
        stale = await rows_of_deleted_objects(subject, cluster)
        kept = sum(key.startswith(_KEPT) for key in await table_keys(subject, subject.client.topics.objects))
        await subject.consume([encode(cluster.last_frame())])
        stale += await rows_of_deleted_objects(subject, cluster)
        results.append(Result(f"{mode}: peak memory of the hour, against before it", during, before, "MiB"))
        results.append(Result(f"{mode}: deleted pods kept for a recount", kept, None, "rows"))
        results.append(Result(f"{mode}: other rows of deleted objects in the tables", stale, None, "rows"))

    async with worker(address, folder, f"soak-{mode}") as subject:
        subject.mode = mode
        # It also takes the decisions of shadow mode, in the part of another scheduler.
        decisions = KafkaTransport(subject.client, CLUSTER, "bind")
        await decisions.subscribe()
        await run_together(measure(), decisions.receive(cluster.handle))
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mode", choices=("bind", "shadow"), help="default: both")
    chosen = parser.parse_args().mode
    with kafka() as server, scratch_folder("soak") as scratch:
        for each in [chosen] if chosen else ["bind", "shadow"]:
            show(asyncio.run(soak(server.address, scratch, each)))
