"""Runs scheduling cycles off the event loop, which must go on answering probes and renewing the Lease."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from streams.pipeline.driver import EngineDriver

# Its own thread, since slow ClickHouse calls can fill the default pool.
_THREAD = ThreadPoolExecutor(1, "cycle")


async def run_cycle(driver: EngineDriver) -> None:
    """Run the driver's cycle if one is due. Nothing else may use the driver meanwhile.

    If cancelled, it still waits for the cycle to end, so that a last checkpoint finds the engine whole.
    """
    if driver.cycle_due:
        running = asyncio.get_running_loop().run_in_executor(_THREAD, driver.cycle)
        try:
            await asyncio.shield(running)
        finally:
            await running
