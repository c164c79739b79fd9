"""Writes to the API server only while the Lease is held, and finds out how each write ended."""

import asyncio
from collections.abc import Awaitable, Callable

from streams.connector.client.rest import JSON, ApiError, KubeClient, Manifest, api_path
from streams.connector.client.retries import is_transient, retrying
from streams.connector.leader_election import LeaderElector
from streams.errors import UnreachableError
from streams.messages.frames import Refusal

_WRITE_SECONDS = 10
_ANSWER_GRACE_SECONDS = 5
_MAX_SERVER_ERRORS = 5
_MAX_REFUSAL_CHARACTERS = 300
_MAX_MESSAGES = 100


class FencedWriter:
    def __init__(self, client: KubeClient, lease: LeaderElector | None) -> None:
        self._client = client
        self._lease = lease
        self._seconds = lease.write_seconds if lease else _WRITE_SECONDS
        self._timeout = self._seconds + _ANSWER_GRACE_SECONDS
        self._query = {"timeout": f"{self._seconds}s", "fieldManager": "slotstream"}

    async def wait_for_lease(self) -> None:
        if self._lease:
            await self._lease.wait_until_valid()

    async def write(
        self, method: str, path: str, body: Manifest | bytes, content_type: str = JSON
    ) -> Manifest:
        await self.wait_for_lease()
        # A request that a partition delays may arrive after a take-over, and the server's time limit starts only
        # then. So the Lease must still be valid once the server is known to have the request.
        answer: Manifest = await self._client.write(
            method,
            path,
            body,
            query=self._query,
            content_type=content_type,
            timeout=self._timeout,
            before_body=self.wait_for_lease,
        )
        return answer

    async def create_event(self, namespace: str, event: Manifest) -> None:
        """An Event that lands after a take-over does no harm, so its body is not held back."""
        await self.wait_for_lease()
        path = api_path("v1", "events", namespace)
        await self._client.write("POST", path, event, query=self._query, timeout=self._timeout)

    async def read(self, path: str, uid: str | None = None) -> Manifest | None:
        """Get an object. Return None if it is gone, or if its UID is not `uid`."""
        try:
            found: Manifest = await self._client.request("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise
        return found if uid in (None, found["metadata"]["uid"]) else None

    async def read_encoded(self, path: str, media_type: str) -> bytes:
        return await self._client.download(path, media_type)

    async def write_until_certain(
        self,
        attempt: Callable[[], Awaitable[object]],
        took_effect: Callable[[], Awaitable[bool]] | None = None,
    ) -> str | None:
        """Repeat a write until its outcome is known. Return None if it took effect, else the server's refusal.

        A timeout is never a refusal. Nor is an error by itself, since an earlier attempt may have succeeded.
        An attempt that recognises its own earlier success needs no `took_effect`.
        """
        server_errors = 0

        def uncertain(error: BaseException) -> bool:
            nonlocal server_errors
            if not isinstance(error, ApiError):
                return is_transient(error)
            # A broken webhook, or a pod under two disruption budgets, answers 500 for ever.
            server_errors += error.status >= 500
            return is_transient(error) and server_errors < _MAX_SERVER_ERRORS and not _by_budget(error)

        try:
            try:
                await attempt()
            except (ApiError, UnreachableError) as error:
                if not uncertain(error):
                    raise
                await asyncio.sleep(0.1)
                await retrying(uncertain)(attempt)
        except ApiError as refusal:
            if refusal.status == 504:
                # The server stopped waiting for its own write, which may yet land.
                await asyncio.sleep(self._seconds)
            return None if took_effect and await _confirmed(took_effect) else describe(refusal)
        return None


def describe(refusal: ApiError) -> str:
    causes = [str(cause.get("message", "")) for cause in refusal.details.get("causes") or ()]
    text = " ".join([refusal.message, *(cause for cause in causes if cause not in refusal.message)])
    return text[:_MAX_REFUSAL_CHARACTERS]


def abridged(refused: list[Refusal]) -> list[Refusal]:
    """Drop all messages but the first ones, so that the result for the largest gang fits in a frame."""
    return refused[:_MAX_MESSAGES] + [Refusal(each.uid, "") for each in refused[_MAX_MESSAGES:]]


async def _confirmed(took_effect: Callable[[], Awaitable[bool]]) -> bool:
    try:
        return bool(await retrying()(took_effect))
    except ApiError:
        return False


def _by_budget(error: ApiError) -> bool:
    return any(cause.get("reason") == "DisruptionBudget" for cause in error.details.get("causes") or ())
