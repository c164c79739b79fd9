"""Runs a connector, keeps its frames, and stands in for the engine."""

import asyncio
import time
import uuid
from contextlib import asynccontextmanager, suppress

import msgspec

from streams.connector import Connector, KubeClient, Resume
from streams.messages.base import encode
from streams.messages.controls import Epoch
from streams.messages.events import Decision, Eviction, Placed, Placement, Preempted
from streams.messages.frames import Put, Synced, decode_frame
from streams.settings import Settings
from streams.settings.kubernetes import KubernetesSettings

CLUSTER = "test"


async def eventually(probe, seconds=60):
    """Poll until the probe returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        assert time.monotonic() < deadline, "the probe never held"
        await asyncio.sleep(0.02)
    return found


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@asynccontextmanager
async def connected(kubeconfig, mode="observe", resume=None, use_lease=False, wait=True, **settings):
    """A running connector; with `wait`, one that is synced, and in bind mode obeys the epoch `first`."""
    async with KubeClient(kubeconfig) as client:
        stream = Stream()
        config = Settings(kubernetes=KubernetesSettings(**settings))
        stream.connector = Connector(client, CLUSTER, config, mode, stream.send, resume, use_lease)
        async with running(stream.connector.run()) as stream.task:
            if wait:
                await (
                    stream.begin("first") if mode == "bind" else stream.until(lambda: stream.events(Synced))
                )
            yield stream


class Stream:
    def __init__(self):
        self.frames = []
        self.epoch = ""

    async def send(self, frame):
        self.frames.append(decode_frame(encode(frame)))

    async def until(self, probe):
        def probe_while_running():
            if self.task.done():
                self.task.result()
            return probe()

        return await eventually(probe_while_running)

    async def begin(self, epoch):
        self.epoch = epoch
        await self.until(lambda: self.frames)
        self.connector.handle(Epoch(cluster=CLUSTER, epoch=epoch))
        await self.until(lambda: Synced(epoch) in self.events(Synced))

    async def settled(self):
        """Wait, by way of a new epoch, until all that has begun has ended."""
        await self.begin(uuid.uuid4().hex)

    def events(self, of=object, kind=None):
        found = (event for frame in self.frames for event in frame.events if isinstance(event, of))
        return [event for event in found if kind is None or getattr(event, "kind", None) == kind]

    def objects(self, kind, of=Put):
        return [msgspec.json.decode(event.object) for event in self.events(of, kind)]

    def names(self, kind, of=Put):
        return [found["metadata"]["name"] for found in self.objects(kind, of)]

    def count(self, name, **labels):
        return self.connector.metrics.get_sample_value(f"slotstream_connector_{name}_total", labels) or 0

    @property
    def healthy(self):
        return self.frames[-1].healthy

    @property
    def resume(self):
        last = self.frames[-1]
        return Resume(last.term, last.sequence, last.versions)

    def place(self, *placements, **fields):
        return self._decide(Placed, Decision, placements=list(placements), **fields)

    def preempt(self, *victims, **fields):
        return self._decide(
            Preempted, Eviction, victims=list(victims), beneficiary="lab/urgent", reason="priority", **fields
        )

    def _decide(self, event_type, data_type, **fields):
        common = {
            "cluster": CLUSTER,
            "mode": "bind",
            "job_uid": "j",
            "queue": "q",
            "user": "u",
            "epoch": self.epoch,
        }
        data = data_type(**common | fields)
        event = event_type(id=uuid.uuid4().hex, source="", subject="default/job", time="", data=data)
        self.connector.handle(event)
        return event


def on(node, pod, **fields):
    return Placement(pod["metadata"]["name"], pod["metadata"]["uid"], node, **fields)
