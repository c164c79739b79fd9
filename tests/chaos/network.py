"""Loopback proxies in front of the servers, at which one process can be cut off from some of them."""

import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache

import psutil


@contextmanager
def network():
    """It has a thread of its own, so that the brokers hear each other while the experiment's loop is blocked."""
    made = Network(loop := asyncio.new_event_loop())
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield made
    finally:
        asyncio.run_coroutine_threadsafe(made.close(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@dataclass(eq=False)
class _Cut:
    process: object
    servers: set[str]

    def hold(self, links):
        ports = cache(self._client_ports)
        for link in links:
            if link.server in self.servers and (
                link.server == self.process.name or link.client_port in ports()
            ):
                link.holds.add(self)
                link.adjust()

    def _client_ports(self):
        with suppress(psutil.NoSuchProcess):
            return {each.laddr.port for each in psutil.Process(self.process.pid).net_connections("tcp")}
        return set()


class Network:
    """As in a real partition, nothing is refused or reset, and what was sent arrives when the partition ends."""

    def __init__(self, loop):
        self.servers = set()
        self._loop = loop
        self._listeners = []
        self._links = set()
        self._cuts = set()

    def route(self, server, port):
        """Returns the port of a new proxy for that server."""
        opening = self._loop.create_server(lambda: _Link(self, server, port), "127.0.0.1", 0)
        self._listeners.append(listener := asyncio.run_coroutine_threadsafe(opening, self._loop).result())
        self.servers.add(server)
        return listener.sockets[0].getsockname()[1]

    @asynccontextmanager
    async def partition(self, process, servers):
        """Holds the process's connections to these servers. If it is one of them, nobody reaches it either."""
        cut = _Cut(process, set(servers))
        try:
            await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._begin(cut), self._loop))
            yield
        finally:
            self._loop.call_soon_threadsafe(self._end, cut)

    def add(self, link):
        self._links.add(link)
        for cut in self._cuts:
            cut.hold([link])

    def remove(self, link):
        self._links.discard(link)

    async def close(self):
        for listener in self._listeners:
            listener.close()
        for link in list(self._links):
            link.transport.abort()
        await asyncio.sleep(0.1)

    async def _begin(self, cut):
        self._cuts.add(cut)
        cut.hold(self._links)

    def _end(self, cut):
        self._cuts.discard(cut)
        for link in list(self._links):
            link.holds.discard(cut)
            link.adjust()


class _End(asyncio.Protocol):
    """One of a link's two sockets."""

    transport = other = None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        if not self.other.transport.is_closing():
            self.other.transport.write(data)

    def connection_lost(self, _):
        if self.other.transport:
            self.other.transport.close()


class _Link(_End):
    """The client's end, which opens the server's."""

    def __init__(self, network, server, port):
        self.server, self.holds = server, set()
        self._network, self._port, self._connecting = network, port, None
        self.other = _End()
        self.other.other = self

    def connection_made(self, transport):
        super().connection_made(transport)
        self.client_port = (transport.get_extra_info("peername") or ("", 0))[1]
        self._network.add(self)
        self.adjust()

    def connection_lost(self, error):
        self._network.remove(self)
        super().connection_lost(error)

    def adjust(self):
        if not (self.holds or self._connecting):
            self._connecting = asyncio.create_task(self._connect())
        for transport in filter(None, (self.transport, self.other.transport)):
            if self.holds or not self.other.transport:
                transport.pause_reading()
            else:
                transport.resume_reading()

    async def _connect(self):
        try:
            await asyncio.get_running_loop().create_connection(lambda: self.other, "127.0.0.1", self._port)
        except OSError:
            self.transport.abort()
        else:
            if self.transport.is_closing():
                self.other.transport.close()
            self.adjust()
