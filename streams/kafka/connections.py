"""The connections of every aiokafka client in this process, so that all can be made to leave a broker at once."""

import asyncio
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from aiokafka.conn import AIOKafkaConnection, CloseReason
from aiokafka.errors import KafkaConnectionError

Address = tuple[str, int]


class Connections:
    """Faust's consumer runs in another thread, on a loop of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shunned: set[Address] = set()
        self._loops: WeakKeyDictionary[AIOKafkaConnection, asyncio.AbstractEventLoop] = WeakKeyDictionary()
        self._opening: dict[AIOKafkaConnection, asyncio.Timeout] = {}

    async def open(self, host: str, port: int, **options: Any) -> AIOKafkaConnection:
        """As aiokafka's `create_conn`. A client opens one at a time, so a silent broker holds up the others."""
        connection = AIOKafkaConnection(host, port, **options)
        with self._lock:
            if (host, port) in self._shunned:
                raise KafkaConnectionError(f"the broker at {host}:{port} has left its cluster")
            self._loops[connection] = asyncio.get_running_loop()
        async with asyncio.timeout(None) as self._opening[connection]:
            try:
                await connection.connect()
            finally:
                del self._opening[connection]
        return connection

    def shun(self, brokers: set[Address]) -> None:
        """Break the connections to these brokers, and refuse new ones. Their clients then ask for new metadata."""
        if not brokers:
            return
        with self._lock:
            self._shunned |= brokers
            for connection, loop in list(self._loops.items()):
                if (connection.host, connection.port) in brokers:
                    with suppress(RuntimeError):  # Its loop has been closed.
                        loop.call_soon_threadsafe(self._break, connection)

    def readmit(self, brokers: Iterable[Address]) -> None:
        with self._lock:
            self._shunned.difference_update(brokers)

    def _break(self, connection: AIOKafkaConnection) -> None:
        if (limit := self._opening.get(connection)) is None:
            connection.close(reason=CloseReason.CONNECTION_BROKEN)
        elif not limit.expired():
            limit.reschedule(0)


CONNECTIONS = Connections()
