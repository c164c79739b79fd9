"""Plays the kubelet of every node, for a control plane that has none. tests/kubelet compares it to a real one."""

import asyncio
import re
from collections.abc import Container
from functools import partial
from typing import Any

import msgspec

from streams.connector import ApiError, KubeClient, api_path
from streams.connector.client.clock import local_time
from streams.connector.client.rest import JSON, STRATEGIC_PATCH
from streams.connector.client.retries import retrying, warn
from streams.connector.client.tasks import task_group
from streams.connector.watch.follow import follow
from streams.kubetypes.pod import Pod
from streams.messages.frames import Delete, Frame, Put
from streams.settings import Settings
from streams.timestamps import SECOND, parse_time
from tools.stack.pod_status import SimulatedStatus

SECONDS = "slotstream/simulated-seconds"
"""The annotation that says how long a pod runs. Without it, the pod runs until it is deleted."""
EXIT_CODE = "slotstream/simulated-exit-code"
STOP_SECONDS = "slotstream/simulated-stop-seconds"
STOP_EXIT_CODE = "slotstream/simulated-stop-exit-code"
"""These two say how it takes SIGTERM. By default it exits at once, with 143."""
FAULT = "slotstream/simulated-fault"
"""`admission`, `pull` or `init`: the step at which it fails to start."""

_CONCURRENT_WRITES = 16
_SIGKILL, _SIGTERM = 137, 143
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 10, 300
_ENDED = ("Succeeded", "Failed")
_decode_pod = msgspec.json.Decoder(Pod).decode


class Kubelets:
    """Starts bound pods at once, and deletes finished ones after `keep_finished` seconds if that is given.

    `real_nodes` names the nodes that have a kubelet of their own.
    """

    def __init__(
        self, client: KubeClient, keep_finished: float | None = None, real_nodes: Container[str] = ()
    ) -> None:
        self._client = client
        self._keep_finished = keep_finished
        self._real_nodes = real_nodes
        self._statuses: dict[str, SimulatedStatus] = {}
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._stopping: set[str] = set()
        self._slots = asyncio.Semaphore(_CONCURRENT_WRITES)

    async def run(self) -> None:
        async with task_group() as tasks:
            await follow(self._client, Settings(), (), partial(self._see, tasks))

    async def _see(self, tasks: asyncio.TaskGroup, frame: Frame) -> None:
        for event in frame.events:
            if not isinstance(event, Put | Delete):
                continue
            pod = _decode_pod(event.object)
            uid = pod.metadata.uid
            if not pod.spec.node_name or pod.spec.node_name in self._real_nodes:
                continue
            if uid not in self._statuses:
                self._statuses[uid] = SimulatedStatus(pod)
                self._lives[uid] = tasks.create_task(self._live(pod, self._statuses[uid]))
            if isinstance(event, Delete):
                self._lives.pop(uid).cancel()
                self._stopping.discard(uid)
                del self._statuses[uid]
            elif pod.metadata.deletion_timestamp and uid not in self._stopping:
                self._stopping.add(uid)
                self._lives[uid].cancel()
                self._lives[uid] = tasks.create_task(self._delete(pod, self._statuses[uid]))

    async def _live(self, pod: Pod, status: SimulatedStatus) -> None:
        if status.phase not in _ENDED:
            limit = pod.spec.active_deadline_seconds
            try:
                async with asyncio.timeout(limit and limit - _seconds_since(pod.status.start_time)):
                    await self._run(pod, status)
            except TimeoutError:
                status.reason = "DeadlineExceeded"
                await self._stop(pod, status, pod.spec.termination_grace_period_seconds)
        if self._keep_finished is not None:
            await asyncio.sleep(self._keep_finished)
            await self._remove(pod)

    async def _run(self, pod: Pod, status: SimulatedStatus) -> None:
        """Run the containers, and restart them as the policy says. Returns once the pod has ended."""
        fault = pod.metadata.annotations.get(FAULT)
        if fault == "admission":
            status.refuse()
            return await self._report(pod, status)
        if fault == "init":
            status.fail_init()
            return await self._report(pod, status)
        if fault == "pull":
            status.wait("ImagePullBackOff")
            await self._report(pod, status)
            await asyncio.Future()
        duration, code = _number(pod, SECONDS), int(_number(pod, EXIT_CODE) or 0)
        elapsed, backoff = _seconds_since(pod.status.start_time), 0
        while True:
            if not status.is_running:
                status.start()
                await self._report(pod, status)
            await (asyncio.Future() if duration is None else asyncio.sleep(duration - elapsed))
            status.exit(code)
            if pod.spec.restart_policy == "Never" or (pod.spec.restart_policy == "OnFailure" and not code):
                status.end()
                return await self._report(pod, status)
            status.wait("CrashLoopBackOff")
            await self._report(pod, status)
            await asyncio.sleep(backoff)
            elapsed, backoff = 0, min(2 * backoff or _FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)

    async def _delete(self, pod: Pod, status: SimulatedStatus) -> None:
        if pod.status.phase not in _ENDED:
            await self._stop(pod, status, pod.metadata.deletion_grace_period_seconds or 0)
        await self._remove(pod)

    async def _stop(self, pod: Pod, status: SimulatedStatus, grace: float) -> None:
        if status.is_running:
            seconds, code = _number(pod, STOP_SECONDS) or 0, _number(pod, STOP_EXIT_CODE)
            await asyncio.sleep(min(seconds, grace))
            status.exit(_SIGKILL if seconds > grace else _SIGTERM if code is None else int(code))
        if status.phase not in _ENDED:
            status.end()
        await self._report(pod, status)

    async def _report(self, pod: Pod, status: SimulatedStatus) -> None:
        body = {"metadata": {"uid": pod.metadata.uid}, "status": status.as_patch()}
        await self._write("PATCH", pod, "status", body)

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


def _seconds_since(time: str | None) -> float:
    return (local_time() - parse_time(time)) / SECOND if time else 0


def _number(pod: Pod, annotation: str) -> float | None:
    text = pod.metadata.annotations.get(annotation)
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
        warn(f"the pod {pod.metadata.name}: {annotation} is {text[:40]!r}, which is not a number")
        return None
    return float(text)
