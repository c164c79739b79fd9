"""Logging."""

from streams.settings.section import Section


class LogSettings(Section, frozen=True):
    pass
