"""The connector: a cluster's events out, the engine's decisions in."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from streams.connector.client.clock import now
from streams.connector.client.rest import KubeClient
from streams.connector.client.retries import warn
from streams.connector.client.tasks import task_group
from streams.connector.execute.executor import Executor
from streams.connector.execute.writer import FencedWriter
from streams.connector.leader_election import LeaderElector
from streams.connector.metrics import ConnectorMetrics
from streams.connector.watch.batcher import FrameBatcher, Send
from streams.connector.watch.reflector import WatchContext
from streams.connector.watch.reflectors import ReflectorSet
from streams.kube.kinds import KINDS
from streams.messages.base import Mode
from streams.messages.controls import Control, Epoch, GroupStatus, PodsStatus, QueueStatus, Relist
from streams.messages.events import Event, Placed, Preempted
from streams.messages.frames import Acknowledged, Synced
from streams.settings import Settings

log = logging.getLogger(__name__)
_FIRST_EPOCH_SECONDS = 3
_SETTLE_AT_EXIT_SECONDS = 5


class Resume(NamedTuple):
    """Taken from the last durable frame."""

    term: int
    sequence: int
    versions: Mapping[str, str]


class Connector:
    """`send` returns once a frame is durable. A callable `resume` is asked after the Lease is won."""

    def __init__(
        self,
        client: KubeClient,
        cluster: str,
        settings: Settings,
        mode: Mode,
        send: Send,
        resume: Resume | Callable[[], Awaitable[Resume | None]] | None = None,
        use_lease: bool = False,
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._settings = settings
        self._mode = mode
        self._send = send
        self._resume = resume
        binds_for = settings.scheduling.scheduler_names if mode == "bind" else ()
        self._lease = LeaderElector(client, cluster, settings.kubernetes, binds_for) if use_lease else None
        self._counters = ConnectorMetrics()
        self._term: LeaderSession | None = None
        self.metrics = self._counters.registry

    async def run(self) -> None:
        """Run until cancelled. A lost Lease, a failed send or a missing permission raises."""
        if self._lease:
            await self._lease.acquire()
        serving = asyncio.create_task(self._serve())
        try:
            await asyncio.shield(serving)
        finally:
            await self._wind_down(serving)

    def handle(self, message: Event | Control) -> None:
        """Take any event or control message; those that are not for this connector are ignored."""
        if self._term is None:
            return
        if isinstance(message, Placed | Preempted):
            if message.data.cluster == self._cluster and self._term.actor:
                self._term.actor.decide(message)
        elif isinstance(message, Control) and message.cluster == self._cluster:
            self._term.control(message)

    def waiting_for(self) -> list[str]:
        """What keeps it from being ready. Standing by behind another connector is ready."""
        if self._term:
            return self._term.watches.waiting_for()
        return [] if self._lease and self._lease.standing_by else [f"the API server {self._client.server}"]

    async def _serve(self) -> None:
        async with task_group() as tasks:
            if self._lease:
                tasks.create_task(self._lease.keep())
            resume = await self._resume() if callable(self._resume) else self._resume
            # The clock keeps terms rising even where both the Lease and the last frame are gone.
            number = max(now(), resume.term + 1 if resume else 0, self._lease.term + 1 if self._lease else 0)
            if self._lease:
                await self._lease.record(number)
            self._counters.term.set(number)
            outbox = FrameBatcher(self._cluster, number, self._send, self._counters)
            feed = WatchContext(self._client, self._settings, outbox, self._counters)
            versions = resume.versions if resume else {}
            self._term = term = LeaderSession(
                feed, tasks, self._mode, FencedWriter(self._client, self._lease), versions
            )
            tasks.create_task(outbox.run())
            try:
                await term.run()
            finally:
                if term.actor:
                    term.actor.disobey()

    async def _wind_down(self, serving: asyncio.Task[None]) -> None:
        """Finish the gangs that have begun. Hand the Lease over only if no write can still land."""
        term, self._term = self._term, None
        settled = term is None or term.actor is None
        try:
            if term and term.actor and not serving.done():
                with suppress(TimeoutError):
                    await asyncio.wait_for(term.actor.settle(), _SETTLE_AT_EXIT_SECONDS)
                    settled = not serving.done()
        finally:
            serving.cancel()
            await asyncio.gather(serving, return_exceptions=True)
        if self._lease and settled:
            await self._lease.release()


class LeaderSession:
    """One spell as the cluster's connector: it syncs, and syncs again for each new epoch or lost frame."""

    def __init__(
        self,
        feed: WatchContext,
        tasks: asyncio.TaskGroup,
        mode: Mode,
        writer: FencedWriter,
        versions: Mapping[str, str],
    ) -> None:
        kinds = [kind for kind in KINDS.values() if mode != "observe" or not kind.scheduling_only]
        self.watches = ReflectorSet(feed, tasks, kinds, strict=mode != "observe", versions=versions)
        self.actor = Executor(feed, tasks, writer, self.watches) if mode == "bind" else None
        self._server = feed.client.server
        self._outbox = feed.outbox
        self._resumes = bool(versions)
        self._epoch: str | None = None
        self._list_wanted = asyncio.Event()

    def control(self, message: Control) -> None:
        if isinstance(message, Relist):
            log.warning("listing afresh: %s", message.cause)
            self._outbox.resumable = False
            self._list_wanted.set()
        elif self.actor is None:
            warn("a worker in bind mode waits for this connector, which is not in bind mode")
        elif isinstance(message, Epoch) and message.epoch != self._epoch:
            self._epoch = message.epoch
            self.actor.disobey()
            self._list_wanted.set()
        elif isinstance(message, PodsStatus | GroupStatus | QueueStatus):
            self.actor.report(message)

    async def run(self) -> None:
        if self._resumes:
            # Catching up before any list gives the pods that ended meanwhile their exact times.
            await self._sync(afresh=False)
            await self._list_wanted.wait()
        elif self.actor:
            # A list made before the epoch is acknowledged would have to be made again.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._list_wanted.wait(), _FIRST_EPOCH_SECONDS)
        while True:
            if self.actor and self._epoch not in (None, self.actor.epoch):
                await self.actor.settle()
                assert self._epoch is not None
                self.actor.obey(self._epoch)
                self._outbox.add(Acknowledged(self._epoch))
            self._list_wanted.clear()
            await self._sync(afresh=True)
            await self._list_wanted.wait()

    async def _sync(self, afresh: bool) -> None:
        await self.watches.sync(afresh)
        if not self._list_wanted.is_set():
            self._outbox.resumable = True
            self._outbox.add(Synced(self._epoch))
            log.info("in step with %s", self._server)
