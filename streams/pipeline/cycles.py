"""Runs the engine's long steps off the event loop, which must go on answering probes and renewing the Lease."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from streams.messages.frames import Configure, Frame
from streams.pipeline.driver import EngineDriver
from streams.pipeline.gc_tuning import collect_engines, long_lived

# Its own thread, since slow ClickHouse calls can fill the default pool.
_THREAD = ThreadPoolExecutor(1, "cycle")


async def apply_frame(driver: EngineDriver, frame: Frame) -> None:
    """Apply a frame. Nothing else may use the driver meanwhile."""
    if frame.term or not any(isinstance(event, Configure) for event in frame.events):
        driver.apply(frame)
        return
    # A new policy has the engine built anew, which takes seconds on a large cluster.
    before = driver.engine.policy.settings
    with long_lived():
        await _off_the_loop(partial(driver.apply, frame))
        if driver.engine.policy.settings is not before:
            collect_engines()


async def run_cycle(driver: EngineDriver) -> None:
    """Run the driver's cycle if one is due. Nothing else may use the driver meanwhile."""
    if driver.cycle_due:
        await _off_the_loop(driver.cycle)


async def _off_the_loop(work: Callable[[], None]) -> None:
    """If cancelled, it still waits for the work to end, so that a last checkpoint finds the engine whole."""
    running = asyncio.get_running_loop().run_in_executor(_THREAD, work)
    try:
        await asyncio.shield(running)
    finally:
        await running
