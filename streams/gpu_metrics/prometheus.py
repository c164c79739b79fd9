"""Instant queries to a Prometheus, or to anything that speaks its HTTP API."""

import os
from typing import Self

import msgspec
import urllib3

from streams.errors import InvalidInputError, UnreachableError
from streams.settings.password_file import read_password
from streams.settings.prometheus import PrometheusSettings, check_url
from streams.timestamps import SECOND

MAX_ANSWER_BYTES = 512 * 2**20


class Series(msgspec.Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, str]


class _Data(msgspec.Struct):
    result: list[Series]


class _Answer(msgspec.Struct):
    data: _Data | None = None
    error: str = ""


class Prometheus:
    def __init__(self, url: str, settings: PrometheusSettings) -> None:
        try:
            check_url(url)
        except ValueError as error:
            raise InvalidInputError(str(error)) from None
        self.url = url.rstrip("/")
        self.settings = settings

    @classmethod
    def configured(cls, settings: PrometheusSettings) -> Self | None:
        url = settings.url or os.environ.get("SLOTSTREAM_PROMETHEUS") or os.environ.get("PROMETHEUS_ADDRESS")
        return cls(url, settings) if url else None

    def query(self, expression: str, at: int | None = None) -> list[Series]:
        """Raises UnreachableError with the cause, whether the server is down, refuses or is no Prometheus."""
        fields = {"query": expression} | ({} if at is None else {"time": str(at / SECOND)})
        timeout = urllib3.Timeout(total=self.settings.timeout.seconds)
        try:
            with urllib3.PoolManager(ca_certs=self.settings.ca_file, retries=False, timeout=timeout) as pool:
                response = pool.request(
                    "GET",
                    f"{self.url}/api/v1/query",
                    fields=fields,
                    headers=self._headers(),
                    preload_content=False,
                )
                body = response.read(MAX_ANSWER_BYTES + 1)
                response.close()
        except urllib3.exceptions.HTTPError as error:
            raise UnreachableError(
                f"Prometheus at {self.url} did not answer: {error.__cause__ or error}"
            ) from None
        if len(body) > MAX_ANSWER_BYTES:
            raise UnreachableError(f"Prometheus at {self.url} sent more than {MAX_ANSWER_BYTES >> 20} MiB")
        try:
            answer = msgspec.json.decode(body, type=_Answer)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            answer = _Answer()
        if answer.data is None:
            cause = answer.error[:300] or "that is no query result; check the URL and the token"
            raise UnreachableError(f"Prometheus at {self.url} answered HTTP {response.status}: {cause}")
        return answer.data.result

    def _headers(self) -> dict[str, str]:
        token = os.environ.get("SLOTSTREAM_PROMETHEUS_TOKEN") or os.environ.get("PROMETHEUS_TOKEN") or ""
        if not token and self.settings.token_file:
            # Read each time, because a mounted token is renewed in place.
            token = read_password(self.settings.token_file, "prometheus.tokenFile")
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInputError("the Prometheus token must be one line of ASCII")
        return {"Accept-Encoding": "gzip"} | ({"Authorization": f"Bearer {token}"} if token else {})
