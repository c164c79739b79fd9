import json

import pytest

from streams.kafka.sink import SinkConsumer
from streams.messages.base import encode
from streams.warehouse import QueryError
from tests.support.connector import running
from tests.support.servers.kafka import eventually
from tests.support.warehouse import allocation

ROWS = [encode(allocation(f"p{index}", "2026-03-02T09:00", "2026-03-02T10:00")) for index in range(10)]


@pytest.fixture
async def client(kafka):
    async with kafka.client() as client:
        yield client


async def publish(client, rows):
    """Returns a probe of whether a group has committed them all."""
    ledger = client.partition_of(client.topics.ledger, "test")
    end = (await client.write(ledger, [(b"test", row) for row in rows])).stop

    async def committed(group):
        return await client.committed(group, ledger) == end

    return committed


def count(warehouse, view):
    return warehouse.query(f"SELECT count() AS n FROM {view}")[0]["n"]


async def test_one_unreadable_record_stops_nothing(kafka, client, warehouse):
    """https://github.com/ClickHouse/ClickHouse/issues/6916"""
    poison = ROWS[3].replace(b'"gpuNumerator":1', b'"gpuNumerator":"many"')
    committed, group = await publish(client, [*ROWS[:3], poison, *ROWS[4:]]), client.topics.sink_group("w")

    async def set_aside():
        return await committed(group) and count(warehouse, "dead_letters")

    async with running(SinkConsumer(client, kafka.settings(), warehouse).run(group)):
        await eventually(set_aside)
    assert count(warehouse, "allocations") == 9
    [dead_letter] = [json.loads(record.value) for record in await kafka.records("dead-letters")]
    assert dead_letter["place"].endswith("offset 3") and "gpuNumerator" in dead_letter["cause"]
    assert dead_letter["content"] == poison.decode()


async def test_rows_wait_in_the_topic_while_clickhouse_refuses_them(kafka, client, warehouse, monkeypatch):
    attempts = []

    def refuse(*_):
        attempts.append(1)
        raise QueryError("ClickHouse: no space left", 243)

    async def retried():
        return len(attempts) >= 2

    committed, group = await publish(client, ROWS), client.topics.sink_group("w")
    monkeypatch.setattr(warehouse, "insert", refuse)
    async with running(SinkConsumer(client, kafka.settings(), warehouse).run(group)):
        await eventually(retried)
        assert not await committed(group)
        assert client.retrier.waiting_for() == ["ClickHouse: no space left"]
        monkeypatch.undo()
        await eventually(lambda: committed(group))
    assert (count(warehouse, "allocations"), count(warehouse, "dead_letters")) == (10, 0)
