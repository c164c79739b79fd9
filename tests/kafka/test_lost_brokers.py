"""The parts that `make chaos` puts through a real broker's loss."""

import asyncio

import pytest
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from streams.kafka.connections import Connections
from streams.kafka.lost_brokers import lost_brokers
from tests.chaos.network import network


@pytest.mark.parametrize(
    ("listings", "lost"),
    [
        pytest.param({"a": "abc", "b": "abc", "c": "abc"}, "", id="all is well"),
        pytest.param({"a": "abc", "b": "abc"}, "", id="one is silent, and still listed"),
        pytest.param({"a": "ab", "b": "ab"}, "c", id="one is silent and fenced"),
        pytest.param({"a": "ab", "b": "ab", "c": "abc"}, "c", id="one does not know that it is fenced"),
        pytest.param({"a": "ab", "b": "abc", "c": "abc"}, "", id="one has yet to hear of a return"),
        pytest.param({"a": "a"}, "bc", id="one is left"),
        pytest.param({"a": "a", "b": "b"}, "", id="each denies the other"),
        pytest.param({}, "", id="nobody answers"),
    ],
)
def test_a_broker_is_lost_when_no_other_lists_it(listings, lost):
    assert lost_brokers(set("abc"), {name: set(listed) for name, listed in listings.items()}) == set(lost)


async def test_all_that_waits_for_a_shunned_broker_fails_at_once(kafka_server):
    connections, broker = Connections(), kafka_server.process
    with network() as proxies:
        address = ("127.0.0.1", proxies.route(broker.name, int(kafka_server.address.rpartition(":")[2])))
        established = await connections.open(*address)
        async with proxies.partition(broker, [broker.name]):
            request = asyncio.ensure_future(established.send(MetadataRequest([])))
            opening = asyncio.create_task(connections.open(*address))
            assert not (await asyncio.wait([request, opening], timeout=0.3))[0]
            connections.shun({address})
            assert not (await asyncio.wait([request, opening], timeout=20))[1]
        assert (type(request.exception()), type(opening.exception())) == (KafkaConnectionError, TimeoutError)
        with pytest.raises(KafkaConnectionError, match="has left its cluster"):
            await connections.open(*address)
        connections.readmit([address])
        await (await connections.open(*address)).close()
