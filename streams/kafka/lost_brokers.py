"""Finds the brokers that their cluster has given up on, and keeps this process away from them.

Such a broker may be silent, so that each request to it runs to its time limit. Or it may only be cut off from its
controller, and go on answering as the leader of partitions that have moved. Its clients would then wait for ever.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from aiokafka import errors
from aiokafka.conn import AIOKafkaConnection, collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from streams.kafka.connections import CONNECTIONS, Address

log = logging.getLogger(__name__)
_WITNESSES = 3
_ASK_SECONDS = 0.5


def lost_brokers(known: set[Address], listings: Mapping[Address, set[Address]]) -> set[Address]:
    """Return the brokers that others were asked about, and that none of them lists. Its own word does not count."""
    lost = set()
    for broker in known:
        others = [listed for witness, listed in listings.items() if witness != broker]
        if others and not any(broker in listed for listed in others):
            lost.add(broker)
    # Brokers that deny each other have left no one to turn to.
    return lost if listings.keys() - lost else set()


class BrokerWatch:
    """Keeps asking a few brokers which brokers are alive."""

    def __init__(self, hosts: Sequence[str], options: Mapping[str, Any]) -> None:
        self._hosts = hosts
        self._options = options
        self._known: dict[Address, None] = {}
        """By advertised address, in the order in which they are to be tried as witnesses."""
        self._asked: set[Address] = set()
        self._listings: dict[Address, set[Address]] = {}
        self._lost: set[Address] = set()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for host, port, _ in collect_hosts(self._hosts):
                    tasks.create_task(self._learn_addresses((host, port)))
                for _ in range(_WITNESSES):
                    tasks.create_task(self._keep_a_witness())
        finally:
            CONNECTIONS.readmit(self._lost)

    async def _learn_addresses(self, bootstrap: Address) -> None:
        """A bootstrap address may stand for any broker, so it cannot be a witness."""
        while not self._known:
            with suppress(errors.KafkaError, OSError):
                connection = await create_conn(*bootstrap, **self._options)
                try:
                    await self._ask(connection)
                finally:
                    connection.close()
            await asyncio.sleep(_ASK_SECONDS)

    async def _keep_a_witness(self) -> None:
        while True:
            unavailable = self._asked | self._lost
            if broker := next((each for each in self._known if each not in unavailable), None):
                self._asked.add(broker)
                with suppress(errors.KafkaError, OSError):
                    await self._listen_to(broker)
                self._asked.remove(broker)
                self._known[broker] = self._known.pop(broker)
                self._listings.pop(broker, None)
                self._judge()
            await asyncio.sleep(_ASK_SECONDS)

    async def _listen_to(self, broker: Address) -> None:
        connection = await create_conn(*broker, **self._options)
        try:
            while broker not in self._lost:
                # One that is still starting lists nobody, or not itself.
                if broker not in (listed := await self._ask(connection)):
                    return
                self._listings[broker] = listed
                self._judge()
                await asyncio.sleep(_ASK_SECONDS)
        finally:
            connection.close()

    async def _ask(self, connection: AIOKafkaConnection) -> set[Address]:
        listed = {(host, port) for _, host, port, *_ in (await connection.send(MetadataRequest([]))).brokers}
        self._known |= dict.fromkeys(listed)
        return listed

    def _judge(self) -> None:
        lost = lost_brokers(set(self._known), self._listings)
        for host, port in lost - self._lost:
            log.warning("Kafka no longer lists the broker at %s:%d, so it is avoided", host, port)
        CONNECTIONS.shun(lost - self._lost)
        CONNECTIONS.readmit(self._lost - lost)
        self._lost = lost
