"""The live pipeline without Kafka: frames go straight to the engine, and rows wait on disk."""

import asyncio
import logging
from collections.abc import Callable

from streams.errors import SlotstreamError
from streams.messages.base import Mode
from streams.messages.controls import Control
from streams.messages.events import Event
from streams.messages.frames import Frame
from streams.messages.records import DeadLetter, Record
from streams.notifications.stored_feed import StoredFeed
from streams.pipeline.cycles import apply_frame, run_cycle
from streams.pipeline.driver import CHECKPOINT_SECONDS, EngineDriver, report_dead_letters
from streams.pipeline.live_settings import LiveSettings
from streams.pipeline.metrics import OUTBOX_BATCHES
from streams.pipeline.retry import Retrier
from streams.pipeline.sqlite_store import DiskFullError, SqliteStore
from streams.pipeline.transport import Resume
from streams.pipeline.warehouse_calls import store_with_retry
from streams.warehouse import Warehouse

log = logging.getLogger(__name__)
_LAST_DRAIN_SECONDS = 10
_MAX_UNSAVED_ROWS = 500_000


class EmbeddedTransport:
    """The Transport without Kafka. It runs the engine itself, and checkpoints to SQLite."""

    def __init__(self, cluster: str, live: LiveSettings, mode: Mode, store: SqliteStore) -> None:
        self._store = store
        self._live = live
        self.feed = StoredFeed(store)
        self._driver = EngineDriver(cluster, live.current, mode, store.objects())
        self._events: list[Event] = []
        self._records: list[Record | DeadLetter] = []
        self._objects: dict[str, bytes | None] = {}
        """These three are what has yet to be saved."""
        self.warnings: list[str] = []
        self._inbox: asyncio.Queue[Event | Control] = asyncio.Queue()
        self._checkpointed = asyncio.Event()
        self._engine_intact = True
        self._engine_in_use = asyncio.Lock()
        self._stored_mark = 0 if store.outbox_size() else self._driver.engine.cursor.healthy

    async def resume(self) -> Resume | None:
        cursor = self._driver.engine.cursor
        versions = dict(cursor.versions) if cursor.live else {}
        if not cursor.term:
            return None
        uid = self._driver.engine.cluster_uid
        return Resume(
            cursor.term,
            cursor.sequence,
            versions,
            uid,
            cursor.time,
            self._stored_mark,
            reconciled=bool(cursor.cluster_uid),
        )

    async def send(self, frame: Frame) -> None:
        """Apply a frame and schedule. The frame is not stored: after a crash, watches resume from the checkpoint."""
        async with self._engine_in_use:
            try:
                if proposal := self._driver.proposer.next_frame(self._live):
                    await apply_frame(self._driver, proposal)
                self._driver.apply(frame)
                await run_cycle(self._driver)
            except Exception:
                self._engine_intact = False
                raise
            self._pass_on_decisions()

    def _pass_on_decisions(self) -> None:
        events, controls = self._driver.decide()
        self._events += events
        for message in (*controls, *events):
            self._inbox.put_nowait(message)

    async def receive(self, handle: Callable[[Event | Control], None]) -> None:
        while True:
            handle(await self._inbox.get())

    async def checkpoint_periodically(self) -> None:
        """Checkpoint every second, and a last time when cancelled."""
        try:
            while True:
                await asyncio.sleep(CHECKPOINT_SECONDS)
                await self._checkpoint()
        except asyncio.CancelledError:
            await self._checkpoint()
            raise

    async def drain_outbox(self, warehouse: Warehouse, retrier: Retrier) -> None:
        """Move rows from the outbox to the warehouse. When cancelled, go on for a few seconds if rows are left."""
        try:
            while True:
                self._checkpointed.clear()
                await self._drain(warehouse, retrier)
                await self._checkpointed.wait()
        except asyncio.CancelledError:
            try:
                await asyncio.wait_for(self._drain(warehouse, Retrier(0)), _LAST_DRAIN_SECONDS)
            except (TimeoutError, SlotstreamError):
                log.warning("Rows are left on disk for ClickHouse; the next run stores them")
            raise

    async def _checkpoint(self) -> None:
        async with self._engine_in_use:
            if not self._engine_intact:
                return  # An engine that raised may be half-changed.
            self._pass_on_decisions()  # A `send` that was cancelled has left its own.
            pending = self._driver.take_checkpoint()
        report_dead_letters(pending.dead_letters)
        self._objects.update(pending.objects)
        self._records += [*pending.dead_letters, *pending.records]
        try:
            self._store.save(
                list(self._objects.items()), self._records, self._events, self.feed.addressed(self._events)
            )
        except DiskFullError as error:
            if len(self._records) + len(self._events) > _MAX_UNSAVED_ROWS:
                raise
            if not self.warnings:
                self.warnings = [f"{error}; scheduling goes on, and rows wait in memory until there is room"]
                log.error("%s", self.warnings[0])
            return
        self._objects, self._records, self._events, self.warnings = {}, [], [], []
        OUTBOX_BATCHES.set(self._store.outbox_size())
        self._checkpointed.set()

    async def _drain(self, warehouse: Warehouse, retrier: Retrier) -> None:
        while waiting := self._store.read_outbox():
            await store_with_retry(warehouse, retrier, waiting.records, waiting.events)
            try:
                self._store.mark_stored(waiting)
            except DiskFullError:
                return  # They are stored again after the next checkpoint, which changes nothing.
            OUTBOX_BATCHES.set(self._store.outbox_size())
