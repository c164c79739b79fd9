"""Tokens, and users whom a proxy names."""

import json
import subprocess
import sys
import time

import click
import msgspec
import pytest

from streams.access.tokens import id_of
from streams.api.authentication import PROXY_SECRET_HEADER
from streams.errors import InvalidInputError, UnreachableError
from streams.settings import Settings
from streams.warehouse import open_warehouse
from tests.support.servers.http import running_server
from tests.support.warehouse import store_billing

SCOPE = "/api/v1/scope"
SECRET = "known-only-to-the-proxy"
TEAMS = [
    {"name": "vision", "users": ["alice"]},
    {"name": "speech", "users": ["bob"], "to": "2020-01-01"},
]


def bearing(server, token, path=SCOPE):
    return server.ask(path, Authorization=f"Bearer {token}")


def test_a_token_works_from_its_creation_to_its_revocation_while_the_folder_is_held(
    cli, warehouse, data_folder, monkeypatch
):
    def elsewhere(*words):
        command = [sys.executable, "-m", "streams", "token", *words, "--data", data_folder]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    store_billing(warehouse, {"teams": TEAMS})
    monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", "the-servers-own")
    with running_server(warehouse) as server:
        [token] = elsewhere("create", "--team", "vision").splitlines()
        assert bearing(server, token).json() == {"admin": False, "user": None, "team": "vision"}
        assert bearing(server, "the-servers-own").json()["admin"]
        assert bearing(server, token[:-64] + "0" * 64).status == 401
        assert token[-64:] not in str(warehouse.query("SELECT * FROM access_tokens"))

        elsewhere("revoke", id_of(token))
        refusal = bearing(server, token)
        assert (refusal.status, "was revoked" in refusal.text) == (401, True)
    [listed] = json.loads(cli("token", "list", "-o", "json", "--data", data_folder))
    assert (listed["id"], listed["name"], listed["state"]) == (id_of(token), "vision", "revoked")


def test_a_token_lasts_90_days_unless_told_otherwise(cli, warehouse, data_folder, monkeypatch):
    short, usual = (
        cli("token", "create", "--admin", *more, "--data", data_folder).strip()
        for more in (["--expires", "1h"], [])
    )
    now = time.time()
    with running_server(warehouse) as server:
        for days, statuses in (0, [200, 200]), (89, [401, 200]), (91, [401, 401]):
            monkeypatch.setattr("streams.warehouse.tokens.time.time", lambda days=days: now + days * 86400)
            assert [bearing(server, each).status for each in (short, usual)] == statuses


def test_once_a_token_exists_leaving_it_out_shows_nothing(cli, warehouse, data_folder):
    with running_server(warehouse) as server:
        assert server.get(SCOPE)["admin"]
        cli("token", "create", "--user", "alice", "--data", data_folder)
        assert [server.ask(path).status for path in ("/api/v1/master/config", SCOPE)] == [401, 401]


def down(*_):
    raise UnreachableError("ClickHouse did not answer")


def test_a_server_that_has_taken_a_token_stays_closed_without_clickhouse(
    cli, warehouse, data_folder, monkeypatch
):
    token = cli("token", "create", "--user", "alice", "--data", data_folder).strip()
    with running_server(warehouse) as server:
        assert bearing(server, token).status == 200
        monkeypatch.setattr(warehouse, "lines", down)
        assert [server.ask(path).status for path in ("/metrics", "/api/v1/master/config")] == [401, 401]


def test_without_clickhouse_an_open_server_still_gives_its_metrics(warehouse, monkeypatch):
    monkeypatch.setattr(warehouse, "lines", down)
    with running_server(warehouse) as server:
        assert [server.ask(path).status for path in ("/metrics", SCOPE)] == [200, 503]


def test_a_restore_brings_no_token_back(cli, data_folder, tmp_path):
    token = cli("token", "create", "--admin", "--data", data_folder).strip()
    cli("backup", tmp_path / "backup", "--data", data_folder)
    cli("token", "revoke", token, "--data", data_folder)
    for folder in data_folder, tmp_path / "new":
        cli("restore", tmp_path / "backup", "--data", folder)
        with open_warehouse(folder, None, Settings()) as warehouse, running_server(warehouse) as server:
            assert bearing(server, token).status == 401


def test_the_commands_name_their_mistakes(cli, warehouse, data_folder):
    store_billing(warehouse, {"teams": TEAMS})
    for words, cause in {
        "create": "choose one of",
        "create --admin --user alice": "choose one of",
        "create --team visoin": "choose one of speech, vision",
        "create --user=": "a name of 1 to 253",
        "create --admin --expires 0": "above 0",
        "create --admin --expires soon": "not a duration",
        "revoke 0123456789ab": "no token has that ID",
    }.items():
        with pytest.raises((InvalidInputError, click.UsageError), match=cause):
            cli("token", *words.split(), "--data", data_folder)


def behind_a_proxy(tmp_path, secret=SECRET):
    (tmp_path / "secret").write_text(f"{secret}\n")
    proxy = {"secretFile": str(tmp_path / "secret"), "administrators": ["root"]}
    return msgspec.convert({"http": {"proxy": proxy}}, Settings)


def test_a_named_user_is_believed_only_from_the_proxy(warehouse, tmp_path, monkeypatch):
    def named(user, secret=SECRET):
        return server.ask(SCOPE, **{"X-Forwarded-User": user, PROXY_SECRET_HEADER: secret})

    store_billing(warehouse, {"teams": TEAMS})
    with running_server(warehouse, behind_a_proxy(tmp_path)) as server:
        assert named("alice").json() == {"admin": False, "user": "alice", "team": "vision"}
        assert named("bob").json() == {"admin": False, "user": "bob", "team": None}
        assert named("root").json()["admin"]
        twice = {"X-Forwarded-User": "root", "x-forwarded-user": "bob", PROXY_SECRET_HEADER: SECRET}
        refused = [named("root", ""), named("root", "wrong"), named(""), server.ask(SCOPE, **twice)]
        assert {each.status for each in (*refused, server.ask(SCOPE))} == {401}
    monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", "the-servers-own")
    with running_server(warehouse) as server:
        assert named("root", "").status == 401


def test_a_short_secret_for_the_proxy_is_refused(tmp_path):
    with (
        pytest.raises(InvalidInputError, match="at least 16"),
        running_server(None, behind_a_proxy(tmp_path, "abc")),
    ):
        pass
