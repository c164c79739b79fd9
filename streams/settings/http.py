"""The HTTP API."""

from streams.settings.section import Section


class HttpSettings(Section, frozen=True):
    pass
