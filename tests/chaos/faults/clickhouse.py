"""Faults of the warehouse."""

import asyncio

from tests.chaos.faults.processes import until
from tests.chaos.machines import full

# ClickHouse begins no write without 1 MiB. With none to spare, a merge that is under way can leave a broken part.
_SPARE_BYTES = 2**20 - 4096


async def refuse_writes(rig, chance):
    rig.clickhouse.read_only = True
    await _refusing(rig.clickhouse, chance)
    rig.clickhouse.read_only = False


async def fill_the_disk(rig, chance):
    async with full(rig.disks["clickhouse"], _SPARE_BYTES):
        await _refusing(rig.clickhouse, chance)


async def _refusing(server, chance):
    before = server.refusals
    await until(lambda: server.refusals > before)
    await asyncio.sleep(chance.uniform(1, 5))
