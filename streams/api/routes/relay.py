"""The route through which commands read or change a data folder that this process holds."""

from aiohttp import web

from streams.api.query_pool import QueryPool
from streams.api.routing import Route
from streams.warehouse.backends.relay import RELAY_PATH
from streams.warehouse.backends.relay_holder import QueryRelay


def relay_route(relay: QueryRelay, pool: QueryPool) -> Route:
    async def answer(request: web.Request) -> web.StreamResponse:
        body = await request.read()
        return await pool.stream(request, "application/x-ndjson", lambda: relay.answer(body))

    return Route(
        "POST", RELAY_PATH, "A read-only query, or a listed change", answer, access="folder", documented=False
    )
