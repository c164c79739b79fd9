"""The HTTP API."""

from typing import Annotated

import msgspec

from streams.settings.section import Section


class ProxySettings(Section, frozen=True):
    """A proxy that signs users in, and names them to us."""

    secret_file: str
    """Holds the secret by which the proxy's requests are told from others."""
    user_header: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9-]+$")] = "X-Forwarded-User"
    administrators: tuple[str, ...] = ()


class HttpSettings(Section, frozen=True):
    listen: str | None = None
    """`HOST:PORT`. Any address but loopback needs a token."""
    token_file: str | None = None
    """Holds the bearer token, unless `SLOTSTREAM_HTTP_TOKEN` does."""
    proxy: ProxySettings | None = None
    max_queries: Annotated[int, msgspec.Meta(ge=1, le=64)] = 4
    """How many reports are computed at once."""
    max_rows: Annotated[int, msgspec.Meta(ge=1)] = 200_000
    """A longer report is refused. Determined's routes stream, and have no limit."""
