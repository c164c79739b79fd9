"""Serves the web page's files. They hold no data, so they need no token."""

import re
from base64 import b64encode
from collections.abc import Iterator
from hashlib import sha256
from importlib.resources import files
from importlib.resources.abc import Traversable

from aiohttp import web

from streams.api.guard import CONTENT_POLICY
from streams.api.routing import Route

_SCRIPT = "text/javascript"
_MEDIA = {"html": "text/html", "css": "text/css", "js": _SCRIPT, "mjs": _SCRIPT, "svg": "image/svg+xml"}
_IMPORT_MAP = re.compile(rb'<script type="importmap">(.*?)</script>', re.DOTALL)


def page_routes() -> list[Route]:
    return list(_routes(files("streams.api") / "page", "/page"))


def _routes(folder: Traversable, prefix: str) -> Iterator[Route]:
    for file in folder.iterdir():
        if file.is_dir():
            yield from _routes(file, f"{prefix}/{file.name}")
        elif media := _MEDIA.get(file.name.rpartition(".")[2]):
            yield _route(file, "/" if file.name == "index.html" else f"{prefix}/{file.name}", media)


def _route(file: Traversable, path: str, media: str) -> Route:
    async def send(request: web.Request) -> web.Response:
        body = file.read_bytes()
        headers = {"Content-Security-Policy": _policy(body)} if path == "/" else None
        return web.Response(body=body, headers=headers, content_type=media, charset="utf-8")

    return Route("GET", path, "The page", send, access="anyone", documented=False)


def _policy(page: bytes) -> str:
    """An import map cannot be a file of its own, so the policy allows this one by its hash."""
    [import_map] = _IMPORT_MAP.findall(page)
    digest = b64encode(sha256(import_map).digest()).decode()
    return CONTENT_POLICY.replace("script-src 'self'", f"script-src 'self' 'sha256-{digest}'")
