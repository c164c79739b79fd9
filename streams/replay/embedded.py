"""Replays steps through the engine into a warehouse, all in this process."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from streams.errors import InvalidInputError
from streams.messages.events import Event
from streams.messages.records import DeadLetter, Record
from streams.pipeline.driver import EngineDriver
from streams.pipeline.sqlite_store import SqliteStore
from streams.replay.frames import FrameBuilder, ReplayMode, Step
from streams.settings import Settings
from streams.warehouse import Warehouse
from streams.warehouse.queries.clusters import live_clusters

_ROWS_PER_INSERT = 50_000


class LiveClusterError(InvalidInputError):
    def __init__(self, cluster: str) -> None:
        super().__init__(
            f"cluster {cluster} is live, and a replay would corrupt it: choose another --cluster"
        )


def _raise(dead_letter: DeadLetter) -> None:
    raise InvalidInputError(f"{dead_letter.place}: {dead_letter.cause}")


class EmbeddedReplay:
    """A context manager that plays steps. Everything is stored once its block ends without an error."""

    def __init__(
        self,
        cluster: str,
        settings: Settings,
        warehouse: Warehouse,
        mode: ReplayMode = "observe",
        data_folder: Path | None = None,
        on_event: Callable[[Event], None] | None = None,
        on_dead_letter: Callable[[DeadLetter], None] = _raise,
    ) -> None:
        """With a `data_folder` the engine's state is kept there, so that a later replay can continue."""
        self._warehouse = warehouse
        self._on_event = on_event
        self._on_dead_letter = on_dead_letter
        self._records: list[Record | DeadLetter] = []
        self._events: list[Event] = []
        with ExitStack() as held:
            self._state_store = held.enter_context(SqliteStore(data_folder, cluster)) if data_folder else None
            self._driver = EngineDriver(
                cluster, settings, mode, self._state_store.objects() if self._state_store else ()
            )
            if self._driver.engine.cursor.live or cluster in live_clusters(warehouse):
                raise LiveClusterError(cluster)
            self._held = held.pop_all()
        self._builder = FrameBuilder(cluster, self._driver.engine.cursor.term + 1, mode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._held:
            if error is None:
                self._store()
                # Committed last, so that a failed replay leaves the old state and can be run again.
                if self._state_store:
                    self._state_store.commit()

    def play(self, steps: Iterable[Step]) -> None:
        """Apply the steps, and pass the events and dead letters that they cause to the callbacks."""
        for frame in self._builder.frames(steps):
            self._driver.apply(frame)
            events, _ = self._driver.decide()
            pending = self._driver.take_checkpoint()
            dead_letters = [
                self._builder.locate(dead_letter) or dead_letter for dead_letter in pending.dead_letters
            ]
            for dead_letter in dead_letters:
                self._on_dead_letter(dead_letter)
            if self._on_event:
                for event in events:
                    self._on_event(event)
            self._events += events
            self._records += (*dead_letters, *pending.records)
            if self._state_store:
                self._state_store.stage(pending.objects)
            if len(self._records) + len(self._events) >= _ROWS_PER_INSERT:
                self._store()

    def _store(self) -> None:
        for dead_letter in self._warehouse.store(self._records, self._events):
            self._on_dead_letter(dead_letter)
        self._records, self._events = [], []
