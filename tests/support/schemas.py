"""Checks real output against the JSON Schemas that the package ships."""

import json
from functools import cache
from importlib.resources import files

import jsonschema

from streams.messages.base import encode


@cache
def _validator(name):
    return jsonschema.Draft202012Validator(
        json.loads((files("streams") / "schemas" / f"{name}.schema.json").read_text())
    )


def validate(name, message):
    """`name` is a key of streams.messages.schemas.MESSAGES; `message` is JSON bytes, a dict or a struct."""
    _validator(name).validate(json.loads(message if isinstance(message, bytes | str) else encode(message)))
