"""Logging."""

from typing import Literal

from streams.settings.section import Section

LogLevel = Literal["trace", "debug", "info", "warning", "error", "critical"]


class LogSettings(Section, frozen=True):
    level: LogLevel = "info"
    color: bool = True
    """Takes effect on a terminal only. Switching it on in a running process colours any stream."""
    format: Literal["text", "json"] = "text"
