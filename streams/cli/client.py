"""Talks to the HTTP API of a running process."""

import codecs
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, Self
from urllib.parse import urlencode

import msgspec
import urllib3

from streams.access.loopback import is_loopback
from streams.access.tokens import TOKEN_VARIABLE
from streams.errors import InvalidInputError, SlotstreamError, UnreachableError

_CONNECT_SECONDS = 10
_PIECE_BYTES = 64 * 1024
_MAX_ERROR_BYTES = 64 * 1024
_WORTH_RETRYING = (429, 502, 503, 504)


class Client:
    def __init__(self, url: str, token: str | None, allow_http: bool, timeout: float) -> None:
        try:
            parts = urllib3.util.parse_url(url if "://" in url else f"http://{url}")
            patience = urllib3.Timeout(connect=_CONNECT_SECONDS, read=timeout)
            self._pool = urllib3.PoolManager(retries=False, timeout=patience).connection_from_url(parts.url)
        except urllib3.exceptions.LocationValueError:
            raise InvalidInputError("--server must be a URL such as https://gpus.example.org") from None
        self._place, self._prefix = parts.netloc, (parts.path or "").rstrip("/")
        if token and parts.scheme == "http" and not allow_http and not is_loopback(self._pool.host):
            raise InvalidInputError(
                f"the token would go to {self._place} unencrypted: use https://, or add --allow-http"
            )
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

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
            # A redirect is not followed, because it could lead the token elsewhere.
            with self._pool.urlopen(
                method, target, content, self._headers, redirect=False, preload_content=False
            ) as response:
                # A proxy may answer 200 with its sign-in page.
                if response.status != 200 or not response.headers.get("Content-Type", "").startswith(media):
                    raise self._refusal(response.status, response.read(_MAX_ERROR_BYTES))
                yield from response.stream(_PIECE_BYTES)
        except urllib3.exceptions.SSLError as error:
            raise SlotstreamError(
                f"no secure connection to {self._place} ({error}): for a private CA, set SSL_CERT_FILE"
            ) from None
        except (urllib3.exceptions.HTTPError, UnicodeError) as error:
            if response is not None:
                raise UnreachableError(f"{self._place} broke off its answer") from None
            raise UnreachableError(
                f"no process answers at {self._place} ({error.__cause__ or error}):"
                " start one, or name it with --server or --data"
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
        return InvalidInputError(cause) if status in (400, 404) else kind(f"{self._place} refused: {cause}")
