"""Serves the web page's files. They hold no data, so they need no token."""

from importlib.resources import files
from importlib.resources.abc import Traversable

from aiohttp import web

from streams.api.routing import Route

_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def page_routes() -> list[Route]:
    return [_route(file) for file in (files("streams.api") / "page").iterdir() if _suffix(file) in _MEDIA]


def _suffix(file: Traversable) -> str:
    return file.name.rpartition(".")[2]


def _route(file: Traversable) -> Route:
    async def send(request: web.Request) -> web.Response:
        return web.Response(body=file.read_bytes(), content_type=_MEDIA[_suffix(file)], charset="utf-8")

    path = "/" if file.name == "index.html" else f"/page/{file.name}"
    return Route("GET", path, "The page", send, access="anyone", documented=False)
