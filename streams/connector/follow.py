"""Frames for readers that need no Lease and take no decisions."""

from collections.abc import Iterable

from streams.connector.client import KubeClient
from streams.connector.counters import Counters
from streams.connector.outbox import Outbox, Send
from streams.connector.tasks import task_group
from streams.connector.watcher import Feed
from streams.connector.watches import Watches
from streams.kube.kinds import Kind
from streams.settings import Settings


async def follow(client: KubeClient, settings: Settings, kinds: Iterable[Kind], send: Send) -> None:
    """List and watch pods and these kinds until cancelled."""
    counters = Counters()
    outbox = Outbox("", 1, send, counters)
    async with task_group() as tasks:
        tasks.create_task(outbox.run())
        await Watches(Feed(client, settings, outbox, counters), tasks, kinds, strict=False, versions={}).sync(
            afresh=True
        )
