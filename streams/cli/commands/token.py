"""`slotstream token`."""

from typing import Literal

import click

from streams.access.tokens import create_token, id_of
from streams.cli.options import Common, history_options, output_option
from streams.cli.render.output import note, print_chunks, print_rows
from streams.errors import InvalidInputError
from streams.settings.section import parse_duration
from streams.timestamps import DAY, format_time
from streams.warehouse import Warehouse, open_warehouse
from streams.warehouse.tokens import RevokeToken, stored_tokens

_LONGEST_DAYS = 3650
_COLUMNS = {name: name.upper() for name in ("id", "role", "name", "state", "created", "expires", "revoked")}


@click.group("token")
def command() -> None:
    """Create, list or revoke access tokens."""


@command.command("create")
@click.option("--team", metavar="NAME", help="Sees what the billing rules give to this team.")
@click.option("--user", metavar="NAME", help="Sees this user's own use.")
@click.option("--admin", is_flag=True, help="Sees everything.")
@click.option("--expires", default="90d", show_default=True, metavar="DURATION", help="How long it lasts.")
@history_options
def create(common: Common, team: str | None, user: str | None, admin: bool, expires: str) -> None:
    """Print a new token. Only its hash is stored, so it cannot be shown again."""
    if (team is not None) + (user is not None) + admin != 1:
        raise click.UsageError("choose one of --team, --user and --admin")
    role: Literal["admin", "team", "user"] = "admin" if admin else "user" if team is None else "team"
    name, lifetime = team or user or "", parse_duration(expires)
    if not admin and not (0 < len(name) <= 253 and name.isprintable()):
        raise InvalidInputError(f"--{role} takes a name of 1 to 253 printable characters")
    if not 0 < lifetime <= _LONGEST_DAYS * DAY:
        raise InvalidInputError(f"--expires must be above 0 and at most {_LONGEST_DAYS}d")
    with _open(common) as warehouse:
        token, stored = create_token(warehouse, role, name, lifetime)
    print_chunks([token, "\n"])
    note(f"Created token {stored.id}, which expires at {format_time(stored.expires)}. It is not shown again.")


@command.command("list")
@output_option
@history_options
def list_tokens(common: Common, output: str) -> None:
    """Show every token that was created, the oldest first."""
    with _open(common) as warehouse:
        tokens = stored_tokens(warehouse)
    rows = [
        {
            "id": token.id,
            "role": token.role,
            "name": token.name or None,
            "state": token.state(),
            "created": format_time(token.created),
            "expires": format_time(token.expires),
            "revoked": format_time(token.revoked) if token.revoked else None,
        }
        for token in tokens
    ]
    if rows or output != "table":
        print_rows(rows, _COLUMNS, output)
    else:
        note("No token has been created: see `slotstream token create --help`.")


@command.command("revoke")
@click.argument("given", metavar="ID")
@history_options
def revoke(common: Common, given: str) -> None:
    """End a token now. ID is as `token list` shows it, or the whole token."""
    token_id = id_of(given) or given.encode(errors="replace").decode()
    with _open(common) as warehouse:
        warehouse.change(RevokeToken(token_id))
    note(f"Revoked token {token_id}.")


def _open(common: Common) -> Warehouse:
    """Open a history that exists: a token in a new one, made by a misspelt name, would work nowhere."""
    return open_warehouse(common.data_folder, common.clickhouse, common.settings)
