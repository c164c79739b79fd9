"""Writes the statuses of pods, PodGroups and Queues, Events and resumptions. Bindings take precedence."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from streams.connector.client.clock import timestamp
from streams.connector.client.rest import ApiError, api_path
from streams.connector.client.retries import is_transient, warn
from streams.connector.execute.statuses import Fields, group_status, pod_status, queue_status
from streams.connector.execute.suspender import Suspender
from streams.connector.execute.volcano_queues import VOLCANO_QUEUE, without_our_claim_on_state
from streams.connector.execute.writer import FencedWriter
from streams.connector.watch.reflector import WatchContext
from streams.connector.watch.reflectors import ReflectorSet
from streams.errors import UnreachableError
from streams.kube.kinds import KINDS
from streams.messages.controls import GroupStatus, PodsStatus, QueueStatus, ResumeJob, WaitingPod
from streams.messages.events import Eviction, Idleness, Placement

Report = Callable[[], Awaitable[object]]

WORKERS = 4
# By urgency: operators create no pods until their job is resumed and its PodGroup admitted.
_CAPACITY = {"Job": 100_000, "PodGroup": 100_000, "Queue": 10_000, "Pod": 200_000, "Event": 20_000}
_MAX_DEFERRAL_SECONDS = 1
_MAX_SERVER_ERRORS = 5
_MAX_MESSAGE_CHARACTERS = 1024


class StatusWriter:
    """Queues status writes. It keeps only the latest for each object, and drops the oldest when it is full."""

    def __init__(
        self, context: WatchContext, writer: FencedWriter, reflectors: ReflectorSet, suspender: Suspender
    ) -> None:
        self._suspender = suspender
        self._settings = context.settings.kubernetes
        self._metrics = context.metrics
        self._writer = writer
        self._reflectors = reflectors
        self._backlogs = {kind: OrderedDict[str, tuple[Report, int]]() for kind in _CAPACITY}
        self._in_progress: set[tuple[str, str]] = set()
        self._has_work = asyncio.Event()
        self._binds = 0
        self._no_binds = asyncio.Event()
        self._no_binds.set()
        context.metrics.waiting_reports.set_function(lambda: sum(map(len, self._backlogs.values())))

    def report(self, wanted: PodsStatus | GroupStatus | QueueStatus | ResumeJob) -> None:
        if isinstance(wanted, ResumeJob):
            self._queue("Job", wanted.job.uid, partial(self._suspender.resume, wanted.namespace, wanted.job))
        elif isinstance(wanted, PodsStatus):
            for pod in wanted.pods:
                self._queue("Pod", pod.uid, partial(self._write_pod, pod, wanted))
        elif isinstance(wanted, GroupStatus):
            status = partial(group_status, wanted=wanted)
            write = partial(
                self._write_status, wanted.kind, wanted.namespace, wanted.name, wanted.uid, status
            )
            self._queue("PodGroup", wanted.uid, write)
        else:
            write = partial(
                self._write_status, wanted.kind, "", wanted.name, None, partial(queue_status, wanted=wanted)
            )
            self._queue("Queue", f"{wanted.kind}/{wanted.name}", write)

    def scheduled(self, namespace: str, pod: Placement) -> None:
        self._backlogs["Pod"].pop(pod.uid, None)
        self._queue_event(
            namespace, pod, "Scheduled", f"Successfully assigned {namespace}/{pod.pod} to {pod.node}"
        )

    def preempted(self, namespace: str, pod: Placement, eviction: Eviction) -> None:
        beneficiary = f" for {eviction.beneficiary}" if eviction.beneficiary else ""
        self._queue_event(
            namespace, pod, "Preempted", f"Evicted from {pod.node}{beneficiary}: {eviction.reason}"
        )

    def idle(self, namespace: str, warning: Idleness) -> None:
        message = (
            f"Its GPUs have been idle since {warning.idle_since}. "
            f"Unless they are used, it may be evicted for a waiting job from {warning.evictable_from}"
        )
        for pod in warning.pods:
            self._queue_event(namespace, pod, "GpusIdle", message)

    @contextmanager
    def deferred(self) -> Iterator[None]:
        """Delay status writes during the block. The API server is the bottleneck, so they would slow binding."""
        self._binds += 1
        self._no_binds.clear()
        try:
            yield
        finally:
            self._binds -= 1
            if not self._binds:
                self._no_binds.set()

    async def work(self) -> None:
        """Write queued reports until cancelled. `WORKERS` tasks run this."""
        pause = WORKERS / self._settings.status_writes_per_second
        while True:
            await self._has_work.wait()
            with suppress(TimeoutError):
                async with asyncio.timeout(_MAX_DEFERRAL_SECONDS):
                    while self._binds:
                        await self._no_binds.wait()
            began = time.monotonic()
            if next_up := self._next():
                await self._write(*next_up)
                await asyncio.sleep(began + pause - time.monotonic())
            else:
                self._has_work.clear()

    def _queue(self, kind: str, key: str, report: Report, server_errors: int = 0) -> None:
        backlog = self._backlogs[kind]
        backlog[key] = (report, server_errors)
        if len(backlog) > _CAPACITY[kind]:
            backlog.popitem(last=False)
            self._metrics.reports.labels(kind, "dropped").inc()
        self._has_work.set()

    def _next(self) -> tuple[str, str] | None:
        """Return the most urgent report whose object is not being written. Two writes could land in either order."""
        waiting = ((kind, key) for kind, backlog in self._backlogs.items() for key in backlog)
        return next((each for each in waiting if each not in self._in_progress), None)

    async def _write(self, kind: str, key: str) -> None:
        report, server_errors = self._backlogs[kind].pop(key)
        self._in_progress.add((kind, key))
        try:
            result = "unchanged" if await report() is False else "written"
        except (ApiError, UnreachableError) as error:
            result, status = "failed", error.status if isinstance(error, ApiError) else 0
            server_errors += status >= 500
            if status not in (404, 409):
                warn(f"cannot write to a {kind}: {error}")
            # An Event's name is its own, so a conflict means that an earlier attempt got through.
            again = (is_transient(error) and server_errors < _MAX_SERVER_ERRORS) or (
                status == 409 and kind != "Event"
            )
            if again and key not in self._backlogs[kind]:
                self._queue(kind, key, report, server_errors)
            if is_transient(error):
                await asyncio.sleep(1)
        finally:
            self._in_progress.remove((kind, key))
            self._has_work.set()
        self._metrics.reports.labels(kind, result).inc()

    async def _write_pod(self, pod: WaitingPod, wanted: PodsStatus) -> bool:
        status = partial(pod_status, waiting=pod, wanted=wanted)
        changed = await self._write_status("Pod", wanted.namespace, pod.pod, pod.uid, status)
        if changed:
            self._queue_event(wanted.namespace, pod, "FailedScheduling", wanted.message)
        return changed

    async def _write_status(
        self, kind: str, namespace: str, name: str, uid: str | None, status_for: Callable[[Fields], Fields]
    ) -> bool:
        """Read an object and update its status. Return whether it changed.

        The write carries the resourceVersion just read, so it cannot undo a binding that comes in between.
        """
        served = self._reflectors.served(kind)
        if served is None:
            return False
        path = api_path(served.api_version, KINDS[kind].plural, namespace, name)
        found = await self._writer.read(path, uid)
        if found and kind == VOLCANO_QUEUE and (released := without_our_claim_on_state(found)):
            await self._writer.write("PUT", path, released)
            found = await self._writer.read(path, uid)
        if found is None or (status := status_for(found)) == found.get("status", {}):
            return False
        path += "/status" if served.status_subresource else ""
        await self._writer.write("PUT", path, found | {"status": status})
        return True

    def _queue_event(self, namespace: str, pod: Placement | WaitingPod, reason: str, message: str) -> None:
        if self._settings.write_events:
            write = partial(self._write_event, namespace, pod, reason, message, timestamp(), time.time_ns())
            self._queue("Event", f"{pod.uid}/{reason}", write)

    async def _write_event(
        self, namespace: str, pod: Placement | WaitingPod, reason: str, message: str, when: str, serial: int
    ) -> None:
        subject = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": pod.pod, "uid": pod.uid}
        event = {
            "metadata": {"name": f"{pod.pod[:200].rstrip('.-')}.{serial:x}"},
            "involvedObject": subject,
            "type": "Warning" if reason in ("FailedScheduling", "GpusIdle") else "Normal",
            "reason": reason,
            "message": message[:_MAX_MESSAGE_CHARACTERS],
            "source": {"component": "slotstream"},
            "firstTimestamp": when,
            "lastTimestamp": when,
            "count": 1,
        }
        await self._writer.write("POST", api_path("v1", "events", namespace), event)
