"""Declares a route once, for the router, parameter validation and the OpenAPI document."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from aiohttp import web

from streams.access.scope import Viewer
from streams.errors import InvalidInputError
from streams.questions.base import P, Parameters

_CAPITAL = re.compile(r"[A-Z]")
# A `+` that was typed into a URL as it is arrives as a space.
_SPACED_OFFSET = re.compile(r"^(\d{4}-\d\d-\d\dT[\d:.]+) (\d\d:\d\d)$")

VIEWER: ContextVar[Viewer] = ContextVar("viewer")
"""Who sent the request that is being handled."""

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Access = Literal["anyone", "scoped", "admin", "folder"]
"""`scoped`: any viewer, within their scope. `folder`: whoever can read the secret in the data folder."""


@dataclass(frozen=True, slots=True)
class Route:
    method: str
    path: str
    summary: str
    handler: Handler
    parameters: type[Parameters] | None = None
    body: type[msgspec.Struct] | None = None
    answer: Any = None
    """The type of a JSON answer."""
    media: str = "application/json"
    access: Access = "admin"
    documented: bool = True


def read_parameters(request: web.Request, shape: type[P]) -> P:
    """Validate the query string against `shape`. Only a parameter declared as a list may be repeated."""
    fields = msgspec.structs.fields(shape)
    known = [field.encode_name for field in fields]
    lists = {field.encode_name for field in fields if field.default_factory is list}
    given: dict[str, Any] = {}
    for written in dict.fromkeys(request.query):
        # Determined's clients write parameters in camelCase too.
        name = _CAPITAL.sub(r"_\g<0>", written).lower()
        if name not in known:
            raise InvalidInputError(
                f"bad parameter: {written[:80]!r} is unknown; this route takes {', '.join(known) or 'none'}"
            )
        values = [_SPACED_OFFSET.sub(r"\1+\2", value) for value in request.query.getall(written)]
        if name in given or (name not in lists and len(values) > 1):
            raise InvalidInputError(f"the parameter {name!r} is given more than once")
        given[name] = values if name in lists else values[0]
    try:
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"bad parameter: {str(error).replace('`$.', '`')}") from None


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(content)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")
