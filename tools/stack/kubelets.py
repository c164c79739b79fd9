"""Plays the kubelet of every node, for a control plane that has none."""

import asyncio
import re
from functools import partial
from typing import Any

import msgspec

from streams.connector import ApiError, KubeClient, api_path
from streams.connector.client.clock import now, timestamp
from streams.connector.client.rest import JSON, STRATEGIC_PATCH
from streams.connector.client.retries import retrying, warn
from streams.connector.client.tasks import task_group
from streams.connector.watch.follow import follow
from streams.kubetypes.pod import Pod
from streams.messages.frames import Delete, Frame, Put
from streams.settings import Settings
from streams.timestamps import SECOND, parse_time

SECONDS = "slotstream/simulated-seconds"
"""The annotation that says how long a pod runs. Without it, the pod runs until it is deleted."""
EXIT_CODE = "slotstream/simulated-exit-code"

_CONCURRENT_WRITES = 16
_decode_pod = msgspec.json.Decoder(Pod).decode


class Kubelets:
    """Starts bound pods at once, and deletes finished ones after `keep_finished` seconds if that is given."""

    def __init__(self, client: KubeClient, keep_finished: float | None = None) -> None:
        self._client = client
        self._keep_finished = keep_finished
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)

    async def run(self) -> None:
        async with task_group() as tasks:
            await follow(self._client, Settings(), (), partial(self._see, tasks))

    async def _see(self, tasks: asyncio.TaskGroup, frame: Frame) -> None:
        for event in frame.events:
            if not isinstance(event, Put | Delete):
                continue
            pod = _decode_pod(event.object)
            uid, leaving = pod.metadata.uid, pod.metadata.deletion_timestamp is not None
            if (leaving or isinstance(event, Delete)) and uid in self._lives:
                self._lives.pop(uid).cancel()
            if isinstance(event, Put) and pod.spec.node_name and uid not in self._lives:
                self._lives[uid] = tasks.create_task(self._remove(pod) if leaving else self._live(pod))

    async def _live(self, pod: Pod) -> None:
        started = pod.status.start_time or timestamp()
        if pod.status.phase == "Pending":
            await self._report(pod, "Running", started, {"running": {"startedAt": started}})
        if pod.status.phase in ("Pending", "Running"):
            duration = _number(pod, SECONDS)
            if duration is None:
                return
            elapsed = (now() - parse_time(started)) / SECOND if pod.status.start_time else 0
            await asyncio.sleep(duration - elapsed)
            code = int(_number(pod, EXIT_CODE) or 0)
            ended = {"exitCode": code, "startedAt": started, "finishedAt": timestamp()}
            await self._report(pod, "Failed" if code else "Succeeded", started, {"terminated": ended})
        if self._keep_finished is not None:
            await asyncio.sleep(self._keep_finished)
            await self._remove(pod)

    async def _report(self, pod: Pod, phase: str, started: str, state: dict[str, Any]) -> None:
        running = phase == "Running"
        statuses = [
            {
                "name": container.name,
                "containerID": f"simulated://{pod.metadata.uid}-{container.name}",
                "ready": running,
                "state": state,
            }
            for container in pod.spec.containers
        ]
        ready = {"type": "Ready", "status": str(running), "lastTransitionTime": timestamp()}
        status = {"phase": phase, "startTime": started, "conditions": [ready], "containerStatuses": statuses}
        await self._write("PATCH", pod, "status", {"metadata": {"uid": pod.metadata.uid}, "status": status})

    async def _remove(self, pod: Pod) -> None:
        await self._write(
            "DELETE", pod, "", {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
        )

    async def _write(self, method: str, pod: Pod, part: str, body: dict[str, Any]) -> None:
        path = api_path("v1", "pods", pod.metadata.namespace, pod.metadata.name, part)
        content_type = STRATEGIC_PATCH if method == "PATCH" else JSON
        try:
            async with self._slots:
                await retrying()(self._client.request, method, path, body, content_type=content_type)
        except ApiError as error:
            if error.status not in (404, 409):
                warn(f"cannot update the pod {pod.metadata.name}: {error}")


def _number(pod: Pod, annotation: str) -> float | None:
    text = pod.metadata.annotations.get(annotation)
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
        warn(f"the pod {pod.metadata.name}: {annotation} is {text[:40]!r}, which is not a number")
        return None
    return float(text)
