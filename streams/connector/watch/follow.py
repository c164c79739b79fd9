"""Watches a cluster without a Lease or an engine, as `record` does."""

from collections.abc import Iterable

from streams.connector.client.rest import KubeClient
from streams.connector.client.retries import retrying
from streams.connector.client.tasks import task_group
from streams.connector.metrics import ConnectorMetrics
from streams.connector.watch.batcher import FrameBatcher, Send
from streams.connector.watch.reflector import WatchContext
from streams.connector.watch.reflectors import ReflectorSet
from streams.kube.kinds import Kind
from streams.settings import Settings


async def follow(client: KubeClient, settings: Settings, kinds: Iterable[Kind], send: Send) -> None:
    """List and watch pods and these kinds until cancelled."""
    await retrying()(client.read_clock)
    metrics = ConnectorMetrics()
    batcher = FrameBatcher("", 1, send, metrics, client.clock)
    async with task_group() as tasks:
        tasks.create_task(batcher.run())
        await ReflectorSet(
            WatchContext(client, settings, batcher, metrics), tasks, kinds, strict=False, versions={}
        ).sync(relist=True)
