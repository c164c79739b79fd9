"""Streams the logs of a job's replicas as they start, restart and end."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import aiohttp

from streams.connector.client.rest import ApiError, KubeClient, api_path
from streams.errors import UnreachableError
from streams.training.replicas import Replica

MAX_LINE_BYTES = 1024 * 1024
_NOT_STARTED_OR_GONE = (400, 404)
_SERVER_FAULTS = 500


@dataclass(slots=True)
class _Log:
    replica: Replica
    last_stamp: str = ""
    task: asyncio.Task[None] | None = None
    complete: bool = False
    fault: str = ""


class LogReader:
    """Give `follow` the job's replicas now and then, and end with `finish`. No line is shown twice."""

    def __init__(
        self,
        client: KubeClient,
        show: Callable[[Replica, str], None],
        warn: Callable[[str], None],
        tail: int | None,
    ) -> None:
        self._client, self._show, self._warn, self._tail = client, show, warn, tail
        self._logs: dict[str, _Log] = {}

    def follow(self, replicas: list[Replica]) -> None:
        """Open the logs that are not open: new pods, restarted containers, dropped connections."""
        for log in self._current(replicas):
            if log.task and log.task.done():
                log.task.result()
                log.task = None
            if not log.task and not log.complete:
                log.task = asyncio.create_task(self._read(log, follow=True))

    async def finish(self, replicas: list[Replica]) -> bool:
        """Show what is left, without waiting for pods that outlive the job. False if a log is unreadable."""
        await self.close()
        logs = self._current(replicas)
        for log in logs:
            if not log.complete:
                await self._read(log, follow=False)
        return not any(log.fault for log in logs)

    async def close(self) -> None:
        tasks = [log.task for log in self._logs.values() if log.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _current(self, replicas: list[Replica]) -> list[_Log]:
        started = [replica for replica in replicas if replica.node]
        for replica in started:
            self._logs.setdefault(replica.uid, _Log(replica)).replica = replica
        return [self._logs[replica.uid] for replica in started]

    async def _read(self, log: _Log, follow: bool) -> None:
        replica, shown = log.replica, log.last_stamp
        query: dict[str, str | int] = {"container": replica.container, "timestamps": "true"}
        query["follow"] = str(follow).lower()
        if shown:
            query["sinceTime"] = f"{shown[:19]}Z"
        elif self._tail is not None:
            query["tailLines"] = self._tail
        path = api_path("v1", "pods", replica.namespace, replica.pod, "log")
        try:
            async with self._client.stream(path, query) as body:
                log.fault = ""
                async for line in _lines(body):
                    # The kubelet's stamps have a fixed width, so they sort as text.
                    stamp, _, text = line.partition(" ")
                    if not (stamp[:4].isdigit() and stamp[10:11] == "T"):
                        self._show(replica, line)
                    elif stamp > shown:
                        log.last_stamp = stamp
                        self._show(replica, text)
            log.complete = replica.end is not None
        except (ApiError, UnreachableError) as error:
            status = error.status if isinstance(error, ApiError) else _SERVER_FAULTS
            if status in _NOT_STARTED_OR_GONE:
                return
            if status < _SERVER_FAULTS:
                raise
            if not log.fault:
                self._warn(f"no log from {replica.pod}: {error}")
            log.fault = str(error)


async def _lines(body: aiohttp.StreamReader) -> AsyncIterator[str]:
    """Split a log into lines. A very long one is yielded in pieces, since a progress bar may never end."""
    rest = b""
    async for chunk in body.iter_any():
        *lines, rest = (rest + chunk).split(b"\n")
        if len(rest) > MAX_LINE_BYTES:
            lines, rest = [*lines, rest], b""
        for line in lines:
            yield line.decode(errors="replace").removesuffix("\r")
    if rest:
        yield rest.decode(errors="replace")
