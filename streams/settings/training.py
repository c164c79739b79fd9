"""Training jobs and their log links."""

from streams.settings.section import Section


class TrainingSettings(Section, frozen=True):
    pass
