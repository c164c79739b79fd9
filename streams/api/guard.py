"""The access check of every route, security headers and error responses."""

import logging

import msgspec
from aiohttp import web

from streams.access.scope import ADMIN
from streams.api.authentication import SEND_A_TOKEN, Authenticator
from streams.api.routing import VIEWER, Handler, Route, json_response
from streams.errors import (
    ForbiddenError,
    InvalidInputError,
    NotFoundError,
    SlotstreamError,
    UnauthenticatedError,
    UnreachableError,
)
from streams.warehouse.backends.relay_holder import QueryRelay

log = logging.getLogger(__name__)

_STATUSES = {
    NotFoundError: 404,
    InvalidInputError: 400,
    UnauthenticatedError: 401,
    ForbiddenError: 403,
    UnreachableError: 503,
}
# Determined's errors carry gRPC's codes.
_CODES = {
    400: (3, "InvalidArgument"),
    401: (16, "Unauthenticated"),
    403: (7, "PermissionDenied"),
    404: (5, "NotFound"),
    405: (12, "Unimplemented"),
    413: (8, "ResourceExhausted"),
    429: (8, "ResourceExhausted"),
    503: (14, "Unavailable"),
}
CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": CONTENT_POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Problem(msgspec.Struct):
    code: int
    reason: str
    error: str


class ErrorAnswer(msgspec.Struct):
    error: Problem


def error_response(status: int, text: str) -> web.Response:
    """Build an error response in Determined's format."""
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return json_response(ErrorAnswer(Problem(*_CODES.get(status, (13, "Internal")), text)), status, headers)


def guarded(route: Route, authenticator: Authenticator, relay: QueryRelay | None) -> Handler:
    """Wrap a route's handler in its access check.

    The data folder's secret opens every route, because whoever can read it can already read the history.
    """

    async def handle(request: web.Request) -> web.StreamResponse:
        if relay is not None and relay.accepts(request.headers.get("Authorization")):
            viewer = ADMIN
        elif route.access == "folder":
            raise UnauthenticatedError(SEND_A_TOKEN)
        else:
            viewer = await authenticator.viewer(request, reads_history=route.parameters is not None)
        if viewer != ADMIN and route.access != "scoped":
            raise ForbiddenError("only an administrator may use this route")
        earlier = VIEWER.set(viewer)
        try:
            return await route.handler(request)
        finally:
            VIEWER.reset(earlier)

    return route.handler if route.access == "anyone" else handle


@web.middleware
async def handle_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Turn a handler's exception into an error response with the matching status."""
    try:
        response = await handler(request)
    except web.HTTPNotFound as error:
        routed = request.match_info.http_exception is None
        cause = error.text if routed else "there is no such route here: /openapi.json lists them"
        response = error_response(404, cause or error.reason)
    except web.HTTPException as error:
        response = error_response(error.status, error.text or error.reason)
    except SlotstreamError as error:
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 500)
        response = error_response(status, str(error))
    except Exception:
        log.exception("%s %s failed", request.method, request.path)
        response = error_response(500, "the request failed; the cause is in the server's log")
    log.debug("%s %s: %d", request.method, request.path, response.status)
    return response


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers["Server"] = "slotstream"
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
