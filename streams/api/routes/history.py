"""Every route that reads the warehouse."""

from contextlib import AsyncExitStack

from streams.api.query_pool import QueryPool
from streams.api.route_builder import RouteBuilder
from streams.api.routes.accounting import accounting_routes
from streams.api.routes.cluster import cluster_routes
from streams.api.routes.determined import determined_routes
from streams.api.routes.page import page_routes
from streams.api.routes.relay import relay_route
from streams.api.routing import Route
from streams.settings import Settings
from streams.warehouse import QueryRelay, Warehouse


async def history_routes(
    warehouse: Warehouse, settings: Settings, relay: QueryRelay, stack: AsyncExitStack
) -> list[Route]:
    report_pool, export_pool, relay_pool = [
        await stack.enter_async_context(QueryPool(settings.http.max_queries)) for _ in range(3)
    ]
    builder = RouteBuilder(warehouse, settings, report_pool, export_pool)
    return [
        *page_routes(),
        *accounting_routes(builder),
        *cluster_routes(builder),
        *determined_routes(builder),
        relay_route(relay, relay_pool),
    ]
