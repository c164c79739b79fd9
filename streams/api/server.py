"""Starts and stops the HTTP server."""

import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from streams.api.accounting import accounting_routes
from streams.api.address import open_socket, read_token, url_of
from streams.api.cluster import cluster_routes
from streams.api.config import config_routes
from streams.api.determined import determined_routes
from streams.api.guard import add_headers, guarded, word_failures
from streams.api.health import Health, health_routes
from streams.api.openapi import openapi_route
from streams.api.reader import Reader
from streams.api.relay import relay_route
from streams.api.routes import Route
from streams.api.site import page_routes
from streams.api.workers import Workers
from streams.settings import Settings
from streams.warehouse import QueryRelay, Warehouse

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 1024 * 1024


@asynccontextmanager
async def serve(
    warehouse: Warehouse | None, settings: Settings, listen: str | None = None, health: Health | None = None
) -> AsyncIterator[str]:
    """Serve for the length of the block, and give the URL. Without a warehouse there are no reports."""
    token = read_token(settings.http)
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(open_socket(listen or settings.http.listen, token))
        address = url_of(*listener.getsockname()[:2])
        routes = [*health_routes(health or Health()), *config_routes(settings)]
        relay = None
        if warehouse is not None:
            relay = QueryRelay(warehouse)
            routes += await _history_routes(warehouse, settings, relay, stack)

        app = web.Application(middlewares=[word_failures], client_max_size=MAX_BODY_BYTES)
        app.on_response_prepare.append(add_headers)
        app.add_routes(
            web.route(route.method, route.path, guarded(route, token, relay))
            for route in [*routes, openapi_route(routes)]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        if relay is not None:
            stack.enter_context(relay.announced(address))
        log.info("serving %s", address)
        yield address


async def _history_routes(
    warehouse: Warehouse, settings: Settings, relay: QueryRelay, stack: AsyncExitStack
) -> list[Route]:
    for_reports, for_exports, for_relay = [
        await stack.enter_async_context(Workers(settings.http.max_queries)) for _ in range(3)
    ]
    reader = Reader(warehouse, settings, for_reports, for_exports)
    return [
        *page_routes(),
        *accounting_routes(reader),
        *cluster_routes(reader),
        *determined_routes(reader),
        relay_route(relay, for_relay),
    ]
