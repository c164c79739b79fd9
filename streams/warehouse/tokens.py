"""The stored access tokens."""

import time
from typing import Literal

import msgspec

from streams.errors import InvalidInputError
from streams.warehouse.base import Change, Row, Warehouse

TOKEN_TABLE = "access_tokens"


class StoredToken(msgspec.Struct, kw_only=True):
    id: str
    digest: str
    role: Literal["admin", "team", "user"]
    name: str
    """The team's or the user's."""
    created: int
    expires: int
    revoked: int = 0
    """When it was revoked, or 0."""

    def state(self) -> Literal["active", "expired", "revoked"]:
        return "revoked" if self.revoked else "active" if time.time() * 1000 < self.expires else "expired"


def stored_tokens(warehouse: Warehouse) -> list[StoredToken]:
    """Every token ever created, the oldest first."""
    rows = warehouse.query(f"SELECT * FROM {TOKEN_TABLE} FINAL ORDER BY created, id")
    return msgspec.convert(rows, list[StoredToken])


def find_token(warehouse: Warehouse, token_id: str) -> StoredToken | None:
    rows = warehouse.query(f"SELECT * FROM {TOKEN_TABLE} FINAL WHERE id = {{id:String}}", {"id": token_id})
    return msgspec.convert(rows[0], StoredToken) if rows else None


def has_tokens(warehouse: Warehouse) -> bool:
    return bool(list(warehouse.stream(f"SELECT 1 FROM {TOKEN_TABLE} LIMIT 1")))


class CreateToken(Change):
    token: StoredToken

    def apply(self, warehouse: Warehouse) -> list[Row]:
        teams = [row["team"] for row in warehouse.query("SELECT DISTINCT team FROM teams ORDER BY team")]
        if self.token.role == "team" and self.token.name not in teams:
            remedy = f"choose one of {', '.join(teams)}" if teams else "see `slotstream billing apply`"
            raise InvalidInputError(f"the billing rules have no team {self.token.name!r}: {remedy}")
        warehouse.insert(TOKEN_TABLE, msgspec.json.encode(self.token))
        return []


class RevokeToken(Change):
    """Revoking a token again changes nothing."""

    id: str

    def apply(self, warehouse: Warehouse) -> list[Row]:
        token = find_token(warehouse, self.id)
        if token is None:
            # The argument is not repeated, in case it is a secret.
            raise InvalidInputError("no token has that ID: `slotstream token list` shows them")
        if not token.revoked:
            token.revoked = time.time_ns() // 10**6
            warehouse.insert(TOKEN_TABLE, msgspec.json.encode(token))
        return []
