"""Faults of slotstream's own processes, their clocks and their connections."""

import asyncio
import os
import signal
from contextlib import contextmanager

from tests.chaos.machines import skew_of

_HOUR = 3600
# Beyond an hour ahead Kafka refuses a record's own time, and beyond three days behind it has expired.
_SKEWS = (7, 300, 2 * _HOUR, 100 * _HOUR)


async def kill(role, rig, chance):
    await kill_for(rig, await rig.at_work(role), chance.uniform(0, 3))


async def pause(role, rig, chance):
    await pause_for(rig, await rig.at_work(role), chance.uniform(1, 8))


async def partition(role, servers, rig, chance):
    """`servers` picks names from the rig."""
    async with rig.network.partition(await rig.at_work(role), servers(rig)):
        await asyncio.sleep(rig.session_seconds + chance.uniform(1, 8))


async def skew_the_clock(role, rig, chance):
    """It stays wrong through the faults that follow and the restarts that they cause, until it steps again."""
    process, seconds = await rig.at_work(role), chance.choice(_SKEWS) * chance.choice((-1, 1))
    rig.clocks[process].set(seconds)
    while (shown := await skew_of(process)) is None or abs(shown - seconds) > 2:
        await asyncio.sleep(0.2)
    return f"{process.name} is {seconds:+} s off"


async def kill_for(rig, process, seconds):
    with rig.in_hand(process):
        process.kill()
        await asyncio.sleep(seconds)
        rig.start(process)


async def pause_for(rig, process, extra_seconds):
    with rig.in_hand(process), paused(process):
        await asyncio.sleep(rig.session_seconds + extra_seconds)


@contextmanager
def paused(process):
    os.kill(process.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(process.pid, signal.SIGCONT)


async def until(probe):
    while not probe():
        await asyncio.sleep(0.02)
