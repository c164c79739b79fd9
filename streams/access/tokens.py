"""Makes and checks access tokens, and reads the one that a process is given."""

import hashlib
import hmac
import json
import os
import re
import secrets
import time
from pathlib import Path
from typing import Literal

from streams.access.scope import Viewer
from streams.errors import InvalidInputError, UnauthenticatedError
from streams.settings.http import HttpSettings
from streams.timestamps import format_time
from streams.warehouse import Warehouse
from streams.warehouse.tokens import CreateToken, StoredToken, find_token

TOKEN_VARIABLE = "SLOTSTREAM_HTTP_TOKEN"

_ISSUED = re.compile(r"sst_(?P<id>[0-9a-f]{12})_[0-9a-f]{64}")
_WORD = re.compile(r"[!-~]{1,4096}")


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


def read_token(settings: HttpSettings) -> str | None:
    """Read the bearer token from the environment, else from `http.tokenFile`. None if there is none."""
    if token := os.environ.get(TOKEN_VARIABLE):
        return _one_word(token, TOKEN_VARIABLE)
    return None if settings.token_file is None else read_secret(settings.token_file, "the token file")


def read_secret(path: str, what: str) -> str:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {what} {path}: {error.strerror}") from None
    return _one_word(content.decode(json.detect_encoding(content), "replace"), f"{what} {path}")


def _one_word(text: str, source: str) -> str:
    if not _WORD.fullmatch(text := text.strip()):
        raise InvalidInputError(f"{source} must hold one word of 1 to 4,096 ASCII characters")
    return text
