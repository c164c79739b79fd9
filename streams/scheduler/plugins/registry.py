"""Builds the plugins that the configuration names: our own, or another package's through an entry point."""

from importlib.metadata import entry_points
from typing import cast

from streams.errors import InvalidInputError
from streams.scheduler.framework.hooks import Hooks
from streams.scheduler.framework.session import Plugin, Session
from streams.scheduler.plugins import (
    bestfit,
    binpack,
    budgets,
    conformance,
    drf,
    fairshare,
    fifo,
    gang,
    nodeorder,
    predicates,
    priority,
    proportion,
)
from streams.scheduler.plugins.fragmentation import score
from streams.settings.scheduling import PluginSettings
from streams.validation import closest

ENTRY_POINT_GROUP = "slotstream.plugins"
BUILT_IN: dict[str, Plugin] = {
    "bestfit": bestfit.plugin,
    "binpack": binpack.plugin,
    "budgets": budgets.plugin,
    "conformance": conformance.plugin,
    "drf": drf.plugin,
    "fairshare": fairshare.plugin,
    "fifo": fifo.plugin,
    "fragmentation": score.plugin,
    "gang": gang.plugin,
    "nodeorder": nodeorder.plugin,
    "predicates": predicates.plugin,
    "priority": priority.plugin,
    "proportion": proportion.plugin,
}
_REQUIRED = {"gang": "gangs would start in part", "predicates": "pods would go to nodes that refuse them"}


def build_plugins(session: Session) -> list[dict[str, Hooks]]:
    """Return the hooks of each tier's plugins, by name. Raises InvalidInputError, naming the key at fault."""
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


def _find(name: str) -> Plugin:
    if name in BUILT_IN:
        return BUILT_IN[name]
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        known = ", ".join((*BUILT_IN, *sorted(installed.names)))
        meant = closest(name, (*BUILT_IN, *installed.names))
        hint = f"did you mean {meant}?" if meant else f"choose from {known}"
        raise InvalidInputError(f"there is no plugin {name!r}; {hint}")
    return cast(Plugin, installed[name].load())
