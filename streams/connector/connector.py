"""The connector: it sends a cluster's watch events to the engine, and executes the engine's decisions."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from streams.connector.barrier import BarrierWriter
from streams.connector.client.permissions import kinds_not_to_suspend
from streams.connector.client.rest import KubeClient
from streams.connector.client.retries import retrying, warn
from streams.connector.client.tasks import task_group
from streams.connector.execute.devices.sweep import release_abandoned_claims
from streams.connector.execute.executor import Executor
from streams.connector.execute.volcano_queues import create_missing_queues
from streams.connector.leader_election import LeaderElector
from streams.connector.metrics import ConnectorMetrics
from streams.connector.trail import EndOffsets, Trail
from streams.connector.watch.batcher import FrameBatcher, Send
from streams.connector.watch.identity import ClusterReplacedError, Identity, IdentityGuard, read_identity
from streams.connector.watch.reflector import PastVersion, WatchContext
from streams.connector.watch.reflectors import ReflectorSet
from streams.kube.kinds import KINDS
from streams.messages.base import Mode
from streams.messages.controls import Control, Epoch, GroupStatus, PodsStatus, QueueStatus, Relist, ResumeJob
from streams.messages.events import Event, IdleWarning, Placed, Preempted
from streams.messages.frames import Acknowledged, Synced
from streams.pipeline.transport import Resume
from streams.settings import Settings

log = logging.getLogger(__name__)
_FIRST_EPOCH_SECONDS = 3
_DRAIN_AT_EXIT_SECONDS = 5


class Connector:
    """Watches one cluster and, in bind mode, writes to it.

    `send` must return only once a frame is durable. A callable `resume` is called after the Lease is acquired.
    `check_name` gets the cluster's UID before anything is sent or written, and raises to refuse it.
    With `end_offsets` and a Lease, it notices records that Kafka has lost, and sends the recent past again.
    """

    def __init__(
        self,
        client: KubeClient,
        cluster: str,
        settings: Settings,
        mode: Mode,
        send: Send,
        resume: Resume | Callable[[], Awaitable[Resume | None]] | None = None,
        use_lease: bool = False,
        check_name: Callable[[str], Awaitable[None]] | None = None,
        end_offsets: EndOffsets | None = None,
    ) -> None:
        self._client = client
        self._cluster = cluster
        self._settings = settings
        self._mode = mode
        self._send = send
        self._resume = resume
        self._check_name = check_name
        self._end_offsets = end_offsets
        self._checked_uid = ""
        binds_for = settings.scheduling.scheduler_names if mode == "bind" else ()
        self._lease = LeaderElector(client, cluster, settings.kubernetes, binds_for) if use_lease else None
        self._metrics = ConnectorMetrics()
        self._session: LeaderSession | None = None
        self.metrics = self._metrics.registry

    async def run(self) -> None:
        """Run until cancelled. A lost Lease, a failed send or a missing permission raises."""
        if self._lease:
            await self._identify()
            await self._lease.acquire()
        serving = asyncio.create_task(self._serve())
        try:
            await asyncio.shield(serving)
        finally:
            await self._shut_down(serving)

    def handle(self, message: Event | Control) -> None:
        """Take any event or control message; those that are not for this connector are ignored."""
        if self._session is None:
            return
        if isinstance(message, Placed | Preempted):
            if message.data.cluster == self._cluster and self._session.executor:
                self._session.executor.submit(message)
        elif isinstance(message, IdleWarning):
            if message.data.cluster == self._cluster and self._session.executor:
                self._session.executor.warn(message)
        elif isinstance(message, Control) and message.cluster == self._cluster:
            self._session.control(message)

    def waiting_for(self) -> list[str]:
        """Return what keeps the connector from being ready. A standby counts as ready."""
        if self._session:
            return self._session.reflectors.waiting_for()
        return [] if self._lease and self._lease.standing_by else [f"the API server {self._client.server}"]

    def unavailable_kinds(self) -> list[str]:
        return self._session.reflectors.unavailable() if self._session else []

    async def _identify(self) -> Identity:
        identity = await read_identity(self._client)
        if self._check_name and identity.uid not in ("", self._checked_uid):
            await self._check_name(identity.uid)
            self._checked_uid = identity.uid
        return identity

    async def _serve(self) -> None:
        replaced = False
        while True:
            with suppress(ClusterReplacedError):
                await self._serve_term(may_resume=not replaced)
            log.warning("%s was rebuilt or restored; listing everything afresh", self._client.server)
            self._session, replaced = None, True

    async def _serve_term(self, may_resume: bool) -> None:
        async with task_group() as tasks:
            if self._lease:
                tasks.create_task(self._lease.keep_renewing())
            identity = await self._identify()
            guard = IdentityGuard(self._client, identity)
            tasks.create_task(guard.keep_checking())
            resume = await self._resume() if callable(self._resume) else self._resume
            await retrying()(self._client.read_clock)
            clock = self._client.clock
            trail = Trail(self._lease, self._end_offsets) if self._lease and self._end_offsets else None
            past = (
                await trail.versions_to_read_again(clock.now(), identity.version)
                if trail and may_resume
                else []
            )
            # The clock keeps terms rising even where both the Lease and the last frame are gone.
            term = max(
                clock.now(), resume.term + 1 if resume else 0, self._lease.term + 1 if self._lease else 0
            )
            if self._lease:
                await self._lease.record(term)
            self._metrics.term.set(term)
            batcher = FrameBatcher(self._cluster, term, self._send, self._metrics, clock)
            writer = BarrierWriter(self._client, self._lease, batcher)
            context = WatchContext(
                self._client, self._settings, batcher, self._metrics, guard.check, writer.note_pod
            )
            batcher.cluster_uid, batcher.start_over = (
                identity.uid,
                bool(past or (resume and resume.start_over)),
            )
            versions: Mapping[str, str] = {}
            if resume and may_resume and not past and identity.continues(resume.cluster_uid, resume.versions):
                versions = resume.versions
            self._session = session = LeaderSession(context, tasks, self._mode, writer, versions)
            tasks.create_task(batcher.run())
            if trail:
                tasks.create_task(trail.keep(batcher, session.in_step))
            try:
                await session.run(past, list_after_resuming=bool(resume and not resume.reconciled))
            finally:
                if session.executor:
                    session.executor.fence()

    async def _shut_down(self, serving: asyncio.Task[None]) -> None:
        """Finish binding the gangs that have begun. Release the Lease only if no write is still in flight."""
        session, self._session = self._session, None
        drained = session is None or session.executor is None
        try:
            if session and session.executor and not serving.done():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_DRAIN_AT_EXIT_SECONDS):
                        await session.executor.drain()
                    drained = not serving.done()
        finally:
            serving.cancel()
            await asyncio.gather(serving, return_exceptions=True)
        if self._lease and drained:
            await self._lease.release()


class LeaderSession:
    """One term as leader. It syncs with the cluster, again for each new epoch, and relists after lost frames."""

    def __init__(
        self,
        context: WatchContext,
        tasks: asyncio.TaskGroup,
        mode: Mode,
        writer: BarrierWriter,
        versions: Mapping[str, str],
    ) -> None:
        kinds = [kind for kind in KINDS.values() if mode != "observe" or not kind.scheduling_only]
        self.reflectors = ReflectorSet(context, tasks, kinds, strict=mode != "observe", versions=versions)
        self.executor = Executor(context, tasks, writer, self.reflectors) if mode == "bind" else None
        self._client = context.client
        self._settings = context.settings
        self._writer = writer
        self._batcher = context.batcher
        self._resumes = bool(versions)
        self._epoch: str | None = None
        self._granted: deque[str] = deque(maxlen=1000)
        self._has_listed = False
        """Only a list is sure to show what the last connector wrote, so each term makes one for its first epoch."""
        self._sync_wanted = asyncio.Event()
        self.in_step = asyncio.Event()

    def control(self, message: Control) -> None:
        if isinstance(message, Relist):
            log.warning("listing afresh: %s", message.cause)
            self._batcher.resumable = self._has_listed = False
            self._sync_wanted.set()
        elif self.executor is None:
            warn("a worker in bind mode waits for this connector, which is not in bind mode")
        elif isinstance(message, Epoch):
            # A late repeat of an earlier request would bring that epoch's stale decisions back into force.
            if message.epoch != self._epoch and message.epoch not in self._granted:
                self._epoch = message.epoch
                self.executor.fence()
                self._sync_wanted.set()
        elif isinstance(message, PodsStatus | GroupStatus | QueueStatus | ResumeJob):
            self.executor.report(message)

    async def run(self, past: Sequence[PastVersion], list_after_resuming: bool) -> None:
        if past:
            await self.reflectors.rewind(past)
        elif self._resumes:
            # Catching up before any list gives the pods that ended meanwhile their exact times.
            await self._sync(partial(self.reflectors.sync, relist=False))
            if not list_after_resuming:
                await self._sync_wanted.wait()
        elif self.executor:
            # Claims are best released before the first list, and that is done for the first epoch.
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_EPOCH_SECONDS):
                    await self._sync_wanted.wait()
        while True:
            if self.executor and self._epoch not in (None, self.executor.epoch):
                await self._begin_epoch(self.executor)
            self._sync_wanted.clear()
            await self._sync(self._show_all_writes)
            await self._sync_wanted.wait()

    async def _begin_epoch(self, executor: Executor) -> None:
        await executor.drain()
        if self._writer.may_have_left_claims:
            self._writer.may_have_left_claims = False
            if not await release_abandoned_claims(self._client, self._writer, self._settings):
                self._writer.may_have_left_claims = True
        assert self._epoch is not None
        executor.accept_epoch(self._epoch)
        self._granted.append(self._epoch)
        self._batcher.add(Acknowledged(self._epoch))

    async def _show_all_writes(self) -> None:
        if not (self._has_listed and await self._writer.barrier()):
            self._has_listed = True
            self._writer.forget_versions()
            await self.reflectors.sync(relist=True)

    async def _sync(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        may_not_suspend: list[str] = []
        if self.executor:
            await create_missing_queues(self._client, self._writer)
            may_not_suspend = await retrying()(kinds_not_to_suspend, self._client)
        await catch_up()
        if not self._sync_wanted.is_set():
            self._batcher.resumable = True
            self._batcher.add(Synced(self._epoch, may_not_suspend))
            self._batcher.hurry()
            self.in_step.set()
            log.info("in step with %s", self._client.server)
