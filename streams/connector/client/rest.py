"""A thin client for the API server: JSON in, JSON out, and no models."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote, urlencode

import aiohttp
import orjson
from yarl import URL

from streams.connector.client.clock import ServerClock, ticks
from streams.connector.client.credentials import Credentials
from streams.connector.client.direct_writes import DirectWrites, Gate
from streams.errors import InvalidInputError, SlotstreamError, UnreachableError

if TYPE_CHECKING:
    from multidict import CIMultiDictProxy

JSON = "application/json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

Manifest = dict[str, Any]
Query = Mapping[str, str | int]

_TOKEN_CHECK_SECONDS = 30
_RELOAD_SECONDS = 1
_CONNECT_SECONDS = 10
# InvalidInputError: the credentials loaded at the start, so their file is probably being rewritten.
_NO_ANSWER = (aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError, InvalidInputError)


class ApiError(SlotstreamError):
    """The API server answered with a failure. `details` are those of its Status object."""

    def __init__(self, server: str, status: int, body: Any) -> None:
        fields = body if isinstance(body, dict) else {}
        self.status = status
        self.message = str(fields.get("message") or "no reason given")
        self.details: dict[str, Any] = fields.get("details") or {}
        super().__init__(f"the API server {server} answered {status}: {self.message}")


def api_path(api_version: str, plural: str = "", namespace: str = "", name: str = "", part: str = "") -> str:
    """The path of an API group, a collection, an object or its subresource, with each name escaped."""
    root = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
    segments = ("namespaces" if namespace else "", namespace, plural, name, part)
    return "/".join((root, *(quote(segment, safe="") for segment in segments if segment)))


class KubeClient:
    """`async with KubeClient(...) as client`. With no kubeconfig: $KUBECONFIG, ~/.kube/config, in-cluster.

    A failure that the server states raises ApiError; no answer raises UnreachableError.
    """

    def __init__(self, kubeconfig: str | Path | None = None, context: str | None = None) -> None:
        self._source = (kubeconfig, context)
        self._credentials = Credentials(kubeconfig, context)
        self.server = self._credentials.server
        self.namespace = self._credentials.namespace
        """The context's namespace, or the pod's own."""
        self.clock = ServerClock()
        """Right once any request has been answered."""
        self.on_warning: Callable[[str], None] = lambda text: None
        """Called with each warning of the server, such as an admission policy's."""
        self._headers: dict[str, str] = {}
        self._authorized_at = self._reloaded_at = float("-inf")
        self._authorizing = asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            read_bufsize=1 << 18,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        timeout: float = 30,
    ) -> Any:
        """Send one request and return the parsed answer."""
        data = body if body is None or isinstance(body, bytes) else orjson.dumps(body)
        limits = aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_SECONDS)
        headers = {"Content-Type": content_type, "Accept": JSON}
        async with self._exchange(method, _target(path, query), data, headers, limits) as response:
            return orjson.loads(await response.read())

    async def write(
        self,
        method: str,
        path: str,
        body: Manifest | bytes,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        timeout: float = 30,
        before_body: Gate | None = None,
    ) -> Any:
        """Like `request`, at a fraction of its cost, for the writes that come by the thousand.

        With `before_body`, the body is held back until the server has asked for it, and then until that returns.
        """
        target, data = _target(path, query), body if isinstance(body, bytes) else orjson.dumps(body)
        try:
            for rejected in (False, True):
                await self._authorize(reload=rejected)
                sent = ticks()
                async with asyncio.timeout(timeout):
                    head, answer = await self._direct.send(method, target, content_type, data, before_body)
                self._note_headers(head.headers, sent)
                if head.code < 300:
                    return orjson.loads(answer)
                if head.code != 401 or rejected:
                    raise self._refusal(head.code, head.reason, head.headers, answer)
        except (*_NO_ANSWER, OSError) as error:
            raise self._unreachable(error) from None

    async def items(self, path: str, query: Query) -> AsyncIterator[Manifest]:
        """List a collection, in pages if the query has a `limit`."""
        while True:
            page = await self.request("GET", path, query=query)
            for item in page["items"] or ():
                yield item
            if not page["metadata"].get("continue"):
                return
            query = {**query, "continue": page["metadata"]["continue"]}

    async def download(self, path: str, media_type: str, timeout: float = 30) -> bytes:
        """Get an object in another encoding than JSON. `request` sends a body of bytes as it is."""
        limits = aiohttp.ClientTimeout(total=timeout, sock_connect=_CONNECT_SECONDS)
        async with self._exchange("GET", path, None, {"Accept": media_type}, limits) as response:
            return await response.read()

    async def read_clock(self) -> None:
        """Set `clock` by the server's. A refusal tells the time as well as any other answer."""
        with suppress(ApiError):
            await self.request("GET", "/version")

    @asynccontextmanager
    async def stream(
        self, path: str, query: Query | None = None, *, silence: float | None = None
    ) -> AsyncIterator[aiohttp.StreamReader]:
        """The body of a GET as it arrives, for watches and logs. Gives up after `silence` idle seconds."""
        limits = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=silence)
        async with self._exchange("GET", _target(path, query), None, {"Accept": JSON}, limits) as response:
            yield response.content

    @asynccontextmanager
    async def _exchange(
        self,
        method: str,
        target: str,
        data: bytes | None,
        headers: dict[str, str],
        limits: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            for rejected in (False, True):
                await self._authorize(reload=rejected)
                sent = ticks()
                async with self._session.request(
                    method,
                    URL(self.server + target, encoded=True),
                    data=data,
                    headers=headers | self._headers,
                    ssl=self._credentials.tls,
                    server_hostname=self._credentials.server_name,
                    proxy=self._credentials.proxy,
                    allow_redirects=False,
                    timeout=limits,
                ) as response:
                    self._note_headers(response.headers, sent)
                    if response.status < 300:
                        yield response
                        return
                    if response.status != 401 or rejected:
                        body = await response.read()
                        raise self._refusal(response.status, response.reason, response.headers, body)
        except _NO_ANSWER as error:
            raise self._unreachable(error) from None

    def _note_headers(self, headers: "CIMultiDictProxy[str]", sent: int) -> None:
        self.clock.note_reply(headers.get("Date", ""), sent)
        for warning in headers.getall("Warning", ()):
            self.on_warning(warning.partition('"')[2].removesuffix('"').replace('\\"', '"'))

    def _refusal(self, status: int, reason: str | None, headers: Mapping[str, str], body: bytes) -> ApiError:
        is_status = headers.get("Content-Type", "").partition(";")[0].strip().lower() == JSON
        return ApiError(self.server, status, orjson.loads(body) if is_status else {"message": reason})

    def _unreachable(self, error: Exception) -> UnreachableError:
        cause = str(error) or "no answer in time"
        return UnreachableError(f"cannot reach the API server {self.server}: {cause}")

    async def _authorize(self, reload: bool) -> None:
        """Renew the token if that is due. After a 401 read the files again, once for all requests that met it."""
        if not reload and time.monotonic() - self._authorized_at <= _TOKEN_CHECK_SECONDS:
            return
        async with self._authorizing:
            if reload and time.monotonic() - self._reloaded_at > _RELOAD_SECONDS:
                self._credentials = await asyncio.to_thread(Credentials, *self._source)
                self._reloaded_at = time.monotonic()
            elif time.monotonic() - self._authorized_at <= _TOKEN_CHECK_SECONDS:
                return
            header = await asyncio.to_thread(self._credentials.authorization)
            self._headers = {"User-Agent": "slotstream"} | ({"Authorization": header} if header else {})
            self._direct = DirectWrites(self._session, self._credentials, self._headers)
            self._authorized_at = time.monotonic()


def _target(path: str, query: Query | None) -> str:
    return f"{path}?{_encoded(*query.items())}" if query else path


@lru_cache(maxsize=64)
def _encoded(*query: tuple[str, str | int]) -> str:
    return urlencode(query)
