"""The server under slow queries, slow clients and a failing ClickHouse."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from http.client import IncompleteRead
from itertools import count

import msgspec
import pytest

from streams.api import query_pool, serve
from streams.endpoints import determined
from streams.errors import UnreachableError
from streams.settings import Settings
from tests.support.servers.http import running_server

EXPORT = (
    "/resources/allocation/raw?timestamp_after=2024-01-01T00:00:00Z&timestamp_before=2025-01-01T00:00:00Z"
)
ONE_AT_A_TIME = msgspec.convert({"http": {"maxQueries": 1}}, Settings)


def test_slow_queries_block_no_probe_and_their_line_is_bounded(warehouse, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(query_pool, "MAX_WAITING", 1)
    monkeypatch.setattr(warehouse, "query", lambda *_: release.wait(120) and [])
    with running_server(warehouse, ONE_AT_A_TIME) as server, ThreadPoolExecutor(3) as clients:
        answers = as_completed([clients.submit(server.ask, "/api/v1/clusters") for _ in range(3)])
        try:
            assert next(answers).result().status == 429
            assert server.get("/healthz") == "ok\n"
        finally:
            release.set()
        assert [each.result().status for each in answers] == [200, 200]


def test_an_export_is_sent_as_it_comes_and_ends_when_the_client_leaves(warehouse, monkeypatch):
    ended = threading.Event()

    def endless(*_, **__):
        try:
            yield from (f"{row}\n" * 1000 for row in count())
        finally:
            ended.set()

    monkeypatch.setattr(determined, "raw_export", endless)
    with running_server(warehouse, ONE_AT_A_TIME) as server:
        with server.connect() as connection:
            connection.request("GET", EXPORT)
            with connection.getresponse() as response:
                assert response.readline() == b"0\n"
                assert server.get("/api/v1/clusters") == []
        assert ended.wait(120)


@pytest.mark.parametrize("rows", [1, 100_000])
def test_an_export_that_fails_never_looks_complete(warehouse, monkeypatch, rows):
    def failing(*_, **__):
        yield "row\n" * rows
        raise UnreachableError("ClickHouse did not answer")

    monkeypatch.setattr(determined, "raw_export", failing)
    with running_server(warehouse) as server:
        if rows == 1:
            answer = server.ask(EXPORT)
            assert (answer.status, answer.json()["error"]["error"]) == (503, "ClickHouse did not answer")
        else:
            with pytest.raises((IncompleteRead, ConnectionError)):
                server.ask(EXPORT)


@pytest.mark.parametrize("turns", range(6))
async def test_a_client_that_connects_as_the_server_stops_is_not_left_hanging(turns):
    async with serve(None, Settings(), "0") as address:
        client = socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2])), timeout=10)
        client.sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        for _ in range(turns):
            await asyncio.sleep(0)
    with client, suppress(ConnectionError):
        assert (await asyncio.to_thread(client.recv, 12)) in (b"", b"HTTP/1.0 200")
