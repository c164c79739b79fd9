"""Every route that reads the warehouse."""

from contextlib import AsyncExitStack
from typing import Any

import msgspec
from aiohttp import web

from streams.api.query_pool import QueryPool
from streams.api.routes.forecast import forecast_route
from streams.api.routes.page import page_routes
from streams.api.routes.relay import relay_route
from streams.api.routing import VIEWER, Route, read_parameters
from streams.endpoints import (
    accounting,
    billing,
    clusters,
    determined,
    downloads,
    invoices,
    jobs,
    logs,
    me,
    nodes,
    policies,
    timeline,
    waiting,
    waste,
)
from streams.endpoints.base import Endpoint
from streams.endpoints.reader import Reader
from streams.forecast.forecaster import Forecaster
from streams.settings import Settings
from streams.warehouse import Warehouse
from streams.warehouse.backends.relay_holder import QueryRelay

# An invoice holds its own style sheet, so that it can be saved and sent as one file.
_DOCUMENT_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'; sandbox"
}
ENDPOINTS: list[Endpoint[Any, Any]] = [
    each
    for module in (
        accounting,
        waste,
        downloads,
        billing,
        invoices,
        clusters,
        nodes,
        jobs,
        timeline,
        waiting,
        me,
        logs,
        policies,
        determined,
    )
    for each in vars(module).values()
    if isinstance(each, Endpoint)
]


async def history_routes(
    warehouse: Warehouse,
    settings: Settings,
    relay: QueryRelay,
    stack: AsyncExitStack,
    forecaster: Forecaster | None,
) -> list[Route]:
    # Exports have a pool of their own, so that slow downloads cannot hold up the page.
    report_pool, export_pool, relay_pool = [
        await stack.enter_async_context(QueryPool(settings.http.max_queries)) for _ in range(3)
    ]
    return [
        *page_routes(),
        *(
            _route(each, warehouse, settings, export_pool if each.question.media else report_pool)
            for each in ENDPOINTS
        ),
        *([forecast_route(forecaster, warehouse, settings, report_pool)] if forecaster else []),
        relay_route(relay, relay_pool),
    ]


def _route(endpoint: Endpoint[Any, Any], warehouse: Warehouse, settings: Settings, pool: QueryPool) -> Route:
    question = endpoint.question
    shape, media = question.parameters, question.media or "application/json"

    async def handle(request: web.Request) -> web.StreamResponse:
        viewer, params = VIEWER.get(), read_parameters(request, shape)

        def compute() -> Any:
            # The stored billing rules alone, since `billing apply` may have replaced those of the settings.
            reader = Reader(warehouse, settings, viewer, max_rows=settings.http.max_rows)
            return endpoint.compute(reader, params)

        if question.media:
            return await pool.stream(
                request, media, compute, _DOCUMENT_HEADERS if media == "text/html" else None
            )
        return web.Response(body=await pool.run(lambda: msgspec.json.encode(compute())), content_type=media)

    return Route(
        "GET", question.path, endpoint.summary, handle, shape, None, endpoint.schema, media, endpoint.access
    )
