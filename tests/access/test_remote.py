"""Commands with `--server`."""

import ssl
import subprocess
import sys
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
import trustme
from click.testing import CliRunner

from streams.cli import slotstream
from streams.cli.client import Client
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
    *("waste --by pool", "shadow report"),
    *("usage --share-idle --period hourly --tz Asia/Tokyo", "usage --focus --tz Asia/Tokyo"),
    *("usage --filter user=nobody", "usage --cluster prod", "usage --by colour", "explain ml/smal"),
    *(f"top node n2 -d --at {stamp('09:10')}", "top node -m share", "events --type placed --limit 2 -o yaml"),
    *(f"resources raw {WINDOW}", f"resources raw {WINDOW} --json", f"resources allocations {WINDOW}"),
    *(f"resources aggregated {DAY} {DAY}", "resources aggregated 2026-03 2026-03 --monthly --json"),
]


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


def test_a_laptop_needs_two_variables_and_does_not_load_clickhouse(server, tokens, monkeypatch):
    monkeypatch.setenv("SLOTSTREAM_SERVER", server.url)
    monkeypatch.setenv("SLOTSTREAM_HTTP_TOKEN", tokens["team"])
    command = [sys.executable, "-X", "importtime", "-m", "streams", "usage"]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert ("alice" in result.stdout, RIVAL in result.stdout) == (True, False)
    assert [name for name in ("msgspec", "chdb", "clickhouse_connect") if name in result.stderr] == [
        "msgspec"
    ]
    assert "(other)/(other)" in run("top node -d")[0]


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
