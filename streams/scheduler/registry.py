"""Finds the plugins that the configuration names: our own, or another package's through an entry point."""

from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import entry_points
from pkgutil import iter_modules
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from streams.errors import InvalidInputError
from streams.scheduler import plugins
from streams.scheduler.framework.hooks import Hooks, Plugin
from streams.settings.scheduling import PluginSettings

if TYPE_CHECKING:
    from streams.scheduler.framework.session import Session

ENTRY_POINT_GROUP = "slotstream.plugins"
BUILT_IN = sorted(module.name for module in iter_modules(plugins.__path__) if module.name != "usage")
_MODULES = {"fragmentation": "fragmentation.score"}
_REQUIRED = {"gang": "gangs would start in part", "predicates": "pods would go to nodes that refuse them"}

T = TypeVar("T")


def load_tiers(session: "Session") -> list[dict[str, Hooks]]:
    tiers: list[dict[str, Hooks]] = []
    for tier_index, tier in enumerate(session.settings.tiers):
        tiers.append({})
        for index, entry in enumerate(tier):
            plugin = PluginSettings(entry) if isinstance(entry, str) else entry
            try:
                if any(plugin.name in earlier for earlier in tiers):
                    raise InvalidInputError(f"the plugin {plugin.name} is listed twice")
                tiers[-1][plugin.name] = _find(plugin.name)(session, plugin.arguments)
            except InvalidInputError as error:
                raise InvalidInputError(f"scheduling.tiers[{tier_index}][{index}]: {error}") from None
    for name, otherwise in _REQUIRED.items():
        if not any(name in tier for tier in tiers):
            raise InvalidInputError(f"scheduling.tiers must include {name}, or {otherwise}")
    return tiers


def read_arguments(arguments: Mapping[str, Any], shape: type[T]) -> T:
    """A plugin's arguments, checked against a `streams.settings.section.Section`."""
    try:
        return msgspec.convert(arguments, shape)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"arguments: {error}") from None


def _find(name: str) -> Plugin:
    if name in BUILT_IN:
        return cast(Plugin, import_module(f"streams.scheduler.plugins.{_MODULES.get(name, name)}").plugin)
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        known = ", ".join((*BUILT_IN, *sorted(installed.names)))
        raise InvalidInputError(f"there is no plugin {name!r}; choose from {known}")
    return cast(Plugin, installed[name].load())
