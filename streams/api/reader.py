"""Makes routes of functions that read the history. Their annotations say what they take and give."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import msgspec
from aiohttp import web

from streams.api.routing import P, Parameters, Route, read_parameters
from streams.api.workers import Workers
from streams.settings import Settings
from streams.warehouse import Warehouse


class InCluster(Parameters, kw_only=True):
    cluster: Annotated[str, msgspec.Meta(min_length=1, description="By default, every one")] | None = None


@dataclass(frozen=True, slots=True)
class Reader:
    warehouse: Warehouse
    settings: Settings
    for_reports: Workers
    for_exports: Workers
    """Apart, so that slow downloads cannot hold up the page."""

    def report(self, path: str, summary: str, compute: Callable[[P], object]) -> Route:
        """JSON, sent whole."""
        shape, answer = get_type_hints(compute).values()

        async def handle(request: web.Request) -> web.Response:
            asked = read_parameters(request, shape)
            body = await self.for_reports.run(lambda: msgspec.json.encode(compute(asked)))
            return web.Response(body=body, content_type="application/json")

        return Route("GET", path, summary, handle, shape, answer=answer)

    def export(
        self, path: str, summary: str, produce: Callable[[P], Generator[str, None, None]], answer: Any = None
    ) -> Route:
        """CSV, or JSON of the type `answer`, sent as it comes."""
        shape, _ = get_type_hints(produce).values()
        media = "application/json" if answer else "text/csv"

        async def handle(request: web.Request) -> web.StreamResponse:
            asked = read_parameters(request, shape)
            return await self.for_exports.stream(request, media, lambda: produce(asked))

        return Route("GET", path, summary, handle, shape, answer=answer, media=media)
