"""`--clickhouse URL`, over HTTPS to a front for chDB.

To run against a real server, set SLOTSTREAM_TEST_CLICKHOUSE to `http://user:password@host:port`.
"""

import json
import os
import ssl
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import chdb
import pytest
import trustme
import yaml

from streams.access.tokens import check_token
from streams.endpoints import jobs
from streams.endpoints.reader import Reader
from streams.errors import InvalidInputError, SlotstreamError, UnreachableError
from streams.ledger.census import take_census
from streams.settings import Settings
from streams.settings.warehouse import WarehouseSettings
from streams.timestamps import HOUR
from streams.warehouse import QueryError, open_warehouse
from streams.warehouse.backends.server import PASSWORD_VARIABLE
from streams.warehouse.queries.clusters import identity
from tests.support.servers.clickhouse_front import PASSWORD, USER, ClickHouseFront
from tests.support.two_teams import store_two_teams
from tests.support.warehouse import allocation, mark, worked_example
from tools.stack.processes import free_ports

REAL_SERVER = os.environ.get("SLOTSTREAM_TEST_CLICKHOUSE")
needs_front = pytest.mark.skipif(
    REAL_SERVER is not None, reason="it spoils the server's answers or credentials"
)


@pytest.fixture
def server(tmp_path):
    """An empty database: its `url`, and the `settings` and `options` that reach it."""
    database = f"test_{uuid.uuid4().hex}"
    if REAL_SERVER:
        url = f"{REAL_SERVER}/{database}"
        yield SimpleNamespace(url=url, settings=Settings(), options=[f"--clickhouse={url}"])
        with suppress(SlotstreamError), open_warehouse(tmp_path, url, Settings()) as warehouse:
            warehouse.execute(f"DROP DATABASE {database}")
        return
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    ca_file, password_file, config = (tmp_path / name for name in ("ca.pem", "password", "config.yaml"))
    authority.cert_pem.write_to_path(ca_file)
    password_file.write_text(f"{PASSWORD}\r\n", encoding="utf-8-sig")
    config.write_text(
        yaml.safe_dump({"warehouse": {"caFile": str(ca_file), "passwordFile": str(password_file)}})
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), ClickHouseFront) as front:
        front.socket = context.wrap_socket(front.socket, server_side=True)
        front.engine, front.spoil = str(tmp_path / "engine"), lambda answer: answer
        with closing(chdb.connect(front.engine)):
            threading.Thread(target=front.serve_forever, args=[0.01]).start()
            url = f"https://{USER}@127.0.0.1:{front.server_port}/{database}"
            yield SimpleNamespace(
                url=url,
                settings=Settings(warehouse=WarehouseSettings(str(password_file), str(ca_file))),
                options=[f"--clickhouse={url}", f"--config={config}"],
                front=front,
            )
            front.shutdown()


def test_writers_that_start_together_share_one_history(cli, server, tmp_path):
    def write(records):
        with open_warehouse(tmp_path, server.url, server.settings, write=True) as warehouse:
            warehouse.store(records)
            return identity(warehouse)

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(write, [worked_example(), [*worked_example(), mark("2024-02-03")]])
    assert first == second != str(uuid.UUID(int=0))
    rows = json.loads(
        cli("usage", "--by=label:nlp", "--filter=user=alice", "--filter=user=o'b", "-ojson", *server.options)
    )
    assert [(row["key"], row["gpuHours"]) for row in rows] == [("(empty)", 52)]
    assert cli("sql", "SELECT count() AS n FROM allocations", "-ocsv", *server.options) == "n\n3\n"
    with pytest.raises(QueryError, match="nowhere"):
        cli("sql", "SELECT * FROM nowhere", *server.options)
    cli("backup", tmp_path / "backup", *server.options)
    cli("restore", tmp_path / "backup", *server.options)
    assert cli("resources", "agg", "2024-02", "2024-02", "--monthly", *server.options).endswith(
        ",158400.000000\n"
    )


def test_a_reader_creates_nothing(cli, server):
    with pytest.raises(SlotstreamError, match="does not exist"):
        cli("usage", *server.options)


@needs_front
def test_credentials_are_checked_and_never_shown(server, tmp_path, monkeypatch):
    trusting = Settings(warehouse=WarehouseSettings(ca_file=server.settings.warehouse.ca_file))
    with pytest.raises(QueryError, match="Authentication failed") as refusal:
        open_warehouse(tmp_path, server.url.replace("@", ":wrong-word@"), trusting, write=True)
    assert "wrong-word" not in str(refusal.value)
    monkeypatch.setenv(PASSWORD_VARIABLE, PASSWORD)
    with pytest.raises(UnreachableError, match="certificate verify failed"):
        open_warehouse(tmp_path, server.url, Settings(), write=True)
    with pytest.raises(SlotstreamError, match="schema is missing"):
        open_warehouse(tmp_path, server.url.rpartition("/")[0] + "/default", trusting)


@needs_front
def test_an_answer_that_fails_midway_is_never_taken_for_whole(server, tmp_path):
    with open_warehouse(tmp_path, server.url, server.settings, write=True) as warehouse:
        for ending, cause in [
            (b"Code: 241. DB::Exception: Out of memory\n", "Out of memory"),
            (b'{"exception": "Code: 241. DB::Exception: Out of memory"}\n', "Out of memory"),
            (b"\r\n__exception__\r\ntag\r\nCode: 241. DB::Exception: Out of memory\n", "Out of memory"),
            (b'{"number":', "broke off"),
        ]:
            server.front.spoil = lambda answer, ending=ending: answer + ending
            with pytest.raises(SlotstreamError, match=cause):
                warehouse.query("SELECT number FROM numbers(3)")


@needs_front
@pytest.mark.parametrize(("of_account", "in_effect"), [(0, 1), (2, 2)])
def test_a_reader_is_read_only_and_asks_replicas_to_catch_up(server, tmp_path, of_account, in_effect):
    open_warehouse(tmp_path, server.url, server.settings, write=True).close()
    server.front.readonly = of_account
    with open_warehouse(tmp_path, server.url, server.settings) as warehouse:
        sql = "SELECT getSetting('readonly') AS r, getSetting('select_sequential_consistency') AS s"
        assert warehouse.query(sql) == [{"r": in_effect, "s": 1}]


def test_a_full_census_passes_a_proxy_that_limits_urls(server, tmp_path):
    kept, lost = allocation("kept", 0), allocation("lost", 0)
    uids = [kept.uid, *(str(uuid.uuid4()) for _ in range(1999))]
    with open_warehouse(tmp_path, server.url, server.settings, write=True) as warehouse:
        warehouse.store([kept, lost, mark(HOUR)])
        warehouse.store([*take_census(kept.cluster, "pods", uids, 2 * HOUR), mark(2 * HOUR)])
        assert warehouse.query("SELECT pod FROM allocations WHERE open") == [{"pod": "kept"}]


def test_a_server_that_is_down_is_named(tmp_path):
    [port] = free_ports(1)
    with pytest.raises(
        UnreachableError, match=f"ClickHouse at http://127.0.0.1:{port} did not answer"
    ) as failure:
        open_warehouse(tmp_path, f"http://me:hunter2@127.0.0.1:{port}", Settings())
    assert "hunter2" not in str(failure.value)


@pytest.mark.parametrize(
    "url",
    [
        "127.0.0.1:8123",
        "tcp://me:hunter2@127.0.0.1:9000",
        "http://me:hunter2@127.0.0.1:x",
        "http://127.0.0.1/a`b",
    ],
)
def test_a_malformed_url_is_not_repeated(tmp_path, url):
    with pytest.raises(InvalidInputError, match="--clickhouse takes") as failure:
        open_warehouse(tmp_path, url, Settings())
    assert "hunter2" not in str(failure.value)


def test_tokens_and_scopes_work_on_a_server(cli, server):
    with open_warehouse(None, server.url, server.settings, write=True) as warehouse:
        store_two_teams(warehouse)
        token = cli("token", "create", "--team", "vision", *server.options).strip()
        reader = Reader(warehouse, Settings(), check_token(warehouse, token))
        found = jobs.jobs.compute(reader, jobs.JobListParameters())
        assert {job.job for job in found} == {"steady", "small", "behind-a-head"}
        cli("token", "revoke", token, *server.options)
        with pytest.raises(SlotstreamError, match="was revoked"):
            check_token(warehouse, token)
