"""A worker with its engine, tables and ledger, on Apache Kafka: speed and scaling."""

import asyncio
import json
import sys
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks import worker_load as load
from benchmarks.report import Result, show
from streams.kafka.client import KafkaClient
from streams.kafka.topics import MODE_HEADER
from streams.messages.base import encode
from streams.messages.frames import FrameEvent, Synced
from streams.pipeline.retry import Retrier
from streams.settings import Settings
from streams.settings.kafka import KafkaSettings
from tools.stack.kafka import kafka
from tools.stack.processes import Process, free_ports, scratch_folder

STANDING_PODS = 4000
LIFECYCLES = 50_000
PLAIN_LIFECYCLES = 4000
MIB = 2**20


class Rate(NamedTuple):
    per_second: float
    per_cpu_second: float


@dataclass
class Subject:
    """A process that consumes one topic."""

    client: KafkaClient
    process: Process
    group: str
    mode: str = "observe"

    async def consume(self, records: Iterable[bytes]) -> None:
        """Write the records, and wait until the process has committed them."""
        topic = self.client.partition_of(self.client.topics.frames, load.CLUSTER)
        pairs = ((load.CLUSTER.encode(), each) for each in records)
        end = (await self.client.write(topic, pairs, [(MODE_HEADER, self.mode.encode())])).stop
        while await self.client.committed(self.group, topic) < end:
            self.process.check()
            await asyncio.sleep(0.1)

    async def rate(self, records: list[bytes], events: int) -> Rate:
        began, used = time.monotonic(), self._cpu_seconds()
        await self.consume(records)
        return Rate(events / (time.monotonic() - began), events / (self._cpu_seconds() - used))

    def _cpu_seconds(self) -> float:
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])


@asynccontextmanager
async def topics(address: str, prefix: str) -> AsyncIterator[KafkaClient]:
    settings = Settings(kafka=KafkaSettings(prefix=prefix, partitions=1))
    async with KafkaClient(address, settings, Retrier(60)) as client:
        await client.connect()
        yield client


@asynccontextmanager
async def worker(address: str, folder: Path, name: str) -> AsyncIterator[Subject]:
    (config := folder / f"{name}.json").write_text(json.dumps({"kafka": {"prefix": name}}))
    options = ["--role", "worker", "--kafka", address, "--config", config, "--listen", str(free_ports(1)[0])]
    async with topics(address, name) as client:
        with Process(name, [sys.executable, "-m", "streams", "run", *options], folder) as process:
            yield Subject(client, process, client.topics.worker_group)


def framed(framing: load.Framing, *events: Iterable[FrameEvent]) -> list[bytes]:
    return [encode(frame) for frame in framing.frames(chain(*events))]


async def worker_rate(address: str, folder: Path, nodes: int) -> Rate:
    framing = load.Framing()
    cluster = framed(framing, load.nodes(nodes), load.running_pods(STANDING_PODS, nodes), [Synced()])
    events = list(load.lifecycles(LIFECYCLES, STANDING_PODS, nodes))
    async with worker(address, folder, f"nodes-{nodes}") as subject:
        await subject.consume(cluster)
        return await subject.rate(framed(framing, events), len(events))


async def plain_rate(address: str, folder: Path) -> Rate:
    records = [encode(event) for event in load.lifecycles(PLAIN_LIFECYCLES, STANDING_PODS, 500)]
    command = [sys.executable, "-m", "benchmarks.plain_agent", address, "plain", folder]
    async with topics(address, "plain") as client:
        with Process("plain", command, folder) as process:
            subject = Subject(client, process, "plain")
            await subject.consume(map(encode, load.running_pods(STANDING_PODS, 500)))
            return await subject.rate(records, len(records))


async def measure(address: str, folder: Path) -> list[Result]:
    plain = await plain_rate(address, folder)
    small, large = [await worker_rate(address, folder, nodes) for nodes in (500, 5000)]
    costs = (1e6 / rate.per_cpu_second for rate in (large, small))
    return [
        Result("Worker against a plain Faust agent", small.per_second, plain.per_second, "events/s"),
        Result("The same, by CPU time", small.per_cpu_second, plain.per_cpu_second, "events/CPU s"),
        Result("Cost of an event, 5,000 nodes against 500", *costs, "µs of CPU"),
    ]


if __name__ == "__main__":
    with kafka() as server, scratch_folder("worker") as scratch:
        show(asyncio.run(measure(server.address, scratch)))
