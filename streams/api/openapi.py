"""The OpenAPI document, made from the routes themselves."""

from importlib.metadata import version
from typing import Any

import msgspec
from aiohttp import web

from streams.api.guard import ErrorAnswer
from streams.api.routing import Route, json_response


def openapi_route(routes: list[Route]) -> Route:
    async def document(request: web.Request) -> web.Response:
        return json_response(_document([route for route in routes if route.documented]))

    return Route("GET", "/openapi.json", "This document", document, access="anyone")


def _document(routes: list[Route]) -> dict[str, Any]:
    types = [ErrorAnswer, *(shape for route in routes for shape in (route.body, route.answer) if shape)]
    schemas, components = msgspec.json.schema_components(types, ref_template="#/components/schemas/{name}")
    schema_of = dict(zip(types, schemas, strict=True))
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schema_of)
    return {
        "openapi": "3.1.0",
        "info": {"title": "slotstream", "version": version("slotstream")},
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(route: Route, schema_of: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    answer = schema_of[route.answer] if route.answer else {"type": "string"}
    operation: dict[str, Any] = {
        "summary": route.summary,
        "parameters": _parameters(route),
        "security": [] if route.access == "anyone" else [{"bearer": []}],
        "x-access": route.access,
        "responses": {
            "200": {"description": route.summary, "content": {route.media: {"schema": answer}}},
            "default": {
                "description": "A refusal or failure, with its cause",
                "content": {"application/json": {"schema": schema_of[ErrorAnswer]}},
            },
        },
    }
    if route.body:
        content = {"application/json": {"schema": schema_of[route.body]}}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


def _parameters(route: Route) -> list[dict[str, Any]]:
    if route.parameters is None:
        return []
    shape = msgspec.json.schema(route.parameters)["$defs"][route.parameters.__name__]
    return [
        {"name": name, "in": "query", "required": name in shape["required"], "schema": schema}
        for name, schema in shape["properties"].items()
    ]
