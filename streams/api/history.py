"""Every route that reads the warehouse."""

from contextlib import AsyncExitStack

from streams.api.accounting import accounting_routes
from streams.api.cluster import cluster_routes
from streams.api.determined import determined_routes
from streams.api.reader import Reader
from streams.api.relay import relay_route
from streams.api.routes import Route
from streams.api.site import page_routes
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
