"""A route is declared once, for the router, the check of its parameters and the OpenAPI document."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import msgspec
from aiohttp import web

from streams.errors import InvalidInputError

T = TypeVar("T")
Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
Access = Literal["anyone", "token", "folder"]
"""`folder`: whoever can read the secret that is kept in the data folder."""


class Parameters(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A query string. A misspelt filter is refused, because ignoring it would give a wrong figure."""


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
    access: Access = "token"
    documented: bool = True


def read_parameters(request: web.Request, shape: type[T]) -> T:
    """Only a parameter that is declared as a list may be repeated."""
    lists = {field.encode_name for field in msgspec.structs.fields(shape) if field.type == list[str]}  # type: ignore[arg-type]
    given: dict[str, Any] = {}
    for name in request.query:
        values = request.query.getall(name)
        if name not in lists and len(values) > 1:
            raise InvalidInputError(f"the parameter {name!r} is given more than once")
        given[name] = values if name in lists else values[0]
    try:
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"bad parameter: {str(error).replace('`$.', '`')}") from None


def json_response(content: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> web.Response:
    body = msgspec.json.encode(content)
    return web.Response(body=body, status=status, headers=headers, content_type="application/json")
