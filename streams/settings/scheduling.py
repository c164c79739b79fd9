"""The scheduling policy."""

from streams.settings.section import Section


class SchedulingSettings(Section, frozen=True):
    pass
