"""Turns `preempted` events into calls to the Eviction API, which upholds disruption budgets, or suspensions."""

import asyncio

from streams.connector.client.rest import api_path
from streams.connector.execute.status_writer import StatusWriter
from streams.connector.execute.suspender import Suspender
from streams.connector.execute.writer import FencedWriter, abridged
from streams.connector.watch.reflector import WatchContext
from streams.messages.events import Placement, Preempted
from streams.messages.frames import EvictResult, Refusal

# Evictions under one disruption budget contend for it, so more at once would only conflict.
_CONCURRENT_EVICTIONS = 8


class Evictor:
    def __init__(
        self, context: WatchContext, writer: FencedWriter, status_writer: StatusWriter, suspender: Suspender
    ) -> None:
        self._suspender = suspender
        self._batcher = context.batcher
        self._evictions = context.metrics.evictions
        self._writer = writer
        self._status_writer = status_writer
        self._slots = asyncio.Semaphore(_CONCURRENT_EVICTIONS)

    async def execute(self, event: Preempted) -> None:
        namespace, victims = event.subject.partition("/")[0], event.data.victims
        # A dry run comes first: evicting half a gang ruins it, and frees too little for the preemptor.
        # It is also what upholds disruption budgets against a suspension.
        suspend = event.data.suspend
        refused = (
            await self._evict_all(namespace, victims, dry_run=True) if suspend or len(victims) > 1 else {}
        )
        if refused:
            spared = "not tried: another victim cannot be evicted"
            refused |= {victim.uid: spared for victim in victims if victim.uid not in refused}
        elif suspend:
            if refusal := await self._suspender.suspend(namespace, suspend, event.data):
                refused = {victim.uid: refusal for victim in victims}
        else:
            refused = await self._evict_all(namespace, victims, dry_run=False)
        for victim in victims:
            self._evictions.labels("refused" if victim.uid in refused else "evicted").inc()
            if victim.uid not in refused:
                self._status_writer.preempted(namespace, victim, event.data)
        if refused:
            self._batcher.add(EvictResult(event.id, abridged([Refusal(*each) for each in refused.items()])))

    async def _evict_all(self, namespace: str, victims: list[Placement], dry_run: bool) -> dict[str, str]:
        """Evict the victims, and return the server's refusals by pod UID."""
        answers = await asyncio.gather(*(self._evict(namespace, victim, dry_run) for victim in victims))
        return {victim.uid: answer for victim, answer in zip(victims, answers, strict=True) if answer}

    async def _evict(self, namespace: str, victim: Placement, dry_run: bool) -> str | None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": victim.pod},
            "deleteOptions": {"preconditions": {"uid": victim.uid}, "dryRun": ["All"] if dry_run else []},
        }

        async def attempt() -> None:
            async with self._slots:
                await self._writer.write(
                    "POST", api_path("v1", "pods", namespace, victim.pod, "eviction"), eviction
                )

        async def is_leaving() -> bool:
            pod = await self._writer.read(api_path("v1", "pods", namespace, victim.pod), victim.uid)
            return pod is None or "deletionTimestamp" in pod["metadata"]

        return await self._writer.write_until_certain(attempt, is_leaving)
