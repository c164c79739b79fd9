"""Writes the statuses of pods, PodGroups and Queues, Events and resumptions. Bindings take precedence."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from streams.connector.client.clock import timestamp
from streams.connector.client.rest import api_path
from streams.connector.execute.report_queue import Binds, ReportQueue
from streams.connector.execute.statuses import Fields, group_status, pod_status, queue_status
from streams.connector.execute.suspender import Suspender
from streams.connector.execute.volcano_queues import VOLCANO_QUEUE, without_our_claim_on_state
from streams.connector.execute.writer import FencedWriter
from streams.connector.watch.reflector import WatchContext
from streams.connector.watch.reflectors import ReflectorSet
from streams.kube.kinds import KINDS
from streams.messages.controls import GroupStatus, PodsStatus, QueueStatus, ResumeJob, WaitingPod
from streams.messages.events import Eviction, Idleness, Placement

# By urgency: operators create no pods until their job is resumed and its PodGroup admitted.
_CAPACITY = {"Job": 100_000, "PodGroup": 100_000, "Queue": 10_000, "Pod": 200_000, "Event": 20_000}
_REPORTS_AT_ONCE = 4
_SCHEDULED_AT_ONCE = 16
_MAX_MESSAGE_CHARACTERS = 1024


class StatusWriter:
    def __init__(
        self, context: WatchContext, writer: FencedWriter, reflectors: ReflectorSet, suspender: Suspender
    ) -> None:
        self._suspender = suspender
        self._settings = context.settings.kubernetes
        self._writer = writer
        self._reflectors = reflectors
        self.binds = Binds()
        self._reports = ReportQueue(_CAPACITY, self.binds, context.metrics)
        self._scheduled = ReportQueue({"Event": _CAPACITY["Event"]}, self.binds, context.metrics)
        context.metrics.waiting_reports.set_function(lambda: len(self._reports) + len(self._scheduled))

    def report(self, wanted: PodsStatus | GroupStatus | QueueStatus | ResumeJob) -> None:
        if isinstance(wanted, ResumeJob):
            self._reports.add(
                "Job", wanted.job.uid, partial(self._suspender.resume, wanted.namespace, wanted.job)
            )
        elif isinstance(wanted, PodsStatus):
            for pod in wanted.pods:
                self._reports.add("Pod", pod.uid, partial(self._write_pod, pod, wanted))
        elif isinstance(wanted, GroupStatus):
            status = partial(group_status, wanted=wanted)
            write = partial(
                self._write_status, wanted.kind, wanted.namespace, wanted.name, wanted.uid, status
            )
            self._reports.add("PodGroup", wanted.uid, write)
        else:
            write = partial(
                self._write_status, wanted.kind, "", wanted.name, None, partial(queue_status, wanted=wanted)
            )
            self._reports.add("Queue", f"{wanted.kind}/{wanted.name}", write)

    def scheduled(self, namespace: str, pod: Placement) -> None:
        self._reports.discard("Pod", pod.uid)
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

    def start(self, tasks: asyncio.TaskGroup) -> None:
        self._reports.start(tasks, _REPORTS_AT_ONCE, self._settings.status_writes_per_second)
        # There is one for each Binding. Those have no rate limit, so under one these would pile up and be dropped.
        self._scheduled.start(tasks, _SCHEDULED_AT_ONCE)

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
            queue = self._scheduled if reason == "Scheduled" else self._reports
            queue.add("Event", f"{pod.uid}/{reason}", write)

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
        await self._writer.create_event(namespace, event)
