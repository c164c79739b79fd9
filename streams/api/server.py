"""Starts and stops the HTTP server."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from streams.access.credentials import read_token
from streams.api.address import open_socket, url_of
from streams.api.authentication import Authenticator
from streams.api.guard import add_headers, guarded, handle_errors
from streams.api.openapi import openapi_route
from streams.api.query_pool import QueryPool
from streams.api.routes.config import config_routes
from streams.api.routes.health import Health, health_routes
from streams.forecast.forecaster import Forecaster
from streams.settings import Settings
from streams.warehouse import Warehouse
from streams.warehouse.backends.relay_holder import QueryRelay

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1024 * 1024
_TURNS_TO_SET_UP = 5


@asynccontextmanager
async def serve(
    warehouse: Warehouse | None,
    settings: Settings,
    listen: str | None = None,
    health: Health | None = None,
    in_force: Callable[[], Settings] | None = None,
    forecaster: Forecaster | None = None,
) -> AsyncIterator[str]:
    """Serve for the length of the block, and yield the URL. Without a warehouse there are no reports.

    `in_force` gives the settings to show, if they can change.
    """
    token = read_token(settings.http)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(open_socket(listen or settings.http.listen, token))
        address = url_of(*listener.getsockname()[:2])
        routes = [*health_routes(health or Health()), *config_routes(in_force or (lambda: settings))]
        relay = None
        if warehouse is not None:
            # A connector or worker has no use for the reports, and starts sooner without them.
            from streams.api.routes.history import history_routes

            relay = QueryRelay(warehouse)
            routes += await history_routes(warehouse, settings, relay, stack, forecaster)

        token_pool = await stack.enter_async_context(QueryPool(settings.http.max_queries))
        authenticator = Authenticator(token, settings.http.proxy, warehouse, token_pool)
        app = web.Application(middlewares=[handle_errors], client_max_size=MAX_BODY_BYTES)
        app.on_response_prepare.append(add_headers)
        app.add_routes(
            web.route(route.method, route.path, guarded(route, authenticator, relay))
            for route in [*routes, openapi_route(routes)]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        stack.push_async_callback(_stop_accepting, listener)
        if relay is not None:
            stack.enter_context(relay.announced(address))
        log.info("serving %s", address)
        yield address


async def _stop_accepting(listener: socket.socket) -> None:
    """Stop accepting connections, and let those already accepted finish their set-up.

    asyncio neither serves nor closes a connection that it is still setting up when the server closes.
    """
    asyncio.get_running_loop().remove_reader(listener)
    for _ in range(_TURNS_TO_SET_UP):
        await asyncio.sleep(0)
