"""Authentication, security headers and error responses."""

import hmac
import logging
import re

import msgspec
from aiohttp import web

from streams.api.address import is_loopback
from streams.api.routing import Handler, Route, json_response
from streams.errors import InvalidInputError, SlotstreamError, UnreachableError
from streams.warehouse import QueryRelay

log = logging.getLogger(__name__)

_PORT = re.compile(r":[0-9]*$")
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
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "slotstream",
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


def guarded(route: Route, token: str | None, relay: QueryRelay | None) -> Handler:
    """Wrap a route's handler in its access check.

    The data folder's secret opens every route, because whoever can read it can already read the history.
    """

    async def handle(request: web.Request) -> web.StreamResponse:
        shown = request.headers.get("Authorization", "")
        if (
            route.access == "anyone"
            or (relay is not None and relay.accepts(shown))
            or (route.access == "token" and token is not None and _is_bearer(shown, token))
        ):
            return await route.handler(request)
        if token is not None or route.access == "folder":
            return error_response(401, "send the right token as `Authorization: Bearer TOKEN`")
        # A web site can point its own name at loopback, and its scripts then reach us under that name.
        if not is_loopback(_PORT.sub("", request.host).strip("[]")):
            return error_response(
                403, "without a token the server answers only as localhost or a loopback address"
            )
        return await route.handler(request)

    return handle


def _is_bearer(authorization: str, token: str) -> bool:
    scheme, _, given = authorization.partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(
        given.strip().encode(errors="replace"), token.encode()
    )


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
    except UnreachableError as error:
        response = error_response(503, str(error))
    except InvalidInputError as error:
        response = error_response(400, str(error))
    except SlotstreamError as error:
        response = error_response(500, str(error))
    except Exception:
        log.exception("%s %s failed", request.method, request.path)
        response = error_response(500, "the request failed; the cause is in the server's log")
    log.debug("%s %s: %d", request.method, request.path, response.status)
    return response


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
