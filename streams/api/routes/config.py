"""Determined's master configuration: all of it can be read, and the log settings changed."""

import logging
import re
from collections.abc import Callable
from typing import Any, get_args

import msgspec
from aiohttp import web

from streams import logs
from streams.api.routing import Route, json_response
from streams.errors import InvalidInputError
from streams.settings import Settings
from streams.settings.log import LogLevel

log = logging.getLogger(__name__)

CONFIG_PATH = "/api/v1/master/config"
_LEVELS: dict[str | int, LogLevel] = {
    key: level
    for number, level in enumerate(get_args(LogLevel), start=1)
    for key in (number, f"LOG_LEVEL_{level.upper()}")
}
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|(?<=[?&])(?:password|token|secret|api_?key)=[^&\s]*", re.I)


class LogConfig(msgspec.Struct, frozen=True):
    level: str | int = "LOG_LEVEL_UNSPECIFIED"
    """From `LOG_LEVEL_TRACE` (1) to `LOG_LEVEL_CRITICAL` (6), by name or number."""
    color: bool = False


class Config(msgspec.Struct, frozen=True):
    """The settings that can change while the process runs."""

    log: LogConfig = LogConfig()


class FieldMask(msgspec.Struct, frozen=True):
    paths: tuple[str, ...] = ()


class ConfigPatch(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    """Only what the mask names is applied. As in protobuf's JSON, the mask may be one string with commas."""

    config: Config = Config()
    field_mask: FieldMask | str = FieldMask()


class ConfigAnswer(msgspec.Struct):
    config: dict[str, Any]


def config_routes(in_force: Callable[[], Settings]) -> list[Route]:
    async def show(request: web.Request) -> web.Response:
        current = msgspec.structs.replace(in_force(), log=logs.log_settings())
        return json_response(ConfigAnswer(_without_secrets(msgspec.to_builtins(current, enc_hook=str))))

    async def change(request: web.Request) -> web.Response:
        try:
            _apply(msgspec.json.decode(await request.read(), type=ConfigPatch))
        except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
            raise InvalidInputError(f"the body is not a configuration patch: {error}") from None
        return json_response({})

    return [
        Route("GET", CONFIG_PATH, "The settings in force", show, answer=ConfigAnswer),
        Route("PATCH", CONFIG_PATH, "Change logging until restart", change, body=ConfigPatch, answer=dict),
    ]


def _apply(patch: ConfigPatch) -> None:
    mask, wanted = patch.field_mask, patch.config.log
    paths = set(filter(None, mask.split(",")) if isinstance(mask, str) else mask.paths)
    if unknown := paths - {"log.level", "log.color"}:
        raise InvalidInputError(f"{min(unknown)[:80]!r} cannot be changed: only log.level and log.color can")
    if "log.level" in paths:
        if wanted.level not in _LEVELS:
            names = ", ".join(key for key in _LEVELS if isinstance(key, str))
            raise InvalidInputError(f"the level must be one of {names}")
        logs.set_level(_LEVELS[wanted.level])
    if "log.color" in paths:
        logs.set_color(wanted.color)
    if paths:
        now = logs.log_settings()
        log.info(
            "until restart, the log level is %s and colour is %s", now.level, "on" if now.color else "off"
        )


def _without_secrets(value: Any) -> Any:
    """Hide the credentials in URLs, the only place where the settings can hold a secret."""
    if isinstance(value, dict):
        return {key: _without_secrets(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_secrets(each) for each in value]
    return _URL_SECRETS.sub("[hidden]", value) if isinstance(value, str) else value
