"""Talks to the HTTP API of a running process.

It uses the standard library's client, since loading urllib3 would add a third to a command's time.
"""

import codecs
import ssl
from collections.abc import Generator, Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPSConnection, IncompleteRead
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from streams.access.credentials import TOKEN_VARIABLE
from streams.access.loopback import is_loopback
from streams.errors import InvalidInputError, SlotstreamError, UnreachableError

_CONNECTIONS: dict[str, type[HTTPConnection]] = {"http": HTTPConnection, "https": HTTPSConnection}
_CONNECT_SECONDS = 10
_PIECE_BYTES = 64 * 1024
_MAX_ERROR_BYTES = 64 * 1024
_WORTH_RETRYING = (429, 502, 503, 504)


class RequestFailedError(SlotstreamError):
    """The process accepted the request, and failed at it."""


class Client:
    """Each request has a connection of its own."""

    def __init__(self, url: str, token: str | None, allow_http: bool, timeout: float) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            self._kind = _CONNECTIONS[parts.scheme]
            self._host, self._port = parts.hostname or "", parts.port or self._kind.default_port
            if not self._host.encode("idna"):
                raise ValueError(url)
        except (KeyError, ValueError):
            raise InvalidInputError("--server must be a URL such as https://gpus.example.org") from None
        self._place = parts.netloc.rpartition("@")[2]
        self._prefix, self._timeout = quote(parts.path.rstrip("/"), "/%:@", errors="replace"), timeout
        if token and parts.scheme == "http" and not allow_http and not is_loopback(self._host):
            raise InvalidInputError(
                f"the token would go to {self._place} unencrypted: use https://, or add --allow-http"
            )
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def document(
        self, method: str, path: str, shape: Any, query: Mapping[str, Any] | None = None, body: object = None
    ) -> Any:
        """Send a request, and decode its JSON answer as `shape`."""
        content = b"".join(self._pieces(method, path, "application/json", query, body))
        try:
            return msgspec.json.decode(content, type=shape)
        except msgspec.DecodeError as error:
            raise SlotstreamError(
                f"cannot read the answer of {self._place} ({error}): use the server's version of slotstream"
            ) from None

    def text(self, path: str, media: str, query: Mapping[str, Any]) -> Generator[str, None, None]:
        """Yield an answer as it comes. One that breaks off raises an error."""
        with closing(self._pieces("GET", path, media, query)) as pieces:
            yield from codecs.iterdecode(pieces, "utf-8", "replace")

    def _pieces(
        self, method: str, path: str, media: str, query: Mapping[str, Any] | None, body: object = None
    ) -> Generator[bytes, None, None]:
        target = self._prefix + path + (f"?{urlencode(query, doseq=True, errors='replace')}" if query else "")
        content = None if body is None else msgspec.json.encode(body)
        response = None
        try:
            with closing(self._kind(self._host, self._port, timeout=_CONNECT_SECONDS)) as connection:
                connection.connect()
                connection.sock.settimeout(self._timeout)
                connection.request(method, target, content, self._headers)
                with connection.getresponse() as response:
                    # A proxy may answer 200 with its sign-in page. A redirect could lead the token elsewhere.
                    if response.status != 200 or not response.getheader("Content-Type", "").startswith(media):
                        raise self._refusal(response.status, response.read(_MAX_ERROR_BYTES))
                    while piece := response.read1(_PIECE_BYTES):
                        yield piece
                    if response.length:
                        raise IncompleteRead(b"", response.length)
        except (OSError, HTTPException) as error:
            if response is not None:
                raise UnreachableError(f"{self._place} broke off its answer") from None
            if isinstance(error, ssl.SSLError):
                raise SlotstreamError(
                    f"no secure connection to {self._place} ({error}): for a private CA, set SSL_CERT_FILE"
                ) from None
            raise UnreachableError(
                f"no process answers at {self._place} ({error}): start one, or name it with --server or --data"
            ) from None

    def _refusal(self, status: int, body: bytes) -> SlotstreamError:
        kind = UnreachableError if status in _WORTH_RETRYING else SlotstreamError
        try:
            cause = str(msgspec.json.decode(body)["error"]["error"])
        except (msgspec.DecodeError, KeyError, TypeError):
            return kind(
                f"what answers at {self._place}, with status {status}, is not slotstream:"
                " check --server, and that any proxy lets requests with a token pass"
            )
        if status == 401:
            known = f" ({cause})" if cause.startswith("the token") else ""
            return kind(f"{self._place} refused{known}: set {TOKEN_VARIABLE} to a token that it accepts")
        if status == 500:
            return RequestFailedError(f"{self._place} failed: {cause}")
        return InvalidInputError(cause) if status in (400, 404) else kind(f"{self._place} refused: {cause}")
