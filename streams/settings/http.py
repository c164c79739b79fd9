"""The HTTP API."""

from typing import Annotated

import msgspec

from streams.settings.section import Section


class HttpSettings(Section, frozen=True):
    listen: str | None = None
    """`HOST:PORT`. Any address but loopback needs a token."""
    token_file: str | None = None
    """Holds the bearer token, unless `SLOTSTREAM_HTTP_TOKEN` does."""
    max_queries: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    """How many reports are computed at once."""
    max_rows: Annotated[int, msgspec.Meta(ge=1)] = 200_000
    """A longer report is refused. Determined's routes stream, and have no limit."""
