"""One session with ClickHouse, embedded or on a server."""

import re
from collections.abc import Generator, Mapping
from typing import Protocol

from streams.warehouse.base import Parameters, QueryError

DATABASE = "slotstream"
PIECE_BYTES = 256 * 1024
SessionSettings = Mapping[str, str | int]

_NOISE = re.compile(
    r"^.*?DB::Exception: |Code: \d+\. DB::Exception: | \(version .*| \(for url .*|\.? In scope .*"
    r"| Expected one of: .*",
    re.DOTALL,
)


class Connection(Protocol):
    """Serves one call at a time. It raises QueryError for a refusal, and UnreachableError for no answer."""

    def run(self, sql: str, parameters: Parameters | None = None) -> bytes:
        """Run a statement to its end, and return its result as tab-separated text."""

    def stream(self, sql: str, parameters: Parameters, form: str) -> Generator[bytes, None, None]:
        """Yield the result of a SELECT in one of ClickHouse's formats, in pieces of any size."""

    def insert(self, table: str, lines: bytes | Generator[bytes, None, None]) -> None: ...

    def close(self) -> None: ...


def query_error(place: str, message: str, code: int | None = None) -> QueryError:
    """Make an error of the part of ClickHouse's message that helps a person."""
    return QueryError(f"{place}: {_NOISE.sub('', message)[:500]}", code)
