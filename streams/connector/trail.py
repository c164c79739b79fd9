"""What a connector notes in its Lease, so that the recent past can be read again if Kafka loses a topic.

The API server keeps the last minute or more of changes. A connector that finds records gone has the engine start
over from an earlier resourceVersion, and the ledger gets the same rows again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from streams.connector.leader_election import LeaderElector
from streams.connector.watch.batcher import FrameBatcher
from streams.connector.watch.reflector import PastVersion
from streams.timestamps import MINUTE

log = logging.getLogger(__name__)
_NOTE_SECONDS = 5
# That is 30 s, for a sink that lags. With the restart, it stays within the 75 s that a watch can always go back.
_VERSIONS_KEPT = 7
# Each costs a list, if no watch can start from the one before.
_EVERY_NTH_IS_TRIED = 3
_STEPS_TO_THE_PRESENT = 3
_ETCD_KEEPS = 10 * MINUTE

EndOffsets = Callable[[], Awaitable[dict[str, int]]]
"""Returns the end of each partition that the bill depends on, by name."""


class _Notes(msgspec.Struct):
    ends: dict[str, int] = {}
    versions: list[PastVersion] = []
    rewinding: bool = False
    """Set until the past has been sent again. The new topics may outgrow `ends` before that."""


class Trail:
    def __init__(self, lease: LeaderElector, end_offsets: EndOffsets) -> None:
        self._lease = lease
        self._end_offsets = end_offsets
        self._notes = _Notes()
        with suppress(msgspec.DecodeError):
            self._notes = msgspec.json.decode(lease.trail, type=_Notes)

    async def versions_to_read_again(self, now: int, present: int) -> list[PastVersion]:
        """Return them oldest first, or none if nothing was lost. Renew the Lease before using them."""
        notes, ends = self._notes, await self._end_offsets()
        if notes.versions and any(end < notes.ends.get(name, 0) for name, end in ends.items()):
            notes.rewinding = True
            self._save()
        if not notes.rewinding:
            return []
        tried = {*notes.versions[:1], *notes.versions[::-_EVERY_NTH_IS_TRIED]}
        if past := [each for each in notes.versions if each in tried and each.time > now - _ETCD_KEEPS]:
            log.warning("Kafka has lost records, so the cluster's last changes are read again")
            # Pods were still being bound after the last note, and may have ended by now.
            last, steps = int(past[-1].version), _STEPS_TO_THE_PRESENT
            between = {last + (present - last) * step // steps for step in range(1, steps)}
            past += [PastVersion(str(each), past[-1].time) for each in sorted(between) if each > last]
        return past

    async def keep(self, batcher: FrameBatcher, in_step: asyncio.Event) -> None:
        """Run until cancelled. A version is noted only while all topics grow, so that an outage ages none out."""
        await in_step.wait()
        notes = self._notes
        while True:
            version = PastVersion(batcher.versions.get("Pod", ""), batcher.healthy)
            await batcher.wait_until_sent()
            ends = await self._end_offsets()
            have_grown = all(end > notes.ends.get(name, -1) for name, end in ends.items())
            if version.version.isdecimal() and (have_grown or notes.rewinding):
                notes.ends, notes.rewinding = ends, False
                notes.versions = [*notes.versions, version][-_VERSIONS_KEPT:]
                self._save()
            await asyncio.sleep(_NOTE_SECONDS)

    def _save(self) -> None:
        self._lease.trail = msgspec.json.encode(self._notes).decode()
