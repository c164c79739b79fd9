"""Builds routes from functions that read the history. Their annotations give the parameters and the response."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import msgspec
from aiohttp import web

from streams.api.query_pool import QueryPool
from streams.api.routing import P, Parameters, Route, read_parameters
from streams.settings import Settings
from streams.warehouse import Warehouse


class InCluster(Parameters, kw_only=True):
    cluster: Annotated[str, msgspec.Meta(min_length=1, description="By default, every one")] | None = None


@dataclass(frozen=True, slots=True)
class RouteBuilder:
    warehouse: Warehouse
    settings: Settings
    report_pool: QueryPool
    export_pool: QueryPool
    """Separate, so that slow downloads cannot hold up the page."""

    def report(self, path: str, summary: str, compute: Callable[[P], object]) -> Route:
        """Build a route that sends the result of `compute` as one JSON document."""
        shape, answer = get_type_hints(compute).values()

        async def handle(request: web.Request) -> web.Response:
            params = read_parameters(request, shape)
            body = await self.report_pool.run(lambda: msgspec.json.encode(compute(params)))
            return web.Response(body=body, content_type="application/json")

        return Route("GET", path, summary, handle, shape, answer=answer)

    def export(
        self, path: str, summary: str, produce: Callable[[P], Generator[str, None, None]], answer: Any = None
    ) -> Route:
        """Build a route that streams what `produce` yields: JSON of the type `answer` if given, else CSV."""
        shape, _ = get_type_hints(produce).values()
        media = "application/json" if answer else "text/csv"

        async def handle(request: web.Request) -> web.StreamResponse:
            params = read_parameters(request, shape)
            return await self.export_pool.stream(request, media, lambda: produce(params))

        return Route("GET", path, summary, handle, shape, answer=answer, media=media)
