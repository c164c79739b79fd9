"""Makes and checks access tokens."""

import hashlib
import hmac
import re
import secrets
import time
from typing import Literal

from streams.access.scope import Viewer
from streams.errors import UnauthenticatedError
from streams.timestamps import format_time
from streams.warehouse import Warehouse
from streams.warehouse.tokens import CreateToken, StoredToken, find_token

_ISSUED = re.compile(r"sst_(?P<id>[0-9a-f]{12})_[0-9a-f]{64}")


def create_token(
    warehouse: Warehouse, role: Literal["admin", "team", "user"], name: str, lifetime_ms: int
) -> tuple[str, StoredToken]:
    """Make a token and store its hash. The token is returned, and cannot be read again."""
    token_id, now = secrets.token_hex(6), time.time_ns() // 10**6
    token = f"sst_{token_id}_{secrets.token_hex(32)}"
    stored = StoredToken(
        id=token_id, digest=_digest(token), role=role, name=name, created=now, expires=now + lifetime_ms
    )
    warehouse.change(CreateToken(stored))
    return token, stored


def id_of(token: str) -> str | None:
    """The ID within a token that `create_token` made. None for any other text."""
    found = _ISSUED.fullmatch(token)
    return found["id"] if found else None


def check_token(warehouse: Warehouse, token: str) -> Viewer:
    """Return whom a token stands for. Nothing is cached, so that revoking it takes effect at once."""
    stored = find_token(warehouse, id_of(token) or "")
    if stored is None or not hmac.compare_digest(stored.digest, _digest(token)):
        raise UnauthenticatedError("the token is not known here")
    if stored.state() != "active":
        ended = "was revoked" if stored.revoked else "expired"
        raise UnauthenticatedError(f"the token {ended} at {format_time(stored.revoked or stored.expires)}")
    return Viewer(stored.role, stored.name)


def _digest(token: str) -> str:
    # 256 random bits cannot be guessed, so a salt or a slow hash would add nothing.
    return hashlib.sha256(token.encode()).hexdigest()
