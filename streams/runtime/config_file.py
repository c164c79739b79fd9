"""Reads the configuration file of a `run` process, and tells whether a changed one looks whole."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from streams.errors import InvalidInputError
from streams.notifications.webhook import check_webhooks
from streams.pipeline.driver import check_policy
from streams.settings import Settings
from streams.validation import KeyPath, convert, spell
from streams.yamlfile import parsed


@dataclass(frozen=True, slots=True)
class ConfigFile:
    path: Path
    content: bytes
    document: dict[str, Any]
    settings: Settings

    @classmethod
    def parse(cls, path: Path, content: bytes) -> Self:
        """Raises InvalidInputError for all that would stop a process from starting."""
        with parsed(path, content) as document:
            settings = convert(document, Settings)
            check_policy(settings)
            check_webhooks(settings.notifications)
        return cls(path, content, document, settings)

    @property
    def has_policy(self) -> bool:
        return "scheduling" in self.document

    def check_is_whole(self, last: "ConfigFile") -> None:
        """Refuse what may be only the first part of a file. Most such parts are valid YAML."""
        if last.document and not self.document:
            raise InvalidInputError(f"{self.path}: it is empty")
        if last.settings.scheduling != self.settings.scheduling and not self.has_policy:
            raise InvalidInputError(
                f"{self.path}: it has lost its `scheduling` section: write `scheduling: {{}}` for the defaults"
            )
        if not self._end_mark() and (sign := self._sign_of_a_cut(last)):
            raise InvalidInputError(
                f"{self.path}: it may be half-written, since {sign}: if it is whole, end it with the line `...`"
            )

    def _end_mark(self) -> str:
        """Return YAML's `...` if the file ends with that, or the brace that closes it, as in JSON."""
        events: list[Any] = list(yaml.parse(self.content, yaml.SafeLoader))
        if len(events) <= 2:
            return ""
        return "..." if events[-2].explicit else "}" if getattr(events[2], "flow_style", False) else ""

    def _sign_of_a_cut(self, last: "ConfigFile") -> str:
        if lost := _lost_ending(last.document, self.document):
            return f"it lacks {spell(lost)}, with which it ended"
        if _ends_its_line(last.content) and not _ends_its_line(self.content):
            return "it stops within a line"
        if last._end_mark() == "...":
            return "it has lost its last line"
        return ""


def _ends_its_line(content: bytes) -> bool:
    # The null byte is of UTF-16.
    return content.removesuffix(b"\0").endswith((b"\n", b"\r"))


def _lost_ending(old: Any, new: Any) -> KeyPath:
    """Follow the last key or entry of `old` downwards, and return the path at which `new` lacks it."""
    if not old or not isinstance(old, dict | list) or type(old) is not type(new):
        return ()
    key: Any = list(old)[-1] if isinstance(old, dict) else len(old) - 1
    if isinstance(old, dict):
        found = [new[key]] if key in new else []
    else:
        name = old[key].get("name") if isinstance(old[key], dict) else None
        namesakes = [each for each in new if name and isinstance(each, dict) and each.get("name") == name]
        found = namesakes or new[key : key + 1]
    if not found:
        return (key,)
    deeper = _lost_ending(old[key], found[0])
    return (key, *deeper) if deeper else ()
