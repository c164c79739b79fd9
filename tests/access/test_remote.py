"""Commands that ask a running process: with `--server`, or because it holds their folder."""

import os
import re
import shutil
import ssl
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import msgspec
import pytest
import trustme
from click.testing import CliRunner

from streams.cli import slotstream
from streams.cli.client import Client
from streams.data_folder import HOLDER_FILE, Holder
from streams.endpoints import determined
from streams.errors import InvalidInputError, SlotstreamError, UnreachableError
from tests.support.builders import DAY, stamp
from tests.support.servers.http import running_server
from tests.support.two_teams import RIVAL

WINDOW = f"{stamp('00:00')} {stamp('23:00')}"
IN_EVERY_FORMAT = [
    *(
        "usage --by team,label",
        "usage --capacity",
        "usage --waits --by user",
        "top node",
        "top job --finished 5",
    ),
    *("top queue shared", "top idle", "explain ml/small", "events", "cluster list", "billing history"),
]
REPORTS = [
    *(f"{words} -o {form}" for words in IN_EVERY_FORMAT for form in ("table", "json", "csv")),
    *("waste --by pool", "shadow report", "job status ml/small --offline", "job status ml/none --offline"),
    *("job status ml/steady --offline -o json", "job logs ml/steady --offline", "invoice list"),
    *("usage --share-idle --period hourly --tz Asia/Tokyo", "usage --focus --tz Asia/Tokyo"),
    *("usage --filter user=nobody", "usage --cluster prod", "usage --by colour", "explain ml/smal"),
    *(f"top node n2 -d --at {stamp('09:10')}", "top node -m share", "events --type placed --limit 2 -o yaml"),
    *(f"resources raw {WINDOW}", f"resources raw {WINDOW} --json", f"resources allocations {WINDOW}"),
    *(f"resources aggregated {DAY} {DAY}", "resources aggregated 2026-03 2026-03 --monthly --json"),
]
READING = [
    *("usage", "usage --filter user=alice --filter user=carol", "top job", "top queue", "explain ml/small"),
    *("events", "waste", "me --user alice --range 2026-03", "invoice list", "invoice show 2026-03"),
    *("shadow report -o json", "cluster list", "billing history", "config history -o json"),
]
HEAVY = {
    *("chdb", "clickhouse_connect", "numpy", "pyarrow", "pandas", "aiohttp", "kubernetes", "urllib3", "yaml"),
    *("asyncio", "babel", "jinja2", "filelock", "streams.endpoints", "streams.reports", "streams.model"),
}


@pytest.fixture(scope="module")
def server(two_teams):
    with running_server(two_teams) as running:
        yield running


def run(words, *more, **variables):
    result = CliRunner().invoke(slotstream, [*words.split(), *map(str, more)], env=variables)
    assert result.exception is None or isinstance(result.exception, SlotstreamError), result.exception
    return result.stdout, result.stderr, str(result.exception or "")


@pytest.mark.parametrize("words", REPORTS)
def test_a_report_prints_what_it_prints_locally(server, two_teams, tokens, words):
    local = run(words, "--data", two_teams.folder)
    assert any(local)
    assert run(words, "--server", server.url, SLOTSTREAM_HTTP_TOKEN=tokens["admin"]) == local


def in_a_process(words, *more, **variables):
    """Return what a command prints, and the modules and packages that it has loaded."""
    command = [sys.executable, "-X", "importtime", "-m", "streams", *words.split(), *more]
    result = subprocess.run(command, check=True, capture_output=True, text=True, env=os.environ | variables)
    return result.stdout, set(re.findall(r"(?m)^import time:.*\| +(\S+)$", result.stderr))


@pytest.mark.parametrize("words", READING)
def test_a_reading_command_loads_nothing_that_computes(server, two_teams, tokens, words):
    expected = run(words, "--data", two_teams.folder)[0]
    for place in (("--data", two_teams.folder), ("--server", server.url)):
        printed, loaded = in_a_process(words, *place, SLOTSTREAM_HTTP_TOKEN=tokens["admin"])
        assert printed == expected != ""
        assert "streams.cli.client" in loaded
        assert loaded & {*HEAVY, "streams.warehouse"} == set()


def test_sql_and_help_load_no_more_than_they_need(server, two_teams):
    printed, loaded = in_a_process("sql -o csv --data", two_teams.folder, "SELECT 1 AS one")
    assert (printed.split(), loaded & HEAVY) == (["one", "1"], set())
    for words in ("--help", "top --help", "invoice --help", "job --help"):
        assert in_a_process(words)[1] & {*HEAVY, "msgspec", "click"} == {"click"}
    assert in_a_process("usage --help")[1] & HEAVY == set()


def test_a_held_folder_gives_what_the_holders_api_would_refuse(server, two_teams, tmp_path):
    (config := tmp_path / "config.yaml").write_text("billing: {prices: [{gpuHour: 1234}]}")
    for words in ("events --limit 20000", "usage --focus", f"usage --by total --config {config}"):
        printed = in_a_process(words, "--data", two_teams.folder)[0]
        assert printed == run(words, "--data", two_teams.folder)[0] != ""


def test_a_free_folder_is_opened_although_a_killed_holder_left_its_address(
    server, _migrated_folder, tmp_path
):
    folder = shutil.copytree(_migrated_folder, tmp_path / "data", symlinks=True)
    (folder / HOLDER_FILE).write_bytes(msgspec.json.encode(Holder(pid=1, url=server.url, secret="old")))
    assert "no running process holds" in run("config show --data", folder)[2]
    printed, loaded = in_a_process("usage -o json --data", folder)
    assert printed == "[]\n"
    assert loaded & HEAVY == {
        "chdb",
        "numpy",
        "pyarrow",
        "babel",
        "filelock",
        "streams.endpoints",
        "streams.reports",
    }


def test_a_laptop_needs_two_variables(server, tokens, monkeypatch):
    monkeypatch.setenv("SLOTSTREAM_SERVER", server.url)
    monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", tokens["team"])
    printed = run("usage")[0]
    assert ("alice" in printed, RIVAL in printed) == (True, False)
    assert "(other)/(other)" in run("top node -d")[0]
    assert "GPU-hours:" in run("job status ml/steady --offline")[0]
    assert "no training job" in run("job status rival-ns/rival-large --offline")[2]
    assert "did you mean alice" in run("usage --filter user=alise")[2]
    assert "did you mean n1" in run("usage --capacity --filter node=n1x")[2]
    assert "did you mean default" in run("waste --filter pool=defalt --filter cause=limit")[2]
    assert RIVAL not in run("usage --filter user=ival-user")[2]


def test_a_named_history_comes_before_the_variable_but_not_before_the_flag(server, two_teams, tokens):
    variables = {"SLOTSTREAM_SERVER": server.url, "SLOTSTREAM_HTTP_TOKEN": tokens["team"]}
    assert RIVAL in run("usage --data", two_teams.folder, **variables)[0]
    assert RIVAL not in "".join(run("usage --data", two_teams.folder, "--server", server.url, **variables))


@pytest.mark.parametrize(
    "words", ["sql", "backup file", "token list", "billing apply", "cluster delete test"]
)
def test_a_command_that_needs_the_history_says_so(server, words):
    assert "cannot use --server" in run(words, "--server", server.url)[2]
    assert "cannot use SLOTSTREAM_SERVER" in run(words, SLOTSTREAM_SERVER=server.url)[2]


def test_a_refusal_gives_its_cause(server, tokens):
    assert "set SLOTSTREAM_HTTP_TOKEN" in run("usage --server", server.url)[2]
    assert (
        "only an administrator"
        in run("config show --server", server.url, SLOTSTREAM_HTTP_TOKEN=tokens["team"])[2]
    )


@pytest.mark.parametrize("url", ["http://gpus.example", "gpus.example:8470", "HTTP://localhost.example"])
def test_a_token_is_not_sent_in_the_clear_to_another_host(url):
    # A client connects only when it is asked something.
    with pytest.raises(InvalidInputError, match="unencrypted"):
        Client(url, "token", allow_http=False, timeout=1)
    for address, token, allowed in (
        (url, "token", True),
        (url, None, False),
        ("http://[::1]:1", "token", False),
    ):
        Client(address, token, allowed, timeout=1)


@contextmanager
def https_front(authority, status, media):
    """Answers every request with `[]`. Yields its URL, and the paths and tokens that it was sent."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append((self.path, self.headers["Authorization"]))
            self.send_response(status)
            self.send_header("Content-Type", media)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            self.wfile.write(b"[]")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with HTTPServer(("127.0.0.1", 0), Handler) as front:
        front.socket = context.wrap_socket(front.socket, server_side=True)
        Thread(target=front.serve_forever, args=[0.01]).start()
        try:
            yield f"https://127.0.0.1:{front.server_port}/gpus/", seen
        finally:
            front.shutdown()


@pytest.mark.parametrize(
    ("status", "media", "works"),
    [(200, "application/json", True), (200, "text/html", False), (302, "text/html", False)],
)
def test_https_is_verified_and_a_sign_in_page_is_not_taken_for_an_answer(status, media, works):
    authority = trustme.CA()
    with https_front(authority, status, media) as (url, seen), authority.cert_pem.tempfile() as trusted:
        words = f"billing history -o json --server {url}"
        assert "SSL_CERT_FILE" in run(words, SLOTSTREAM_HTTP_TOKEN="t")[2]
        printed, _, failure = run(words, SLOTSTREAM_HTTP_TOKEN="t", SSL_CERT_FILE=trusted)
    assert seen == [("/gpus/api/v1/billing/history", "Bearer t")]
    assert printed == "[]\n" if works else "is not slotstream" in failure


def test_an_export_that_breaks_off_fails(cli, server, tokens, monkeypatch):
    def failing(*_):
        yield "row\n" * 100_000
        raise UnreachableError("ClickHouse did not answer")

    monkeypatch.setattr(determined, "raw_export", failing)
    monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", tokens["team"])
    with pytest.raises(UnreachableError, match="broke off"):
        cli("resources", "raw", *WINDOW.split(), "--server", server.url)
