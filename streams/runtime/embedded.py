"""The live pipeline without Kafka: frames go straight to the engine, and rows wait on disk."""

import asyncio
import logging
from collections.abc import Callable

from streams.connector import Resume
from streams.errors import SlotstreamError
from streams.messages.base import Mode
from streams.messages.controls import Control
from streams.messages.events import Event
from streams.messages.frames import Frame
from streams.pipeline.driver import SAVE_SECONDS, EngineDriver, report_dead_letters
from streams.pipeline.metrics import OUTBOX_BATCHES
from streams.pipeline.retry import Retrier
from streams.pipeline.sqlite_store import SqliteStore
from streams.pipeline.warehouse_calls import store_with_retry
from streams.settings import Settings
from streams.warehouse import Warehouse

log = logging.getLogger(__name__)
_LAST_DRAIN_SECONDS = 10


class EmbeddedTransport:
    """To a connector, it is what a Link is with Kafka."""

    def __init__(self, cluster: str, settings: Settings, mode: Mode, state: SqliteStore) -> None:
        self._state = state
        self._driver = EngineDriver(cluster, settings, mode, state.facts())
        self._events: list[Event] = []
        self._inbox: asyncio.Queue[Event | Control] = asyncio.Queue()
        self._saved = asyncio.Event()
        self._sound = True

    async def resume(self) -> Resume | None:
        cursor = self._driver.engine.cursor
        versions = dict(cursor.versions) if cursor.live else {}
        return Resume(cursor.term, cursor.sequence, versions) if cursor.term else None

    async def send(self, frame: Frame) -> None:
        """Frames need not be durable: after a crash the connector resumes from the last checkpoint."""
        try:
            self._driver.apply(frame)
            events, controls = self._driver.decide()
        except BaseException:
            self._sound = False
            raise
        self._events += events
        for message in (*controls, *events):
            self._inbox.put_nowait(message)

    async def receive(self, handle: Callable[[Event | Control], None]) -> None:
        while True:
            handle(await self._inbox.get())

    async def keep_saving(self) -> None:
        """Until cancelled, and once more then."""
        try:
            while True:
                await asyncio.sleep(SAVE_SECONDS)
                self._save()
        except asyncio.CancelledError:
            self._save()
            raise

    async def keep_storing(self, warehouse: Warehouse, patience: Retrier) -> None:
        """Until cancelled, and then for a few seconds more if rows are waiting."""
        try:
            while True:
                self._saved.clear()
                await self._drain(warehouse, patience)
                await self._saved.wait()
        except asyncio.CancelledError:
            try:
                await asyncio.wait_for(self._drain(warehouse, Retrier(0)), _LAST_DRAIN_SECONDS)
            except (TimeoutError, SlotstreamError):
                log.warning("Rows are left on disk for ClickHouse; the next run stores them")
            raise

    def _save(self) -> None:
        if not self._sound:
            return  # An engine that raised may be half-changed.
        unsaved = self._driver.take_unsaved()
        events, self._events = self._events, []
        report_dead_letters(unsaved.dead_letters)
        self._state.save(unsaved.objects, [*unsaved.dead_letters, *unsaved.records], events)
        OUTBOX_BATCHES.set(self._state.count_waiting())
        self._saved.set()

    async def _drain(self, warehouse: Warehouse, patience: Retrier) -> None:
        while waiting := self._state.waiting():
            await store_with_retry(warehouse, patience, waiting.records, waiting.events)
            self._state.mark_stored(waiting)
            OUTBOX_BATCHES.set(self._state.count_waiting())
