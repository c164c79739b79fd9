"""A real server on loopback, in a thread of its own, so that tests can use blocking clients."""

import asyncio
import json
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from threading import Thread
from urllib.parse import urlencode

from streams.api import serve
from streams.settings import Settings


@dataclass
class Answer:
    status: int
    headers: dict
    text: str

    def json(self):
        return json.loads(self.text)


@dataclass
class Server:
    url: str

    def connect(self):
        return closing(HTTPConnection(self.url.removeprefix("http://"), timeout=120))

    def ask(self, path, query=None, method="GET", body=None, **headers):
        target = f"{path}?{urlencode(query, doseq=True)}" if query else path
        with self.connect() as connection:
            connection.request(method, target, json.dumps(body) if isinstance(body, dict) else body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read().decode())

    def get(self, path, query=None):
        answer = self.ask(path, query)
        assert answer.status == 200, answer.text
        return answer.json() if answer.headers.get_content_type() == "application/json" else answer.text


@contextmanager
def running_server(warehouse=None, settings=None, listen="0", health=None):
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = Thread(target=loop.run_forever)
    thread.start()

    def run(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        yield Server(run(stack.enter_async_context(serve(warehouse, settings or Settings(), listen, health))))
    finally:
        run(stack.aclose())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
