"""Suspends and resumes the jobs whose operators would fail them for an evicted pod."""

from typing import Any

from streams.connector.client.rest import Manifest, api_path
from streams.connector.client.retries import retrying
from streams.connector.execute.writer import FencedWriter
from streams.connector.watch.reflectors import ReflectorSet
from streams.kube.workloads.table import BY_NAME, SUSPENDED_BY_US
from streams.messages.events import Eviction, Suspension

_MERGE_PATCH = "application/merge-patch+json"


class Suspender:
    """Marks what it suspends, and resumes only what is marked. A job that its user has suspended stays so."""

    def __init__(self, writer: FencedWriter, reflectors: ReflectorSet) -> None:
        self._writer = writer
        self._reflectors = reflectors

    async def suspend(self, namespace: str, job: Suspension, eviction: Eviction) -> str | None:
        """Return None once the job is suspended or gone, else the refusal."""
        path = self._path(namespace, job)
        if path is None:
            return f"the kind {job.kind} cannot be suspended here"

        async def is_stopped() -> bool:
            found = await self._writer.read(path, job.uid)
            return found is None or _is_suspended(found, job)

        async def attempt() -> None:
            if not await retrying()(is_stopped):
                await self._patch(
                    path, job, " for ".join(filter(None, (eviction.reason, eviction.beneficiary)))
                )

        return await self._writer.write_until_certain(attempt, is_stopped)

    async def resume(self, namespace: str, job: Suspension) -> bool:
        """Return whether there was a suspension of ours to undo."""
        path = self._path(namespace, job)
        found = await self._writer.read(path, job.uid) if path else None
        if not (path and found and SUSPENDED_BY_US in (found["metadata"].get("annotations") or {})):
            return False
        await self._patch(path, job, None)
        return True

    def _path(self, namespace: str, job: Suspension) -> str | None:
        row, served = BY_NAME.get(job.kind), self._reflectors.served(job.kind)
        if not (row and row.suspend_field and served):
            return None
        return api_path(served.api_version, row.resource, namespace, job.name)

    async def _patch(self, path: str, job: Suspension, mark: str | None) -> None:
        patch: Any = mark is not None
        for name in reversed(BY_NAME[job.kind].suspend_field.split(".")):
            patch = {name: patch}
        # A UID cannot change, so naming it keeps the patch off a namesake.
        patch["metadata"] = {"uid": job.uid, "annotations": {SUSPENDED_BY_US: mark}}
        await self._writer.write("PATCH", path, patch, _MERGE_PATCH)


def _is_suspended(found: Manifest, job: Suspension) -> bool:
    value: Any = found
    for name in BY_NAME[job.kind].suspend_field.split("."):
        value = (value or {}).get(name)
    return bool(value)
