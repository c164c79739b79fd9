"""Every route that reads the warehouse."""

from contextlib import AsyncExitStack

from streams.api.reader import Reader
from streams.api.routes.accounting import accounting_routes
from streams.api.routes.cluster import cluster_routes
from streams.api.routes.determined import determined_routes
from streams.api.routes.relay import relay_route
from streams.api.routes.site import page_routes
from streams.api.routing import Route
from streams.api.workers import Workers
from streams.settings import Settings
from streams.warehouse import QueryRelay, Warehouse


async def history_routes(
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
