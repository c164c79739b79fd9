"""Sends writes straight over aiohttp's connections, and can hold a body back with `Expect: 100-continue`.

Each pod takes two writes, and through aiohttp's session they cost more than all else that is done for it. So these
use only its connections and its parser. That is below its documented interface: check this file at an upgrade.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from streams.connector.client.credentials import Credentials
from streams.errors import InvalidInputError

Gate = Callable[[], Awaitable[None]]

_CONTINUE = 100
_FIRST_FINAL_STATUS = 200


class Reply(NamedTuple):
    head: RawResponseMessage
    body: bytes


class DirectWrites:
    """Writes to one server with one token, over the connections that the session's other requests keep open."""

    def __init__(
        self, session: aiohttp.ClientSession, credentials: Credentials, headers: Mapping[str, str]
    ) -> None:
        if not all(value.isprintable() for value in headers.values()):
            raise InvalidInputError("the token holds a control character")
        assert session.connector
        self._connector = session.connector
        self._limits = session.timeout
        try:
            url, proxy = URL(credentials.server, encoded=True), credentials.proxy and URL(credentials.proxy)
        except ValueError:
            raise InvalidInputError("its address, or the proxy's, is not a valid URL") from None
        self._route = aiohttp.ClientRequest(
            "GET",
            url,
            headers={**headers, "Accept": "application/json"},
            loop=asyncio.get_running_loop(),
            ssl=credentials.tls,
            server_hostname=credentials.server_name,
            proxy=proxy or None,
        )
        # Without TLS there is no tunnel, and a proxy must be told the whole URL.
        self._root = (str(url) if proxy and url.scheme == "http" else url.raw_path).rstrip("/")

    async def send(
        self, method: str, target: str, content_type: str, body: bytes, gate: Gate | None
    ) -> Reply:
        """With a `gate`, the body is sent only once the server has asked for it and the gate has returned."""
        connection = await self._connector.connect(self._route, [], self._limits)
        try:
            answers, transport = connection.protocol, connection.transport
            if answers is None or transport is None or transport.is_closing():
                raise aiohttp.ServerDisconnectedError
            answers.set_response_params(read_until_eof=True)
            head = self._head(method, target, content_type, len(body))
            transport.write(head + (b"Expect: 100-continue\r\n\r\n" if gate else b"\r\n" + body))
            reply, is_sent = await _next_reply(answers), gate is None
            while reply.head.code < _FIRST_FINAL_STATUS:
                if gate and reply.head.code == _CONTINUE and not is_sent:
                    await gate()
                    if is_sent := not transport.is_closing():
                        transport.write(body)
                reply = await _next_reply(answers)
            # A server that still expects the body would take the next request for it.
            if is_sent:
                connection.release()
            return reply
        finally:
            connection.close()

    def _head(self, method: str, target: str, content_type: str, length: int) -> bytes:
        common = "".join([f"{name}: {value}\r\n" for name, value in self._route.headers.items()])
        return (
            f"{method} {self._root}{target} HTTP/1.1\r\n{common}"
            f"Content-Type: {content_type}\r\nContent-Length: {length}\r\n"
        ).encode()


async def _next_reply(answers: ResponseHandler) -> Reply:
    try:
        head, body = await answers.read()
        return Reply(head, await body.read())
    except HttpProcessingError:
        raise aiohttp.ClientPayloadError("the answer is not valid HTTP") from None
