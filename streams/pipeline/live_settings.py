"""The settings of a process, which a changed configuration file replaces while it runs."""

import asyncio
import time
from contextlib import suppress

from streams.settings import Settings
from streams.settings.differences import as_written


class LiveSettings:
    def __init__(self, settings: Settings, source: str = "", *, has_policy: bool = True) -> None:
        """`has_policy` is False for a file without a `scheduling` section, which must not replace a policy."""
        self.source = source
        self.warnings: dict[str, str] = {}
        """By cluster, why it does not have this policy."""
        self._changed = asyncio.Event()
        self.policy = as_written(settings.scheduling)
        self.policy_read_at = time.time_ns() // 10**6
        self.current, self.has_policy = settings, has_policy

    def replace(self, settings: Settings, *, has_policy: bool = True) -> None:
        # Saving the file again is how one insists on a policy, even if that is as it was.
        self.policy, self.policy_read_at = as_written(settings.scheduling), time.time_ns() // 10**6
        self.current, self.has_policy = settings, has_policy
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    async def wait_for_change(self, seen: Settings, seconds: float | None = None) -> None:
        """Return once the settings are no longer those `seen`, or after that long."""
        if self.current is seen:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._changed.wait()
