"""Executes each decision of the current epoch once, and drains them before another epoch begins."""

import asyncio
from collections import OrderedDict
from functools import partial

from streams.connector.execute.binder import Binder
from streams.connector.execute.devices.claims import CLAIMS, ClaimWriter
from streams.connector.execute.evictor import Evictor
from streams.connector.execute.status_writer import StatusWriter
from streams.connector.execute.suspender import Suspender
from streams.connector.execute.writer import FencedWriter
from streams.connector.watch.reflector import WatchContext
from streams.connector.watch.reflectors import ReflectorSet
from streams.messages.controls import GroupStatus, PodsStatus, QueueStatus, ResumeJob
from streams.messages.events import IdleWarning, Placed, Preempted

_REMEMBERED_DECISIONS = 100_000


class Executor:
    def __init__(
        self, context: WatchContext, tasks: asyncio.TaskGroup, writer: FencedWriter, reflectors: ReflectorSet
    ) -> None:
        self.epoch: str | None = None
        """The epoch whose decisions are executed; None while fenced."""
        self._tasks = tasks
        suspender = Suspender(writer, reflectors)
        self._status_writer = StatusWriter(context, writer, reflectors, suspender)
        claims = ClaimWriter(
            writer,
            context.client.clock,
            context.settings.kubernetes.concurrent_binds,
            partial(_claims_api, reflectors),
        )
        self._binder = Binder(context, writer, self._status_writer, claims)
        self._evictor = Evictor(context, writer, self._status_writer, suspender)
        self._seen = OrderedDict[str, None]()
        self._in_flight: set[asyncio.Task[None]] = set()
        self._abandoned = asyncio.Event()
        self._status_writer.start(tasks)

    def submit(self, event: Placed | Preempted) -> None:
        """Start to execute a decision, unless it is a repeat or belongs to another epoch."""
        # Delivery is at least once, and the capacity for a failed decision may since have gone to another job.
        if event.data.epoch != self.epoch or event.data.mode != "bind" or event.id in self._seen:
            return
        self._seen[event.id] = None
        if len(self._seen) > _REMEMBERED_DECISIONS:
            self._seen.popitem(last=False)
        if isinstance(event, Placed):
            task = self._tasks.create_task(self._binder.execute(event, self._abandoned))
        else:
            task = self._tasks.create_task(self._evictor.execute(event))
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)

    def report(self, wanted: PodsStatus | GroupStatus | QueueStatus | ResumeJob) -> None:
        if wanted.epoch == self.epoch:
            self._status_writer.report(wanted)

    def warn(self, event: IdleWarning) -> None:
        if event.data.epoch == self.epoch and event.data.mode == "bind":
            self._status_writer.idle(event.subject.partition("/")[0], event.data)

    def fence(self) -> None:
        """Take no more decisions, and give up the gangs whose binding has not begun."""
        self.epoch = None
        self._abandoned.set()

    async def drain(self) -> None:
        """Fence, then wait until the outcome of every write is known and reported."""
        self.fence()
        if self._in_flight:
            await asyncio.wait(self._in_flight)

    def accept_epoch(self, epoch: str) -> None:
        """Take decisions of this epoch from now on."""
        self.epoch = epoch
        self._seen.clear()
        self._abandoned = asyncio.Event()


def _claims_api(reflectors: ReflectorSet) -> str:
    served = reflectors.served(CLAIMS.name)
    return served.api_version if served else f"{CLAIMS.group}/{CLAIMS.versions[0]}"
