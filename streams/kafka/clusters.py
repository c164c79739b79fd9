"""What the topics know of whole clusters."""

import asyncio
import time
from typing import cast

from aiokafka import TopicPartition

from streams.engine import read_cursor
from streams.kafka.client import KafkaClient
from streams.kafka.objects import ObjectsChangelog
from streams.kafka.topics import MODE_HEADER
from streams.kafka.transport import KafkaTransport, recent_positions
from streams.messages.base import Mode
from streams.messages.frames import Frame

# A connector sends a frame at least once a second.
_SILENCE_SECONDS = 3
_FRAMES_SEARCHED = (16, 4096)


async def names_watched_as(kafka: KafkaClient, uid: str) -> list[str]:
    """Return the names under which connectors have sent the cluster with this UID. It reads all stored state."""
    uids: dict[str, str] = {}
    for index in range(kafka.partition_count(kafka.topics.frames)):
        objects = ObjectsChangelog(kafka, TopicPartition(kafka.topics.objects, index))
        await objects.load()
        for name in objects.clusters():
            cursor = read_cursor(name, await objects.take(name))
            uids[name] = cursor.cluster_uid if cursor.live else ""
        for name, last in (await recent_positions(kafka, TopicPartition(kafka.topics.frames, index))).items():
            uids[name] = "" if last.replay else last.cluster_uid or uids.get(name, "")
    return sorted(name for name in uids if uids[name] == uid)


async def last_checkpoint(kafka: KafkaClient, cluster: str) -> dict[str, bytes]:
    """Return a cluster's objects as of its last complete checkpoint."""
    objects, rows = ObjectsChangelog(kafka, kafka.partition_of(kafka.topics.objects, cluster)), {}
    async for _, writes in objects.checkpoints():
        for key, value in writes.items():
            if value is not None and key.startswith(f"{cluster}/"):
                rows[key] = value
            else:
                rows.pop(key, None)
    return rows


async def present_mode(kafka: KafkaClient, cluster: str) -> Mode | None:
    """Return the mode of the cluster's latest frame, or None if it has sent none lately."""
    source, mode = kafka.partition_of(kafka.topics.frames, cluster), None
    end = await kafka.end_offset(source)
    for count in _FRAMES_SEARCHED:
        async for records in kafka.read(source, max(end - count, 0), end):
            for record in (each for each in records if each.key == cluster.encode()):
                mode = dict(record.headers).get(MODE_HEADER, mode)
        if mode:
            return cast(Mode, mode.decode())
    return None


async def is_sending(kafka: KafkaClient, cluster: str) -> bool:
    """Whether a connector or a replay is sending frames for the cluster."""
    transport = KafkaTransport(kafka, cluster, "observe")
    before = await transport.last_position()
    if before is None:
        return False
    await asyncio.sleep(_SILENCE_SECONDS)
    after = await transport.last_position() or before
    return (after.term, after.sequence) > (before.term, before.sequence)


async def release_name(kafka: KafkaClient, cluster: str) -> None:
    """Have the workers drop a cluster's state, so that its name no longer stands for a watched cluster."""
    transport = KafkaTransport(kafka, cluster, "observe")
    if last := await transport.last_position():
        term = max(last.term + 1, time.time_ns() // 1_000_000)
        await transport.send(
            Frame(cluster=cluster, term=term, sequence=1, time=0, replay="observe", start_over=True)
        )
