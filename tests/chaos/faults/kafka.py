"""Faults of the brokers and the topics."""

import asyncio
import time
from contextlib import asynccontextmanager

from tests.chaos.brokers import ON_THE_PATH_OF_A_BINDING, TOPICS
from tests.chaos.checker import LONGEST_STALL_SECONDS
from tests.chaos.faults.processes import paused, until
from tests.chaos.machines import full
from tests.chaos.truth import clock

# Were it shorter than the limit, the broker's return could end the stall.
_SECONDS_LOST = LONGEST_STALL_SECONDS + 2
_SECONDS_TO_NOTICE = 12


async def restart_all(rig, chance):
    for broker in rig.brokers:
        broker.process.kill()
    await asyncio.sleep(chance.uniform(0, 3))
    await rig.brokers.start()


async def lose_a_broker(loss, rig, chance):
    """The others are in sync, and the one that is lost leads a partition that scheduling needs."""
    topic = chance.choice(ON_THE_PATH_OF_A_BINDING)
    broker = await rig.brokers.leader_of(topic, rig.partition)
    rig.broker_lost_at = clock()
    async with loss(rig, broker.process):
        await asyncio.sleep(_SECONDS_LOST)
    await asyncio.to_thread(broker.wait_until_ready)
    return f"{broker.process.name} led {topic}"


@asynccontextmanager
async def killed(_rig, process):
    process.kill()
    yield
    process.start()


@asynccontextmanager
async def stopped(_rig, process):
    with paused(process):
        yield


def isolated(rig, process):
    return rig.network.partition(process, rig.network.servers)


def cut_off_from_its_cluster(rig, process):
    """Its clients still reach it, and it never hears that it has been replaced."""
    return rig.network.partition(process, rig.network.servers - {process.name})


@asynccontextmanager
async def out_of_space(rig, process):
    """Kafka halts at the first write that fails."""
    async with full(rig.disks[process.name]):
        await until(lambda: process.status is not None)
        yield
    process.start()


async def delete_topics(topics, rig, chance):
    """Without names, some at random. It is over when the processes have ended, and made the topics again."""
    topics = topics or chance.sample(list(TOPICS.configs()), chance.randint(1, 3))
    await rig.brokers.delete(topics)
    rig.may_end |= rig.processes
    deadline = time.monotonic() + _SECONDS_TO_NOTICE
    await until(lambda: not rig.may_end or time.monotonic() > deadline)
    await rig.brokers.wait_until_whole()
    return ", ".join(topics)
