"""Finds out who sent a request."""

import asyncio
import hmac
import re
from contextlib import suppress
from functools import partial

from aiohttp import web

from streams.access.credentials import read_secret
from streams.access.loopback import is_loopback
from streams.access.scope import ADMIN, Viewer
from streams.access.tokens import check_token, id_of
from streams.api.query_pool import QueryPool
from streams.errors import ForbiddenError, InvalidInputError, SlotstreamError, UnauthenticatedError
from streams.settings.http import ProxySettings
from streams.warehouse import Warehouse
from streams.warehouse.tokens import has_tokens

PROXY_SECRET_HEADER = "X-Slotstream-Proxy-Secret"
SEND_A_TOKEN = "send the right token as `Authorization: Bearer TOKEN`"

_PORT = re.compile(r":[0-9]*$")
_SHORTEST_SECRET = 16
_PATIENCE_SECONDS = 1


class Authenticator:
    def __init__(
        self, token: str | None, proxy: ProxySettings | None, warehouse: Warehouse | None, pool: QueryPool
    ) -> None:
        """`token` is the server's own, which stands for an administrator."""
        self._token, self._proxy, self._warehouse, self._pool = token, proxy, warehouse, pool
        self._proxy_secret = read_secret(proxy.secret_file, "http.proxy.secretFile") if proxy else ""
        if proxy and len(self._proxy_secret) < _SHORTEST_SECRET:
            raise InvalidInputError(f"http.proxy.secretFile must hold at least {_SHORTEST_SECRET} characters")
        self._closed = token is not None or proxy is not None

    async def viewer(self, request: web.Request, reads_history: bool) -> Viewer:
        """Return the request's viewer, or raise the reason why it has none."""
        scheme, _, shown = request.headers.get("Authorization", "").partition(" ")
        shown = shown.strip() if scheme.lower() == "bearer" else ""
        if self._token is not None and _same(shown, self._token):
            return ADMIN
        if self._warehouse is not None and id_of(shown):
            viewer = await self._pool.run(partial(check_token, self._warehouse, shown))
            # Remembered for when ClickHouse is down, and cannot say that there are tokens.
            self._closed = True
            return viewer
        if self._proxy and _same(request.headers.get(PROXY_SECRET_HEADER, ""), self._proxy_secret):
            return _signed_in(request, self._proxy)
        if await self._is_closed(reads_history):
            raise UnauthenticatedError(SEND_A_TOKEN)
        # A web site can point its own name at loopback, and its scripts then reach us under that name.
        if not is_loopback(_PORT.sub("", request.host).strip("[]")):
            raise ForbiddenError("without a token the server answers only as localhost or a loopback address")
        return ADMIN

    async def _is_closed(self, reads_history: bool) -> bool:
        """Whether callers must show who they are.

        They must once any token has been created, or leaving a team's token out would show everything.
        """
        if not self._closed and self._warehouse is not None:
            asking = self._pool.run(partial(has_tokens, self._warehouse))
            if reads_history:
                self._closed |= await asking
            else:
                # The metrics and the log level are needed most when ClickHouse is down.
                with suppress(SlotstreamError, TimeoutError, web.HTTPTooManyRequests):
                    self._closed |= await asyncio.wait_for(asking, _PATIENCE_SECONDS)
        return self._closed


def _signed_in(request: web.Request, proxy: ProxySettings) -> Viewer:
    # With two, one would be the client's own, which the proxy has failed to remove.
    names = request.headers.getall(proxy.user_header, [])
    if len(names) != 1 or not names[0] or not names[0].isprintable():
        raise UnauthenticatedError(f"the proxy must name one user in {proxy.user_header}")
    return ADMIN if names[0] in proxy.administrators else Viewer("member", names[0])


def _same(shown: str, secret: str) -> bool:
    return hmac.compare_digest(shown.encode(errors="replace"), secret.encode())
